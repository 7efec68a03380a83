"""Who may ask for what."""

import base64
import hmac
import ipaddress
from dataclasses import dataclass, field
from http import HTTPStatus
from urllib.parse import urlsplit
from wsgiref.types import WSGIEnvironment

from streamnb.consumers.monitor.options import TOKEN_VARIABLE


class Refusal(Exception):
    def __init__(self, status: HTTPStatus, reason: str, *headers: tuple[str, str]) -> None:
        super().__init__(reason)
        self.status, self.headers = status, headers


@dataclass
class Guard:
    loopback: bool
    token: bytes | None = field(repr=False)

    def check(self, request: WSGIEnvironment, *, private: bool) -> None:
        """Raises Refusal. A `private` request is one that can read from the model."""
        if request["REQUEST_METHOD"] == "POST" and _is_cross_site(request):
            raise Refusal(HTTPStatus.FORBIDDEN, "other sites may not post here")
        if self.token and hmac.compare_digest(_offered_token(request), self.token):
            return
        if private and self.token:
            raise Refusal(
                HTTPStatus.UNAUTHORIZED,
                "send the token as a bearer token, or as the password of any user",
                ("WWW-Authenticate", 'Basic realm="streamnb", charset="UTF-8"'),
            )
        if private and not self.loopback:
            raise Refusal(
                HTTPStatus.FORBIDDEN,
                f"off loopback this needs a token: start the daemon with {TOKEN_VARIABLE} set",
            )
        if self.loopback and not _names_this_machine(request.get("HTTP_HOST", "localhost")):
            raise Refusal(HTTPStatus.FORBIDDEN, "ask for localhost or an IP address")


def _offered_token(request: WSGIEnvironment) -> bytes:
    scheme, _, credentials = request.get("HTTP_AUTHORIZATION", "").encode("latin-1").partition(b" ")
    if scheme.lower() == b"bearer":
        return bytes(credentials.strip())
    try:
        return (
            base64.b64decode(credentials).partition(b":")[2] if scheme.lower() == b"basic" else b""
        )
    except ValueError:
        return b""


def _is_cross_site(request: WSGIEnvironment) -> bool:
    """Browsers send one of these headers with every post, and other clients send neither."""
    if site := request.get("HTTP_SEC_FETCH_SITE"):
        return site not in ("same-origin", "none")
    origin = request.get("HTTP_ORIGIN")
    return origin is not None and origin.partition("://")[2] != request.get("HTTP_HOST")


def _names_this_machine(host: str) -> bool:
    """Any other name may be a site that has pointed itself at loopback: DNS rebinding."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or bool(ipaddress.ip_address(name))
    except ValueError:
        return False
