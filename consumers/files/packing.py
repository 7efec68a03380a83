"""Columns of cells as MessagePack rows, with no Python object per cell."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamnb.kernels.parsing import msgpack
from streamnb.kernels.parsing.msgpack import HEADER_BYTES, put_head
from streamnb.kernels.runtime.compiler import Bytes, Integers, inline, kernel
from streamnb.kernels.runtime.machine import copy_bytes

# A cell's kind is the byte that opens it in MessagePack.
NIL, FALSE, TRUE, UNSIGNED, INTEGER = 0xC0, 0xC2, 0xC3, 0xCF, 0xD3
FLOAT, STRING, ARRAY, MAP = msgpack.FLOAT64, msgpack.STRING32, msgpack.ARRAY32, msgpack.MAP32
PACKED = 0

_BATCH_BYTES = 2**23
_BYTES_PER_CELL = 34


class ColumnCells(NamedTuple):
    """The cells of a table, one column after another."""

    kinds: Bytes
    numbers: Integers  # The bits of a number, or the length of a string or an array.
    starts: Integers
    ends: Integers
    data: Bytes  # From start to end is a string, an array's packed items, or a whole PACKED value.


def blank_cells(count: int, data: Bytes) -> ColumnCells:
    return ColumnCells(np.full(count, NIL, np.uint8), *np.zeros((3, count), np.int64), data)  # type: ignore[call-arg]


def join_columns(columns: Sequence[ColumnCells]) -> ColumnCells:
    shifts = np.cumsum([0] + [len(column.data) for column in columns])[:-1]
    shift = np.repeat(shifts, len(columns[0].kinds))
    kinds, numbers, starts, ends, data = map(np.concatenate, zip(*columns, strict=True))
    return ColumnCells(kinds, numbers, starts + shift, ends + shift, data)


def pack_strings(strings: Sequence[bytes]) -> tuple[Integers, Bytes]:
    """Return the offsets and data of strings, as Arrow stores them."""
    offsets = np.zeros(len(strings) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, strings), np.int64, len(strings)), out=offsets[1:])
    return offsets, readonly_bytes(b"".join(strings))


def readonly_bytes(buffer: Any) -> Bytes:
    """Return a read-only view, so that kernels are not compiled again for writable arrays."""
    view = np.frombuffer(buffer or b"", np.uint8)
    view.flags.writeable = False
    return view


class RowPacker:
    """Packs each row as a map from `names` to its cells, leaving out those that are nil."""

    def __init__(self, names: Sequence[str]) -> None:
        self._key_offsets, self._keys = pack_strings([msgspec.msgpack.encode(n) for n in names])
        # A wide, sparse table grows a lot when unpacked, so its batches must be short.
        self.most_rows = 1 + _BATCH_BYTES // (1 + len(self._keys) + _BYTES_PER_CELL * len(names))

    def messages(self, cells: ColumnCells, rows: int, bad_rows: Sequence[int] = ()) -> bytes:
        """Return the rows as `Batch.messages`, with nil for each bad one."""
        return bytes(self.items(cells, rows, bad_rows)[1])

    def items(
        self, cells: ColumnCells, rows: int, bad_rows: Sequence[int] = ()
    ) -> tuple[Integers, Bytes]:
        """Return the offsets of the rows' maps, and the array that holds them."""
        bad = np.zeros(rows, np.bool_)
        bad[list(bad_rows)] = True
        offsets, out = _allocate(cells, rows, len(self._keys) + HEADER_BYTES)
        cells = cells._replace(data=readonly_bytes(cells.data.data))
        _pack_maps(cells, self._key_offsets, self._keys, bad, offsets, out)
        return offsets, out[: offsets[-1]]


def pack_values(cells: ColumnCells) -> tuple[Integers, Bytes]:
    """Pack each cell of one column by itself. Return their offsets and their bytes."""
    offsets, out = _allocate(cells, len(cells.kinds), 0)
    _pack_values(cells._replace(data=readonly_bytes(cells.data.data)), offsets, out)
    return offsets, out[: offsets[-1]]


def _allocate(cells: ColumnCells, rows: int, per_row: int) -> tuple[Integers, Bytes]:
    size = HEADER_BYTES + rows * per_row + 9 * len(cells.kinds) + len(cells.data)
    return np.zeros(rows + 1, np.int64), np.empty(size, np.uint8)


@kernel
def _pack_maps(
    cells: ColumnCells,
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
                    size = key_offsets[column + 1] - key_offsets[column]
                    copy_bytes(out, at, keys, key_offsets[column], size)
                    at = _put_cell(out, at + size, cells, cell)
                    count += 1
            put_head(out, offsets[row], MAP, count)
        offsets[row + 1] = at


@kernel
def _pack_values(cells: ColumnCells, offsets: Integers, out: Bytes) -> None:
    for cell in range(len(cells.kinds)):
        offsets[cell + 1] = _put_cell(out, offsets[cell], cells, cell)


@inline
def _put_cell(out: Bytes, at: int, cells: ColumnCells, cell: int) -> int:
    kind = cells.kinds[cell]
    if kind in (FLOAT, INTEGER, UNSIGNED):
        return put_head(out, at, kind, cells.numbers[cell], 8)
    if kind in (NIL, FALSE, TRUE):
        return put_head(out, at, kind, 0, 0)
    if kind != PACKED:
        at = put_head(out, at, kind, cells.numbers[cell])
    size: int = cells.ends[cell] - cells.starts[cell]
    copy_bytes(out, at, cells.data, cells.starts[cell], size)
    return at + size
