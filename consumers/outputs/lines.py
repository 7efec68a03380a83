"""JSON Lines, a column at a time: msgspec encodes each, and a kernel interleaves them."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamnb.kernels.parsing.characters import WINDOW, copy_text
from streamnb.kernels.parsing.msgpack import BINARY32, HEADER_BYTES, put_head
from streamnb.kernels.runtime.compiler import Bytes, kernel
from streamnb.kernels.runtime.hashing import PADDING
from streamnb.kernels.runtime.machine import bytes_between, trailing_zeros, unsigned
from streamnb.support.packing import array_header, unpack

Picks = NDArray[Any]  # For each line, which of a column's values it has, or -1 for none.

_C1_CONTROL = re.compile(rb"\xc2([\x80-\x9f])")
"""JSON may hold C1 controls as they are, but a terminal would obey them."""
_encode_lines = msgspec.json.Encoder().encode_lines


class LineBuilder:
    """Builds `count` lines side by side: each call adds the next piece of every line."""

    def __init__(self, count: int) -> None:
        self._count, self._pieces = count, 0
        self._texts: list[bytes] = []
        self._columns: list[tuple[int, Picks]] = []

    def _add(self, text: bytes, pieces: int, picks: Picks) -> None:
        self._texts.append(text)
        self._columns.append((self._pieces, picks))
        self._pieces += pieces

    def literal(self, text: bytes, where: NDArray[np.bool_] | None = None) -> None:
        picks = np.zeros(self._count, np.int8) if where is None else where.view(np.int8) - 1
        self._add(text + b"\n", 1, picks)

    def values(self, values: Sequence[Any], picks: Picks | None = None) -> None:
        """Add one of `values` as JSON to each line: in order, unless `picks` says which."""
        picks = np.arange(self._count) if picks is None else picks
        text = _encode_lines(values)
        if not text.isascii():
            text = _C1_CONTROL.sub(lambda found: b"\\u%04x" % found[1][0], text)
        self._add(text, len(values), picks)

    def values_where(self, values: Sequence[Any], where: NDArray[np.bool_]) -> None:
        """Add the next of `values` to each line that is marked."""
        self.values(values, None if len(values) == self._count else where.cumsum() * where - 1)

    def text(self) -> bytes:
        return self._joined(framed=False).tobytes()

    def separately(self) -> list[bytes]:
        """Return a list of the lines. Split as MessagePack, they come apart much faster."""
        lines: list[bytes] = unpack(array_header(self._count) + self._joined(framed=True).data)
        return lines

    def _joined(self, framed: bool) -> NDArray[np.uint8]:
        text, ends = b"".join([*self._texts, PADDING]), np.empty(self._pieces + 1, np.int64)
        firsts = np.array([first for first, _ in self._columns])
        picks = np.array([picks for _, picks in self._columns], np.int32)
        size = _measure(text, ends, firsts, picks) + HEADER_BYTES * self._count
        out = np.empty(size + len(PADDING), np.uint8)
        return out[: _interleave(text, ends, firsts, picks, framed, out)]


@kernel
def _measure(text: bytes, ends: NDArray[np.int64], firsts: NDArray[np.int64], picks: Picks) -> int:
    """Find where each piece ends, after its line break. Return the size of the lines."""
    count = ends[0] = 0
    for at in range(0, len(text) - WINDOW, WINDOW):
        breaks = bytes_between(text, at, ord("\n"), ord("\n"))
        while breaks:
            count += 1
            ends[unsigned(count)], breaks = at + trailing_zeros(breaks) + 1, breaks & breaks - 1
    size = 0
    for column, first in enumerate(firsts):
        for pick in picks[column]:
            if pick >= 0:
                size += ends[unsigned(first + pick + 1)] - ends[unsigned(first + pick)] - 1
    return size


@kernel
def _interleave(
    text: bytes,
    ends: NDArray[np.int64],
    firsts: NDArray[np.int64],
    picks: Picks,
    framed: bool,
    out: Bytes,
) -> int:
    used = 0
    for line in range(unsigned(picks.shape[1])):
        frame, used = used, used + HEADER_BYTES * framed
        for column in range(unsigned(len(firsts))):
            if picks[column, line] >= 0:
                piece = firsts[column] + picks[column, line]
                start = ends[unsigned(piece)]
                size = ends[unsigned(piece + 1)] - start - 1
                copy_text(out, used, text, start, size)
                used += size
        if framed:
            put_head(out, frame, BINARY32, used - frame - HEADER_BYTES)
        else:
            out[unsigned(used)], used = ord("\n"), used + 1
    return used
