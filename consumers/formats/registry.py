"""The two questions that streamnb asks of a Confluent schema registry."""

import base64
import ssl
from collections.abc import Iterator
from http.client import HTTPException, IncompleteRead
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote_to_bytes, urlsplit
from urllib.request import Request, urlopen

import msgspec

from streamnb.errors import Interrupted, SettingsError, StreamnbError

_TIMEOUT_SECONDS = 10.0
_MAX_REFERENCES = 1000
_MAX_ANSWER_BYTES = 4 * 2**20
_NOT_FOUND = (40401, 40402, 40403)  # The codes for a missing subject, version and schema.


class Reference(msgspec.Struct, frozen=True):
    """Names a schema that another schema uses."""

    subject: str
    version: int


class RegisteredSchema(msgspec.Struct):
    """A schema's text, its format and its references, as the registry gives them."""

    schema: str
    kind: str = msgspec.field(name="schemaType", default="AVRO")
    references: list[Reference] | None = None


class _Failure(msgspec.Struct):
    """The body of the registry's answer to a request that failed."""

    error_code: int


class Registry:
    """Fetches schemas over HTTP. Calls block.

    An outage raises Interrupted and a wrong set-up StreamnbError, and neither raises ValueError:
    they are not the fault of a message.
    """

    def __init__(self, url: str, secret: bytes | None, secret_source: str) -> None:
        self._secret_source = secret_source
        try:
            parts = urlsplit(url.strip())
            sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            sound = False
        # With a raw / ? or # in the password, some of it would pass for the address.
        if not sound or "@" in parts.path or parts.query or parts.fragment:
            raise SettingsError("--schema-registry takes a URL, such as https://HOST:8081")
        user, _, address = parts.netloc.rpartition("@")
        self.url = f"{parts.scheme}://{address}{quote(parts.path.rstrip('/'), safe='/%:')}"
        self._authorization = _authorization(secret or unquote_to_bytes(user))

    def by_id(self, number: int) -> RegisteredSchema | None:
        """Return the schema with an id, or None if the registry has none."""
        return self._get(f"schemas/ids/{number}")

    def with_references(
        self, registered: RegisteredSchema, seen: set[Reference] | None = None
    ) -> Iterator[str]:
        """Yield the schemas that one refers to, each after those that it needs, and last its own.

        Raise ValueError if any is missing, or if there are too many.
        """
        seen = seen or set()
        for reference in registered.references or ():
            if reference in seen:
                continue
            seen.add(reference)
            if len(seen) > _MAX_REFERENCES:
                raise ValueError(f"it refers to more than {_MAX_REFERENCES:,} others")
            subject = quote(reference.subject, safe="")
            # Old records still need a version that has since been deleted.
            found = self._get(f"subjects/{subject}/versions/{reference.version}?deleted=true")
            if found is None:
                raise ValueError(f"version {reference.version} of {reference.subject!r} is missing")
            yield from self.with_references(found, seen)
        yield registered.schema

    def _get(self, path: str) -> RegisteredSchema | None:
        status, body = self._request(path)
        try:
            if status == 200:
                return msgspec.json.decode(body, type=RegisteredSchema)
            if status == 404 and msgspec.json.decode(body, type=_Failure).error_code in _NOT_FOUND:
                return None
        except (ValueError, msgspec.DecodeError):
            pass
        if status in (408, 429) or status >= 500:
            raise Interrupted(f"the schema registry at {self.url} answered {status}")
        if status in (401, 403):
            raise StreamnbError(
                f"the schema registry at {self.url} refused to give {path} ({status}): "
                f"check the credentials in {self._secret_source}"
            )
        raise StreamnbError(
            f"{self.url} did not answer as a schema registry does ({status} for {path}): "
            "check --schema-registry"
        )

    def _request(self, path: str) -> tuple[int, bytes]:
        request = Request(f"{self.url}/{path}", headers={"Accept": "application/json"})
        if self._authorization:  # A redirect must not take the credentials elsewhere.
            request.add_unredirected_header("Authorization", self._authorization)
        try:
            try:
                response = urlopen(request, timeout=_TIMEOUT_SECONDS)
            except HTTPError as failure:
                response = failure
            with response:
                body = response.read(_MAX_ANSWER_BYTES)
                if response.length and len(body) < _MAX_ANSWER_BYTES:
                    raise IncompleteRead(body)
                return response.status, body
        except (OSError, HTTPException, ValueError) as error:
            cause = error.reason if isinstance(error, URLError) else error
            problem = f"cannot reach the schema registry at {self.url}: {cause}"
            if isinstance(cause, ssl.SSLCertVerificationError):
                raise StreamnbError(f"{problem}; SSL_CERT_FILE names a private CA") from None
            raise Interrupted(problem) from None


def _authorization(secret: bytes) -> str | None:
    if b":" in secret:
        return f"Basic {base64.b64encode(secret).decode()}"
    if not all(0x21 <= byte <= 0x7E for byte in secret):
        raise SettingsError("the schema registry's credentials are USER:PASSWORD, or one token")
    return f"Bearer {secret.decode()}" if secret else None
