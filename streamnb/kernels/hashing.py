"""Text is identified by a 64-bit hash, and found through an open-addressing index.

Two of four million terms share a hash in fewer than one model in a million. Hashes are never
saved, so they can change freely.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels.compiler import inline, kernel
from streamnb.kernels.machine import folded_multiply, load_word

Records = NDArray[Any]
"""A structured array."""
Record = Any
Bytes = Any
"""A `bytes` object or an array of uint8."""
Slots = NDArray[np.int64]
"""Each holds the top half of a hash, then an entry's number plus one. At most half are full."""

_ENTRY = 0xFFFFFFFF


@inline
def mix(left: int, right: int) -> int:
    mixed: int = folded_multiply(left ^ right ^ 0x2D358DCCAA6C78A5, 0x4B33A62ED433D4A3)
    return mixed


@inline
def load_bytes(buffer: Bytes, start: int, count: int) -> int:
    """One to eight bytes as a little-endian integer."""
    word = 0
    if start + 8 <= len(buffer):
        word = load_word(buffer, start) & ~(-256 << (8 * count - 8))
    else:
        for offset in range(count):
            word |= np.int64(buffer[start + offset]) << (8 * offset)  # type: ignore[assignment]
    return word


@inline
def hash_bytes(buffer: Bytes, start: int, end: int) -> int:
    value = (end - start) * 0x1E3779B97F4A7C15
    while end - start > 8:
        value = mix(value, load_word(buffer, start))
        start += 8
    return mix(value, load_bytes(buffer, start, end - start)) if end > start else value


@inline
def find(slots: Slots, entries: Records, key: int) -> int:
    """The entry whose `hash` is `key`, or -1."""
    mask = len(slots) - 1
    position = key & mask
    while slots[position]:
        if (slots[position] ^ key) >> 32 == 0:
            entry: int = (slots[position] & _ENTRY) - 1
            if entries[entry].hash == key:
                return entry
        position = (position + 1) & mask
    return -1


@inline
def insert(slots: Slots, key: int, entry: int) -> None:
    mask = len(slots) - 1
    position = key & mask
    while slots[position]:
        position = (position + 1) & mask
    slots[position] = (key & ~_ENTRY) | (entry + 1)


@kernel
def _insert_all(slots: Slots, keys: NDArray[np.int64]) -> None:
    for entry in range(len(keys)):
        insert(slots, keys[entry], entry)


@kernel
def hash_of(text: bytes) -> int:
    return hash_bytes(text, 0, len(text))


def index_of(entries: Records, capacity: int = 0) -> Slots:
    """Slots that find `entries`, with room for `capacity` entries in all."""
    slots = np.zeros(2 << max(len(entries) - 1, capacity - 1, 1).bit_length(), np.int64)
    _insert_all(slots, np.ascontiguousarray(entries["hash"]))
    return slots
