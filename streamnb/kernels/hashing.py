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

PADDING = bytes(64)
"""Kernels read whole words and windows, so every buffer has this much to spare at its end."""

_MASKS = np.array([(1 << 8 * count) - 1 for count in range(8)] + [-1], np.int64)
_ENTRY = 0xFFFFFFFF


@inline
def mix(left: int, right: int) -> int:
    mixed: int = folded_multiply(left ^ right ^ 0x2D358DCCAA6C78A5, 0x4B33A62ED433D4A3)
    return mixed


@inline
def first_bytes(word: int, count: int) -> int:
    """The first `count` bytes of a word: all if there are more, and none if less than none."""
    mask: int = _MASKS[np.uint64(min(max(count, 0), 8))]
    return word & mask


@inline
def hash_words(value: int, low: int, high: int, count: int) -> int:
    """Fold the first `count` of sixteen bytes into a hash."""
    return mix(mix(value, first_bytes(low, count)), first_bytes(high, count - 8))


@inline
def seed_for(size: int) -> int:
    return size * 0x1E3779B97F4A7C15


@inline
def hash_bytes(buffer: Bytes, start: int, end: int) -> int:
    value = seed_for(end - start)
    while True:
        value = hash_words(
            value, load_word(buffer, start), load_word(buffer, start + 8), end - start
        )
        start += 16
        if start >= end:
            return value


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
def _hash_padded(text: bytes, size: int) -> int:
    return hash_bytes(text, 0, size)


def hash_of(text: bytes) -> int:
    return _hash_padded(text + PADDING, len(text))


def index_of(entries: Records, capacity: int = 0) -> Slots:
    """Slots that find `entries`, with room for `capacity` entries in all."""
    slots = np.zeros(2 << max(len(entries) - 1, capacity - 1, 1).bit_length(), np.int64)
    _insert_all(slots, np.ascontiguousarray(entries["hash"]))
    return slots
