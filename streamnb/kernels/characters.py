"""UTF-8, decimal digits, and the table that says what each code point is."""

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels.compiler import inline
from streamnb.kernels.hashing import Bytes
from streamnb.kernels.machine import load_word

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
_HIGH_BITS = -0x7F7F7F7F7F7F7F80


@inline
def decode(data: Bytes, at: int) -> tuple[int, int]:
    """The code point whose first byte, not ASCII, is at `at`; and where the next begins."""
    lead, second = int(np.int64(data[at])), int(np.int64(data[at + 1])) & 63
    if lead < 0xE0:
        return (lead & 31) << 6 | second, at + 2
    rest = second << 6 | int(np.int64(data[at + 2])) & 63
    if lead < 0xF0:
        return (lead & 15) << 12 | rest, at + 3
    return (lead & 7) << 18 | rest << 6 | int(np.int64(data[at + 3])) & 63, at + 4


@inline
def encode(code: int, text: Bytes, at: int) -> int:
    if code < 0x80:
        text[at] = code
        return at + 1
    if code < 0x800:
        text[at] = 0xC0 | code >> 6
        at += 1
    else:
        if code < 0x10000:
            text[at] = 0xE0 | code >> 12
        else:
            text[at] = 0xF0 | code >> 18
            at += 1
            text[at] = 0x80 | code >> 12 & 63
        text[at + 1] = 0x80 | code >> 6 & 63
        at += 2
    text[at] = 0x80 | code & 63
    return at + 1


@inline
def write_integer(value: int, text: Bytes, at: int) -> int:
    if value < 0:
        text[at] = ord("-")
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
def survey(characters: Characters, data: Bytes, at: int, end: int) -> int:
    """Whether text is plain ASCII, can be folded through the table, or needs Python."""
    verdict = ASCII
    while at < end:
        if data[at] >= 0x80:
            code, at = decode(data, at)
            if not characters[code] & SIMPLE:
                return NEEDS_PYTHON
            verdict = FOLDABLE
        elif at + 8 <= end and not load_word(data, at) & _HIGH_BITS:
            at += 8
        else:
            at += 1
    return verdict
