"""Unicode folding, and the table that lets kernels do it for most characters."""

import unicodedata
from collections.abc import Iterable, Iterator

import numpy as np

from streamnb.kernels.parsing import characters
from streamnb.kernels.parsing.characters import HAN, LETTER, PUNCTUATION, ROLE_SHIFT, SIMPLE, SPACE

HAN_RANGES = (
    (0x3007, 0x3007),
    (0x3400, 0x4DBF),
    (0x4E00, 0x9FFF),
    (0xF900, 0xFAFF),
    (0x20000, 0x3FFFF),
)

CHARACTERS = np.zeros(0x110000, np.int32)
"""The table is filled as characters turn up: all of Unicode would take most of a second."""

QUOTE_MARK = chr(characters.QUOTE)
_KNOWN = 1 << 24
_PIECE = 2**18  # Characters at a time, where the work needs a dozen bytes or more for each.


def fold(text: str) -> str:
    """Return text in NFKC, case-folded."""
    normal = unicodedata.normalize("NFKC", text)
    folded = (
        normal.casefold() if len(normal) <= _PIECE else "".join(map(str.casefold, _pieces(normal)))
    )
    if folded != normal:
        folded = unicodedata.normalize("NFKC", folded)
    return folded.replace(QUOTE_MARK, " ")


def quote(terms: Iterable[str]) -> str:
    """Return text that the kernels read as exactly these terms."""
    return "".join(f"{QUOTE_MARK}{term.replace(QUOTE_MARK, ' ')}{QUOTE_MARK}" for term in terms)


def add_characters(text: str) -> None:
    """Make sure that the table has every character of `text`."""
    for character in _unknown(text):
        folded = fold(character)
        first, repeats = folded[:1], len(folded) - 1
        simple = folded == first or (folded == first * len(folded) and first in ".!?")
        simple = simple and not _may_combine(character) and not _may_combine(first)
        if simple and folded != character:
            add_characters(first)
        entry = _KNOWN | _role(character) << ROLE_SHIFT
        if simple:
            entry |= SIMPLE | ord(first) | repeats << characters.REPEATS_SHIFT
        CHARACTERS[ord(character)] = entry


def _unknown(text: str) -> set[str]:
    found: set[str] = set()
    for piece in _pieces(text):
        codes = np.frombuffer(piece.encode("utf-32-le", "replace"), np.uint32)
        found.update(map(chr, codes[CHARACTERS[codes] == 0].tolist()))
    return found


def _pieces(text: str) -> Iterator[str]:
    return (text[start : start + _PIECE] for start in range(0, len(text), _PIECE))


def _may_combine(character: str) -> bool:
    is_mark = unicodedata.category(character)[0] == "M" and not _is_selector(character)
    return is_mark or "\u1160" <= character <= "\u11ff"


def _is_selector(character: str) -> bool:
    """Return whether a character is a variation selector, which only picks a glyph."""
    return "\ufe00" <= character <= "\ufe0f"


def _role(character: str) -> int:
    group = unicodedata.category(character)[0]
    if any(first <= ord(character) <= last for first, last in HAN_RANGES):
        return HAN
    if _is_selector(character):
        return SPACE
    if group in "LMN" or character == "_":
        return LETTER
    return PUNCTUATION if group in "PS" else SPACE


add_characters("".join(map(chr, range(128))))
CHARACTERS[0x4E00:0xA000] = np.arange(0x4E00, 0xA000) | _KNOWN | SIMPLE | HAN << ROLE_SHIFT
