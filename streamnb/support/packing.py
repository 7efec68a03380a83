"""Python values as MessagePack, the one form in which messages reach the kernels."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from streamnb.support.missing import is_missing

MAX_DEPTH = 32


def _builtin(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if is_missing(value):
        return None
    if hasattr(value, "isoformat"):
        return value.isoformat()
    for kind in (str, float, int):
        if isinstance(value, kind):
            return kind(value)
    raise ValueError(f"a {type(value).__name__} is not text, a number or a category")


_encode = msgspec.msgpack.Encoder(enc_hook=_builtin, decimal_format="number").encode
unpack = msgspec.msgpack.Decoder().decode
split_messages = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode


def pack(messages: Sequence[Any]) -> bytes:
    """Return `messages` as a MessagePack array."""
    try:
        return _encode(messages)
    except (UnicodeEncodeError, OverflowError, RecursionError):
        return pack_strictly(messages)


def pack_items(messages: Sequence[Any]) -> memoryview:
    """Return `messages` as MessagePack items, without an array's header."""
    header = 1 if len(messages) < 16 else 3 if len(messages) < 2**16 else 5
    return memoryview(pack(messages))[header:]


def pack_strictly(messages: Sequence[Any]) -> bytes:
    """Return `messages` as a MessagePack array, slowly, with every name as text."""
    return _encode(_encodable(messages, MAX_DEPTH + 2))


def array_header(count: int) -> bytes:
    return b"\xdd" + count.to_bytes(4)


def plain_name(key: Any) -> str:
    """Return a key as a field's name. river names an n-gram by a tuple of words."""
    return " ".join(map(str, key)) if isinstance(key, tuple) else str(key)


def _encodable(value: Any, depth: int) -> Any:
    """Return `value` without what MessagePack cannot hold: lone surrogates and huge integers."""
    if depth == 0:
        return None  # What is left is still too deep, so the kernel refuses it by name.
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        return float(value) if value.bit_length() < 1024 else math.inf
    if isinstance(value, Mapping):
        return {
            _encodable(plain_name(k), depth): _encodable(v, depth - 1) for k, v in value.items()
        }
    if isinstance(value, list | tuple | set | frozenset):
        return tuple(_encodable(item, depth - 1) for item in value)
    return value
