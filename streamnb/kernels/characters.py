"""UTF-8, decimal digits, and the table that says what each code point is."""

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels.compiler import inline
from streamnb.kernels.hashing import Bytes
from streamnb.kernels.machine import (
    bytes_between,
    copy_bytes,
    load_word,
    signed,
    store_word,
    trailing_zeros,
)

Characters = NDArray[np.int32]
"""Per code point: what it folds to, its role above that, and a flag. Zero means not yet known."""

SPACE, LETTER, HAN, PUNCTUATION = range(4)
FOLDED_MASK = 0x1FFFFF
ROLE_SHIFT = 21
SIMPLE = 1 << 23
"""It folds to one code point, whatever stands beside it."""

QUOTE = 1
"""In rewritten text, what stands between two of these bytes is one term."""

ASCII, FOLDABLE, NEEDS_PYTHON = range(3)
MAX_DIGITS = 20
WINDOW = 64
"""Bytes that are classified at once."""
_EACH = 0x0101010101010101


@inline
def decode(data: Bytes, at: int) -> tuple[int, int]:
    """The code point whose first byte, not ASCII, is at `at`; and where the next begins."""
    lead, second = signed(data[np.uint64(at)]), signed(data[np.uint64(at + 1)]) & 63
    if lead < 0xE0:
        return (lead & 31) << 6 | second, at + 2
    rest = second << 6 | signed(data[np.uint64(at + 2)]) & 63
    if lead < 0xF0:
        return (lead & 15) << 12 | rest, at + 3
    return (lead & 7) << 18 | rest << 6 | signed(data[np.uint64(at + 3)]) & 63, at + 4


@inline
def encode(code: int, text: Bytes, at: int) -> int:
    if code < 0x80:
        text[np.uint64(at)] = code
        return at + 1
    if code < 0x800:
        text[np.uint64(at)] = 0xC0 | code >> 6
        at += 1
    else:
        if code < 0x10000:
            text[np.uint64(at)] = 0xE0 | code >> 12
        else:
            text[np.uint64(at)] = 0xF0 | code >> 18
            at += 1
            text[np.uint64(at)] = 0x80 | code >> 12 & 63
        text[np.uint64(at + 1)] = 0x80 | code >> 6 & 63
        at += 2
    text[np.uint64(at)] = 0x80 | code & 63
    return at + 1


@inline
def write_integer(value: int, text: Bytes, at: int) -> int:
    if value < 0:
        text[np.uint64(at)] = ord("-")
        at += 1
    rest = np.uint64(abs(value))
    ten = np.uint64(10)
    end, probe = at + 1, rest // ten
    while probe:
        end, probe = end + 1, probe // ten
    for position in range(end - 1, at - 1, -1):
        text[position] = np.uint64(ord("0")) + rest % ten
        rest //= ten
    return end


@inline
def copy_text(target: Bytes, at: int, source: Bytes, start: int, size: int) -> None:
    """It may write sixteen bytes, which for short text is faster than counting them."""
    if size <= 16:
        low, high = load_word(source, start), load_word(source, start + 8)
        store_word(target, at, low)
        store_word(target, at + 8, high)
    else:
        copy_bytes(target, at, source, start, size)


@inline
def lower_case(word: int) -> int:
    """Eight ASCII bytes. Other bytes may spoil those after them."""
    capitals = (word + _EACH * (0x80 - ord("A"))) & ~(word + _EACH * (0x7F - ord("Z")))
    return word | (capitals >> 2 & _EACH * 0x20)


@inline
def low_bits(count: int) -> int:
    return -1 if count >= WINDOW else (1 << count) - 1


@inline
def survey(characters: Characters, data: Bytes, at: int, end: int) -> int:
    """Whether text is plain ASCII, can be folded through the table, or needs Python."""
    verdict = ASCII
    while at < end:
        if data[np.uint64(at)] >= 0x80:
            code, at = decode(data, at)
            if not characters[np.uint64(code)] & SIMPLE:
                return NEEDS_PYTHON
            verdict = FOLDABLE
        else:
            at += trailing_zeros(bytes_between(data, at, 0x80, 0xFF))
    return verdict
