"""Which schema registry, if any, and with which credentials."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streamnb.consumers.options.option import option
from streamnb.consumers.options.secret import read_secret
from streamnb.errors import SettingsError

AUTH_VARIABLE = "STREAMNB_SCHEMA_REGISTRY_AUTH"


@dataclass(repr=False)
class RegistryOptions:
    schema_registry: str | None = option(
        None, "Read Avro values, with the schemas of this registry.", metavar="URL"
    )
    schema_registry_auth_file: Path | None = option(
        None, f"USER:PASSWORD, or a bearer token. Default: ${AUTH_VARIABLE}.", metavar="FILE"
    )

    def decoder(self, otherwise: Callable[[bytes], Any]) -> Callable[[bytes], Any]:
        """Reads the registry's wire format, if there is a registry, and the rest as `otherwise`."""
        if not self.schema_registry:
            if self.schema_registry_auth_file:
                raise SettingsError("--schema-registry-auth-file needs --schema-registry")
            return otherwise
        from streamnb.consumers.formats.avro import AvroDecoder
        from streamnb.consumers.formats.registry import Registry

        secret = read_secret(AUTH_VARIABLE, self.schema_registry_auth_file)
        return AvroDecoder(Registry(self.schema_registry, secret), otherwise).decode
