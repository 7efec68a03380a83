"""Values in Confluent's wire format: a zero byte, a four-byte schema id, and the message."""

import time
from functools import partial
from io import BytesIO
from typing import Any

from fastavro import schemaless_reader

from streamnb.consumers.formats.avro_schema import reading_schema
from streamnb.consumers.formats.decode import decode_json
from streamnb.consumers.formats.registry import Reference, Registered, Registry
from streamnb.consumers.kafka.batch_spec import Decode
from streamnb.support.packing import MAX_DEPTH

RECHECK_SECONDS = 30.0
"""How long the registry is believed when it has no schema for an id."""
MISSES_A_SECOND = 20
MISSES_AT_ONCE = 50

_HEADER_BYTES = 5
_PLAUSIBLE_IDS = 2**24
"""Registries count up from 1 or 100,001, so nearly all ids in garbage lie above this."""
_MAX_SCHEMAS = 1000
_MAX_UNKNOWN = 10_000
_MAX_REFERENCES = 1000


class AvroDecoder:
    """Values that do not begin with a zero byte, as JSON never does, go to `otherwise`."""

    def __init__(self, registry: Registry, otherwise: Decode = decode_json) -> None:
        self._registry, self._otherwise = registry, otherwise
        self._readers: dict[bytes, Decode] = {}
        self._unknown: dict[int, float] = {}
        self._misses_paid_at = 0.0

    def decode(self, value: bytes) -> Any:
        """Raises ValueError for a bad value, and whatever the registry raises."""
        header = value[:_HEADER_BYTES]
        if read := self._readers.get(header):
            return read(value[_HEADER_BYTES:])
        if not value.startswith(b"\0"):
            return self._otherwise(value)
        if len(header) < _HEADER_BYTES:
            raise ValueError("too short to hold a schema id")
        number = int.from_bytes(header)
        read = self._reader(number, self._look_up(number))
        _keep(self._readers, header, read, _MAX_SCHEMAS)
        return read(value[_HEADER_BYTES:])

    def _look_up(self, number: int) -> Registered:
        now = time.monotonic()
        if now >= self._unknown.get(number, now):
            wait = self._misses_paid_at - now - MISSES_AT_ONCE / MISSES_A_SECOND
            if wait > 0 and number >= _PLAUSIBLE_IDS:
                raise ValueError("too many unknown schema ids to look up one so unlikely")
            time.sleep(max(wait, 0))
            # Ids are signed, and a registry takes a larger number for a wrong path.
            if number < 2**31 and (registered := self._registry.by_id(number)):
                return registered
            self._misses_paid_at = max(self._misses_paid_at, now) + 1 / MISSES_A_SECOND
            _keep(self._unknown, number, now + RECHECK_SECONDS, _MAX_UNKNOWN)
        raise ValueError(f"the registry has no schema with id {number}")

    def _reader(self, number: int, registered: Registered) -> Decode:
        if registered.kind == "JSON":
            return decode_json
        try:
            if registered.kind != "AVRO":
                raise ValueError(f"it is {registered.kind:.20}, not Avro")
            return partial(_read, number, reading_schema(self._texts(registered, set())))
        except (ValueError, RecursionError) as error:
            return partial(_refuse, f"schema {number} cannot be used: {error}")

    def _texts(self, registered: Registered, seen: set[Reference]) -> list[str]:
        """The schemas that one refers to, each after those that it needs, and last its own."""
        texts = []
        for reference in registered.references or ():
            if reference in seen:
                continue
            seen.add(reference)
            if len(seen) > _MAX_REFERENCES:
                raise ValueError(f"it refers to more than {_MAX_REFERENCES:,} others")
            if (found := self._registry.by_reference(reference)) is None:
                raise ValueError(f"version {reference.version} of {reference.subject!r} is missing")
            texts += self._texts(found, seen)
        return [*texts, registered.schema]


def _read(number: int, schema: Any, payload: bytes) -> Any:
    stream = BytesIO(payload)
    try:
        wrapped: Any = schemaless_reader(stream, schema)
    except RecursionError:
        raise ValueError(f"nested more than {MAX_DEPTH} levels deep") from None
    except (EOFError, LookupError, ArithmeticError, ValueError) as error:
        cause = "it ends too soon" if isinstance(error, EOFError) else error
        raise ValueError(f"does not fit Avro schema {number}: {cause}") from None
    if stream.tell() < len(payload):
        raise ValueError(f"does not fit Avro schema {number}: bytes are left over")
    return wrapped["message"]


def _refuse(reason: str, _: bytes) -> Any:
    raise ValueError(reason)


def _keep(cache: dict[Any, Any], key: object, value: object, limit: int) -> None:
    if len(cache) >= limit:
        del cache[next(iter(cache))]
    cache[key] = value
