"""Values in Confluent's wire format: a zero byte, a four-byte schema id, and the message."""

import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from streamnb.consumers.formats import Decode
from streamnb.consumers.formats.registry import RegisteredSchema, Registry

RECHECK_SECONDS = 30.0  # How long the registry is believed when it has no schema for an id.
MISSES_A_SECOND = 20
MISSES_AT_ONCE = 50

_HEADER_BYTES = 5
_PLAUSIBLE_IDS = 2**24  # Registries count up from 1 or 100,001. Garbage is mostly larger.
_MAX_SCHEMAS = 1000
_MAX_UNKNOWN = 10_000

MakeDecoder = Callable[[int, Iterable[str]], Decode]
"""Such a function makes a decoder from a schema's id and `Registry.with_references` of it."""


class WireFormatDecoder:
    """Decodes each value by its schema, with whichever of `formats` has that schema's type.

    Values that do not begin with a zero byte, as JSON never does, go to `otherwise`.
    """

    def __init__(
        self, registry: Registry, formats: Mapping[str, MakeDecoder], otherwise: Decode
    ) -> None:
        self._registry, self._formats, self._otherwise = registry, formats, otherwise
        self._decoders: dict[bytes, Decode] = {}
        self._unknown: dict[int, float] = {}
        self._misses_paid_at = 0.0

    def decode(self, value: bytes) -> Any:
        """Return a value's message. Raise ValueError for a bad value, or the registry's error."""
        header = value[:_HEADER_BYTES]
        if decode := self._decoders.get(header):
            return decode(value[_HEADER_BYTES:])
        if not value.startswith(b"\0"):
            return self._otherwise(value)
        if len(header) < _HEADER_BYTES:
            raise ValueError("too short to hold a schema id")
        number = int.from_bytes(header)
        decode = self._decoder(number, self._look_up(number))
        _keep(self._decoders, header, decode, _MAX_SCHEMAS)
        return decode(value[_HEADER_BYTES:])

    def _look_up(self, number: int) -> RegisteredSchema:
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

    def _decoder(self, number: int, registered: RegisteredSchema) -> Decode:
        try:
            if registered.kind not in self._formats:
                raise ValueError(f"it is {registered.kind:.20}, not Avro")
            schemas = self._registry.with_references(registered)
            return self._formats[registered.kind](number, schemas)
        except (ValueError, RecursionError) as error:
            return partial(_refuse, f"schema {number} cannot be used: {error}")


def _refuse(reason: str, _: bytes) -> Any:
    raise ValueError(reason)


def _keep(cache: dict[Any, Any], key: object, value: object, limit: int) -> None:
    if len(cache) >= limit:
        del cache[next(iter(cache))]
    cache[key] = value
