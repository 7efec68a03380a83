"""The -X settings, under one set of names for both client libraries."""

import os
import re

from streamnb.consumers.options.secret import read_setting
from streamnb.errors import SettingsError

# Settings go by librdkafka's names. These are the ones that kafka-python calls something else.
KAFKA_PYTHON_NAMES = {
    "sasl.username": "sasl.plain.username",
    "sasl.password": "sasl.plain.password",
    "ssl.ca.location": "ssl.cafile",
    "ssl.certificate.location": "ssl.certfile",
    "ssl.key.location": "ssl.keyfile",
    "ssl.key.password": "ssl.password",
    "ssl.crl.location": "ssl.crlfile",
    "message.max.bytes": "max.request.size",
}
_ALIASES = {theirs: ours for ours, theirs in KAFKA_PYTHON_NAMES.items()} | {
    "sasl.mechanisms": "sasl.mechanism"
}
_ENDPOINT_ALGORITHM = "ssl.endpoint.identification.algorithm"
# Each client's way to say whether a certificate must name its broker. Java's "off" is empty.
_HOSTNAME_CHECKS = {
    _ENDPOINT_ALGORITHM: {"https": "https", "none": "none", "": "none"},
    "ssl.check.hostname": {"true": "https", "false": "none"},
}
_RESERVED = re.compile(
    r"(request\.required\.)?acks|auto\.offset\.reset|bootstrap\.servers|enable\.auto\.commit"
    r"|enable\.partition\.eof|group\.(id|protocol)|isolation\.level|partition\.assignment\.strategy"
    r"|transactional\.id|(key|value)\.(de)?serializer|allow\.auto\.create\.topics"
)
_SECRET = re.compile(r"password|passphrase|secret|jaas|\.pem$|oauthbearer\.config|proxy")


class ClientSettings:
    """The -X settings under librdkafka's names, with secrets read in."""

    def __init__(self, pairs: list[str]) -> None:
        self.values: dict[str, str] = {}
        self._secrets: list[str] = []
        for pair in pairs:
            key, equals, given = pair.partition("=")
            key = key.strip().lower().replace("_", ".")
            if not equals or not re.fullmatch(r"[a-z0-9.]+", key):
                raise SettingsError("-X takes KEY=VALUE")  # What was given may be a secret.
            key = _ALIASES.get(key, key)
            if _RESERVED.fullmatch(key):
                raise SettingsError(f"-X {key} cannot be set: streamnb's guarantees rest on it")
            value = _resolve(key, given)
            if key in _HOSTNAME_CHECKS:
                key, value = _ENDPOINT_ALGORITHM, _hostname_check(key, value)
            self.values[key] = value
            if key.endswith(".location") and value != "probe" and not os.access(value, os.R_OK):
                raise SettingsError(f"-X {key}: cannot read {value}")
            if value and _SECRET.search(key):
                self._secrets.append(value)

    def redact(self, text: object) -> str:
        """Return a library's message as one line without secrets."""
        line = str(text)
        for secret in sorted(self._secrets, key=len, reverse=True):
            line = line.replace(secret, "***")
        return " ".join(line.split())


def _hostname_check(key: str, value: str) -> str:
    choices = _HOSTNAME_CHECKS[key]
    if value.lower() not in choices:
        raise SettingsError(f"-X {key} must be {' or '.join(filter(None, choices))}")
    return choices[value.lower()]


def _resolve(key: str, value: str) -> str:
    source, colon, name = value.partition(":")
    if colon and source == "env":
        if name not in os.environ:
            raise SettingsError(f"-X {key}: the variable {name} is not set")
        return os.environ[name]
    if colon and source == "file":
        return read_setting(name, f"-X {key}: ").rstrip("\r\n")
    return value
