"""The -X settings as kafka-python's keywords."""

import ssl
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from kafka import KafkaConsumer, KafkaProducer

from streamnb.consumers.kafka.remote.settings import KAFKA_PYTHON_NAMES, ClientSettings
from streamnb.errors import SettingsError


def keywords(settings: ClientSettings) -> dict[str, Any]:
    given = dict(_typed(key, value) for key, value in settings.values.items())
    if given.get("sasl_mechanism") == "AWS_MSK_IAM" and not find_spec("botocore"):
        raise SettingsError("-X sasl.mechanism=AWS_MSK_IAM needs a package: pip install botocore")
    if given.get("security_protocol", "").endswith("SSL"):
        try:
            given["ssl_context"] = _tls_context(given)
        except OSError as error:
            raise SettingsError(f"wrong -X ssl settings: {settings.redact(error)}") from None
    return given


def _typed(key: str, value: str) -> tuple[str, Any]:
    """Return one setting's keyword, and its value with the type of that keyword's default."""
    if key == "ssl.endpoint.identification.algorithm":
        return "ssl_check_hostname", value == "https"
    name = KAFKA_PYTHON_NAMES.get(key, key).replace(".", "_")
    defaults = KafkaConsumer.DEFAULT_CONFIG | KafkaProducer.DEFAULT_CONFIG
    if name not in defaults or name in ("kafka_client", "ssl_context"):
        raise SettingsError(f"-X {key} is not a setting of kafka-python")
    try:
        if isinstance(defaults[name], bool):
            return name, {"true": True, "false": False}[value.lower()]
        if isinstance(defaults[name], int | float) or name.endswith("_bytes"):
            return name, int(value)
    except (KeyError, ValueError):
        kind = "true or false" if isinstance(defaults[name], bool) else "a whole number"
        raise SettingsError(f"-X {key} must be {kind}") from None
    if name == "sasl_oauth_token_provider":
        from pkgutil import resolve_name

        try:
            return name, resolve_name(value)()
        except (ImportError, AttributeError, ValueError) as error:
            raise SettingsError(f"-X {key} must name a class as module:Class: {error}") from None
    return name, value.upper() if name in ("security_protocol", "sasl_mechanism") else value


def _tls_context(given: dict[str, Any]) -> ssl.SSLContext:
    """Build the TLS context, for kafka-python's own takes no folder and fails on any CRL."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = given.get("ssl_check_hostname", True)
    authorities = given.get("ssl_cafile", "probe")
    if authorities == "probe":
        context.load_default_certs()
    elif Path(authorities).is_dir():
        context.load_verify_locations(capath=authorities)
    else:
        context.load_verify_locations(authorities)
    if certificate := given.get("ssl_certfile"):
        # Given no password at all, OpenSSL would ask for one at the terminal.
        context.load_cert_chain(
            certificate, given.get("ssl_keyfile"), given.get("ssl_password", "")
        )
    if revoked := given.get("ssl_crlfile"):
        context.load_verify_locations(revoked)
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
    return context
