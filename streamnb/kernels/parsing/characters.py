"""UTF-8, decimal digits, and the table that says what each code point is."""

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels.runtime import machine
from streamnb.kernels.runtime.compiler import Bytes, inline
from streamnb.kernels.runtime.machine import bytes_between, signed, unsigned

Characters = NDArray[np.int32]
"""A character table packs each code point's folded form and role. Zero means not yet known."""

SPACE, LETTER, HAN, PUNCTUATION = range(4)
FOLDED_MASK = 0x1FFFFF
ROLE_SHIFT = 21
SIMPLE = 1 << 23  # It folds to one code point, whatever stands beside it.
REPEATS_SHIFT = 25
"""Above this is how many more times that comes, as an ellipsis folds to three full stops."""

QUOTE = 1  # In rewritten text, what stands between two of these bytes is one term.

ASCII, FOLDABLE, NEEDS_PYTHON, UNDESCRIBED = range(4)
MAX_DIGITS = 20
WINDOW = 64  # Bytes that are classified at once.
_FIRST_HAN, _LAST_HAN = 0xE4B8, 0xE9BF
"""The first two bytes of U+4E00 and U+9FFF. What lies between is Han, and folds to itself."""


@inline
def decode(data: Bytes, at: int) -> tuple[int, int]:
    """Return the code point that starts at `at` and is not ASCII, and where the next begins."""
    lead, second = signed(data[unsigned(at)]), signed(data[unsigned(at + 1)]) & 63
    if lead < 0xE0:
        return (lead & 31) << 6 | second, at + 2
    rest = second << 6 | signed(data[unsigned(at + 2)]) & 63
    if lead < 0xF0:
        return (lead & 15) << 12 | rest, at + 3
    return (lead & 7) << 18 | rest << 6 | signed(data[unsigned(at + 3)]) & 63, at + 4


@inline
def encode(code: int, text: Bytes, at: int) -> int:
    if code < 0x80:
        text[unsigned(at)] = code
        return at + 1
    if code < 0x800:
        text[unsigned(at)] = 0xC0 | code >> 6
        at += 1
    else:
        if code < 0x10000:
            text[unsigned(at)] = 0xE0 | code >> 12
        else:
            text[unsigned(at)] = 0xF0 | code >> 18
            at += 1
            text[unsigned(at)] = 0x80 | code >> 12 & 63
        text[unsigned(at + 1)] = 0x80 | code >> 6 & 63
        at += 2
    text[unsigned(at)] = 0x80 | code & 63
    return at + 1


@inline
def write_integer(value: int, text: Bytes, at: int) -> int:
    if value < 0:
        text[unsigned(at)] = ord("-")
        at += 1
    rest = unsigned(abs(value))
    ten = unsigned(10)
    end, probe = at + 1, rest // ten
    while probe:
        end, probe = end + 1, probe // ten
    for position in range(end - 1, at - 1, -1):
        text[position] = unsigned(ord("0")) + rest % ten
        rest //= ten
    return end


@inline
def copy_text(target: Bytes, at: int, source: Bytes, start: int, size: int) -> None:
    """Copy text, perhaps as a whole sixteen bytes, which is faster than counting a few."""
    if size <= 16:
        low, high = machine.load_word(source, start), machine.load_word(source, start + 8)
        machine.store_word(target, at, low)
        machine.store_word(target, at + 8, high)
    else:
        machine.copy_bytes(target, at, source, start, size)


@inline
def low_bits(count: int) -> int:
    return -1 if count >= WINDOW else (1 << count) - 1


@inline
def begins_common_han(word: int) -> bool:
    return bool(_FIRST_HAN <= machine.swap_bytes(word) >> 48 & 0xFFFF <= _LAST_HAN)


@inline
def survey(characters: Characters, data: Bytes, start: int, end: int) -> int:
    """Return whether text is plain ASCII, can be folded through the table, or needs Python."""
    leads = 0
    for at in range(start, end, WINDOW):
        unusual = bytes_between(data, at, 0xC0, 0xFF) & low_bits(end - at)
        leads |= unusual
        unusual &= ~bytes_between(data, at, (_FIRST_HAN >> 8) + 1, _LAST_HAN >> 8)
        while unusual:
            entry = characters[unsigned(decode(data, at + machine.trailing_zeros(unusual))[0])]
            if not entry & SIMPLE:
                return NEEDS_PYTHON if entry else UNDESCRIBED
            unusual &= unusual - 1
    return FOLDABLE if leads else ASCII
