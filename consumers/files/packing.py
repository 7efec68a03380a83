"""Columns of cells as MessagePack rows, with no Python object per cell."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamnb.kernels.parsing.msgpack import (
    ARRAY32,
    FLOAT64,
    HEADER_BYTES,
    MAP32,
    STRING32,
    put_head,
)
from streamnb.kernels.runtime.compiler import inline, kernel

Bytes = NDArray[np.uint8]
Integers = NDArray[np.int64]

# A cell's kind is the byte that opens it in MessagePack.
NIL, FALSE, TRUE, UNSIGNED, INTEGER = 0xC0, 0xC2, 0xC3, 0xCF, 0xD3
FLOAT, STRING, ARRAY, MAP = FLOAT64, STRING32, ARRAY32, MAP32
PACKED = 0

_BATCH_BYTES = 2**23
_BYTES_PER_CELL = 34


class Cells(NamedTuple):
    """The cells of a table, one column after another."""

    kinds: Bytes
    numbers: Integers
    """The bits of a number, or the length of a string or an array."""
    starts: Integers
    ends: Integers
    data: Bytes
    """data[start:end] is a string, the packed items of an array, or a whole PACKED value."""


def blank_cells(count: int, data: Bytes) -> Cells:
    return Cells(np.full(count, NIL, np.uint8), *np.zeros((3, count), np.int64), data)  # type: ignore[call-arg]


def join_columns(columns: Sequence[Cells]) -> Cells:
    shifts = np.cumsum([0] + [len(column.data) for column in columns])[:-1]
    shift = np.repeat(shifts, len(columns[0].kinds))
    kinds, numbers, starts, ends, data = map(np.concatenate, zip(*columns, strict=True))
    return Cells(kinds, numbers, starts + shift, ends + shift, data)


def pack_strings(strings: Sequence[bytes]) -> tuple[Integers, Bytes]:
    """Offsets and data, as Arrow stores strings."""
    offsets = np.zeros(len(strings) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, strings), np.int64, len(strings)), out=offsets[1:])
    return offsets, as_bytes(b"".join(strings))


def as_bytes(buffer: Any) -> Bytes:
    """A view of `buffer`. Always read-only, or kernels would be compiled once for each sort."""
    view = np.frombuffer(buffer or b"", np.uint8)
    view.flags.writeable = False
    return view


class Packer:
    """Packs each row as a map from `names` to its cells, leaving out those that are nil."""

    def __init__(self, names: Sequence[str]) -> None:
        self._key_offsets, self._keys = pack_strings([msgspec.msgpack.encode(n) for n in names])
        self.most_rows = 1 + _BATCH_BYTES // (1 + len(self._keys) + _BYTES_PER_CELL * len(names))
        """For one batch. Rows of a wide, sparse table take far more room here than in a file."""

    def messages(self, cells: Cells, rows: int, bad_rows: Sequence[int] = ()) -> bytes:
        """`Batch.messages`."""
        return self.items(cells, rows, bad_rows)[1].tobytes()

    def items(
        self, cells: Cells, rows: int, bad_rows: Sequence[int] = ()
    ) -> tuple[Integers, Bytes]:
        """An array of maps, and the offsets of its items."""
        bad = np.zeros(rows, np.bool_)
        bad[list(bad_rows)] = True
        offsets, out = _room(cells, rows, len(self._keys) + HEADER_BYTES)
        cells = cells._replace(data=as_bytes(cells.data.data))
        _pack_maps(cells, self._key_offsets, self._keys, bad, offsets, out)
        return offsets, out[: offsets[-1]]


def pack_values(cells: Cells) -> tuple[Integers, Bytes]:
    """The cells of one column, each packed by itself, and their offsets."""
    offsets, out = _room(cells, len(cells.kinds), 0)
    _pack_values(cells._replace(data=as_bytes(cells.data.data)), offsets, out)
    return offsets, out[: offsets[-1]]


def _room(cells: Cells, rows: int, per_row: int) -> tuple[Integers, Bytes]:
    size = HEADER_BYTES + rows * per_row + 9 * len(cells.kinds) + len(cells.data)
    return np.zeros(rows + 1, np.int64), np.empty(size, np.uint8)


@kernel
def _pack_maps(
    cells: Cells,
    key_offsets: Integers,
    keys: Bytes,
    bad: NDArray[np.bool_],
    offsets: Integers,
    out: Bytes,
) -> None:
    rows = len(bad)
    at = offsets[0] = put_head(out, 0, ARRAY, rows)
    for row in range(rows):
        if bad[row]:
            at = put_head(out, at, NIL, 0, 0)
        else:
            at += HEADER_BYTES
            count = 0
            for column in range(len(key_offsets) - 1):
                cell = column * rows + row
                if cells.kinds[cell] != NIL:
                    at = _put_bytes(out, at, keys[key_offsets[column] : key_offsets[column + 1]])
                    at = _put_cell(out, at, cells, cell)
                    count += 1
            put_head(out, offsets[row], MAP, count)
        offsets[row + 1] = at


@kernel
def _pack_values(cells: Cells, offsets: Integers, out: Bytes) -> None:
    for cell in range(len(cells.kinds)):
        offsets[cell + 1] = _put_cell(out, offsets[cell], cells, cell)


@inline
def _put_cell(out: Bytes, at: int, cells: Cells, cell: int) -> int:
    kind = cells.kinds[cell]
    if kind in (FLOAT, INTEGER, UNSIGNED):
        return put_head(out, at, kind, cells.numbers[cell], 8)
    if kind in (NIL, FALSE, TRUE):
        return put_head(out, at, kind, 0, 0)
    if kind != PACKED:
        at = put_head(out, at, kind, cells.numbers[cell])
    return _put_bytes(out, at, cells.data[cells.starts[cell] : cells.ends[cell]])


@inline
def _put_bytes(out: Bytes, at: int, source: Bytes) -> int:
    target = out[at:]  # Indexing from zero lets the compiler vectorise the copy.
    for byte in range(len(source)):
        target[byte] = source[byte]
    return at + len(source)
