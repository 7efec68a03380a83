"""Decodes a batch's values, in any format, into the MessagePack that kernels read."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from streamnb.consumers.formats import Decode
from streamnb.consumers.formats.json import decode_json
from streamnb.consumers.stream.batch import TOMBSTONE
from streamnb.support.packing import MAX_DEPTH, array_header, pack_items

MAX_MESSAGE_BYTES = 8 * 2**20
_AT_ONCE = 256  # This many values' Python objects stay in the processor's cache.
_AT_ONCE_BYTES = 2**21  # Python objects may take dozens of times as many bytes.


def decode_values(
    values: Sequence[bytes | None], decode: Decode = decode_json
) -> tuple[bytes, dict[int, str]]:
    """Return a batch's `messages`, and why each bad value among them was left as nil."""
    pieces: list[bytes | memoryview] = [array_header(len(values))]
    problems: dict[int, str] = {}
    for first in range(0, len(values), _AT_ONCE):
        some: Any = values[first : first + _AT_ONCE]
        messages: Sequence[Any] | None = None
        with suppress(TypeError, ValueError, msgspec.DecodeError, RecursionError):
            if sum(map(len, some)) <= _AT_ONCE_BYTES:
                messages = list(map(decode, some))
        if messages is not None:
            pieces.append(pack_items(messages))
            continue
        for row, value in enumerate(some, first):
            message, reason = _decode_one(value, decode)
            pieces.append(pack_items([message]))
            if reason:
                problems[row] = reason
    return b"".join(pieces), problems


def _decode_one(value: bytes | None, decode: Decode) -> tuple[Any, str | None]:
    if value is None:
        return None, TOMBSTONE
    if len(value) > MAX_MESSAGE_BYTES:
        return None, f"too large: {len(value):,} bytes, over {MAX_MESSAGE_BYTES:,}"
    try:
        return decode(value), None
    except RecursionError:
        return None, f"nested more than {MAX_DEPTH} levels deep"
    except (ValueError, msgspec.DecodeError) as error:
        return None, str(error)
