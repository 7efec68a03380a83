"""Text is identified by a 64-bit hash, and found through an open-addressing index.

Two of four million terms share a hash in fewer than one model in a million. Hashes are never
saved, so they can change freely.
"""

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels.runtime import machine
from streamnb.kernels.runtime.compiler import Bytes, Integers, RecordArray, inline, kernel
from streamnb.kernels.runtime.machine import load_word, signed, trailing_zeros, unsigned

Slots = NDArray[np.uint32]
"""Buckets of 8, at most half full. A slot holds an entry's number plus one, and some hash bits."""

PADDING = bytes(64)
"""Kernels read whole words and windows, so every buffer has this much to spare at its end."""

_MASKS = np.frombuffer(b"".join((b"\xff" * n).ljust(16, b"\0") for n in range(17)), np.int64)
_BUCKET = 8
_AHEAD = 16


@inline
def mix(left: int, right: int) -> int:
    return int(machine.folded_multiply(left ^ right ^ 0x2D358DCCAA6C78A5, 0x4B33A62ED433D4A3))


@inline
def hash_words(value: int, low: int, high: int, count: int) -> int:
    """Fold the first `count` of sixteen bytes into a hash. No UTF-8 cancels the first constant."""
    at = unsigned(2 * min(count, 16))
    low &= _MASKS[at]
    high &= _MASKS[at + unsigned(1)]
    return int(machine.folded_multiply(low ^ 0x243FFF88C0A308D3, high ^ value ^ 0x13198A2E03707344))


@inline
def seed_for(size: int) -> int:
    return size * 0x1E3779B97F4A7C15


@inline
def hash_short(word: int, size: int) -> int:
    """Return what `hash_bytes` gives for the first bytes of a machine word."""
    return hash_words(seed_for(size), word, 0, size)


@inline
def hash_bytes(buffer: Bytes, start: int, end: int) -> int:
    value = seed_for(end - start)
    while True:
        low, high = load_word(buffer, start), load_word(buffer, start + 8)
        value = hash_words(value, low, high, end - start)
        start += 16
        if start >= end:
            return value


@inline
def bucket_of(slots: Slots, key: int) -> int:
    return key >> 32 & len(slots) - _BUCKET


@inline
def _tag(slots: Slots, key: int) -> int:
    return key & -len(slots)


@inline
def _entry_at(slots: Slots, position: int) -> int:
    return (signed(slots[unsigned(position)]) & len(slots) - 1) - 1


@inline
def _next_bucket(slots: Slots, bucket: int) -> int:
    """Return the bucket where entries go on if this one is full, or else -1."""
    return bucket + _BUCKET & len(slots) - 1 if slots[unsigned(bucket + _BUCKET - 1)] else -1


@inline
def find(slots: Slots, entries: RecordArray, key: int) -> int:
    """Return the entry whose `hash` is `key`, or -1."""
    bucket = bucket_of(slots, key)
    while bucket >= 0:
        hits = machine.ints_matching(slots, bucket, -len(slots), _tag(slots, key))
        while hits:
            entry = _entry_at(slots, bucket + trailing_zeros(hits))
            if entry >= 0 and entries[unsigned(entry)].hash == key:
                return entry
            hits &= hits - 1
        bucket = _next_bucket(slots, bucket)
    return -1


@inline
def guess(slots: Slots, key: int) -> int:
    """Return, without a branch, -1 if no entry has `key`, or else one that very likely does."""
    bucket = bucket_of(slots, key)
    hits = machine.ints_matching(slots, bucket, -len(slots), _tag(slots, key))
    return _entry_at(slots, bucket + trailing_zeros(hits | 1 << _BUCKET - 1))


@inline
def insert(slots: Slots, key: int, entry: int) -> None:
    bucket = bucket_of(slots, key)
    while _next_bucket(slots, bucket) >= 0:
        bucket = _next_bucket(slots, bucket)
    free = bucket + trailing_zeros(machine.ints_matching(slots, bucket, -1, 0))
    slots[unsigned(free)] = _tag(slots, key) | entry + 1


@kernel
def insert_all(slots: Slots, keys: Integers, stride: int) -> None:
    for at in range(0, len(keys), stride):
        machine.prefetch(slots, bucket_of(slots, keys[min(at + _AHEAD * stride, len(keys) - 1)]))
        insert(slots, keys[at], at // stride)


@kernel
def _hash_padded(text: bytes, size: int) -> int:
    return hash_bytes(text, 0, size)


def hash_of(text: bytes) -> int:
    return _hash_padded(text + PADDING, len(text))


def slots_for(capacity: int) -> int:
    return 2 << (max(capacity, _BUCKET) - 1).bit_length()


def index_of(entries: RecordArray, slots: Slots | None = None) -> Slots:
    """Fill empty slots to find `entries`, whose first member is the hash."""
    slots = np.zeros(slots_for(len(entries)), np.uint32) if slots is None else slots
    insert_all(slots, *keys_of(entries))
    return slots


def keys_of(entries: RecordArray) -> tuple[Integers, int]:
    """Return entries as words, and the distance between their hashes, for `insert_all`."""
    return entries.view(np.int64), entries.itemsize // 8
