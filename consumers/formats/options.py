"""The one place where the format of values is chosen."""

from dataclasses import dataclass
from pathlib import Path

from streamnb.consumers.formats import Decode
from streamnb.consumers.formats.json import decode_json
from streamnb.consumers.options.option import option
from streamnb.consumers.options.secret import read_secret
from streamnb.errors import SettingsError

AUTH_VARIABLE = "STREAMNB_SCHEMA_REGISTRY_AUTH"
_AUTH_SOURCES = f"{AUTH_VARIABLE} or --schema-registry-auth-file"


@dataclass(repr=False)
class FormatOptions:
    """The options that say how records' values are decoded."""

    schema_registry: str | None = option(
        None, "Read Avro values, with the schemas of this registry.", metavar="URL"
    )
    schema_registry_auth_file: Path | None = option(
        None, f"USER:PASSWORD, or a bearer token. Default: ${AUTH_VARIABLE}.", metavar="FILE"
    )

    def decoder(self, otherwise: Decode = decode_json) -> Decode:
        """Return the decoder of values. Those that name no registered schema go to `otherwise`."""
        if not self.schema_registry:
            if self.schema_registry_auth_file:
                raise SettingsError("--schema-registry-auth-file needs --schema-registry")
            return otherwise
        from streamnb.consumers.formats.avro import avro_decoder
        from streamnb.consumers.formats.registry import Registry
        from streamnb.consumers.formats.wire_format import MakeDecoder, WireFormatDecoder

        secret = read_secret(AUTH_VARIABLE, self.schema_registry_auth_file)
        registry = Registry(self.schema_registry, secret, _AUTH_SOURCES)
        by_type: dict[str, MakeDecoder] = {"AVRO": avro_decoder, "JSON": lambda *_: decode_json}
        return WireFormatDecoder(registry, by_type, otherwise).decode
