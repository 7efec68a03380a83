"""Where the daemon listens, and who may ask."""

import re
from dataclasses import dataclass
from pathlib import Path

from streamnb.consumers.options.option import option
from streamnb.consumers.options.secret import read_secret
from streamnb.errors import SettingsError
from streamnb.support.spans import parse_duration

TOKEN_VARIABLE = "STREAMNB_HTTP_TOKEN"
_ADDRESS = re.compile(r"(?:(?:\[(?P<ipv6>[^\]]+)\]|(?P<host>[^:\[\]]*)):)?(?P<port>[0-9]{1,5})")


@dataclass
class MonitorOptions:
    """The options of the HTTP server and its probes."""

    http: str | None = option(
        None,
        "Serve metrics, probes, /predict and a live page; on loopback unless a host is given.",
        metavar="[HOST:]PORT",
    )
    http_token_file: Path | None = option(
        None, f"The token for the page and /predict. Default: ${TOKEN_VARIABLE}.", metavar="FILE"
    )
    stuck_after: str | None = option(
        None, "Probes fail when the loop stands still this long. Default: 60s.", metavar="DURATION"
    )

    def __post_init__(self) -> None:
        if self.http is not None:
            self.address()
            self.stuck_seconds()
        elif self.http_token_file or self.stuck_after:
            raise SettingsError("--http-token-file and --stuck-after do nothing without --http")

    def address(self) -> tuple[str, int]:
        given = _ADDRESS.fullmatch(str(self.http).strip())
        if not given or int(given["port"]) > 65535:
            raise SettingsError(f"--http takes PORT, HOST:PORT or [IPV6]:PORT: got {self.http!r}")
        return given["ipv6"] or given["host"] or "127.0.0.1", int(given["port"])

    def token(self) -> bytes | None:
        return read_secret(TOKEN_VARIABLE, self.http_token_file)

    def stuck_seconds(self) -> float:
        return parse_duration(self.stuck_after or "60s")
