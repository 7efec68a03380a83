"""Parquet, read a few thousand rows at a time."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pyarrow import types

from streamnb.consumers.files import packing
from streamnb.consumers.files.known import KnownFields
from streamnb.consumers.files.log_file import HEAD_BYTES, ItemsOrigin, LogFile, chunk_bytes
from streamnb.consumers.files.packing import ColumnCells, RowPacker, readonly_bytes
from streamnb.consumers.stream.batch import Batch
from streamnb.errors import StreamnbError
from streamnb.kernels.runtime.compiler import Bytes, Integers
from streamnb.support.packing import pack, split_messages

_BATCH_ROWS = 8192
_BATCH_CELLS = 2**15  # A limit in bytes is not enough: columns of few values are small in the file.
_FEWEST_ROWS = 512  # Each column of a batch has a fixed cost.


def read_parquet(log: LogFile, known: KnownFields) -> Iterator[Batch]:
    with ExitStack() as stack:
        file: IO[bytes] = log.file
        if log.plain is not log.file or not file.seekable():
            # A Parquet file's index is at its end.
            file = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(log.plain, file)
        try:
            yield from _read(log.name, file, known)
        except (pa.ArrowException, OSError) as error:
            reason = str(error).splitlines()[0]
            raise StreamnbError(f"{log.name} cannot be read as Parquet: {reason}") from None


def warm_up() -> None:
    """Load the kernels and whatever pyarrow loads late."""
    file = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_arrays([pa.nulls(1, pa.list_(pa.string()))], ["a"]), file)
    list(_read("", pa.BufferReader(file.getvalue()), KnownFields()))


def _read(name: str, file: Any, known: KnownFields) -> Iterator[Batch]:
    parquet = pq.ParquetFile(file, buffer_size=HEAD_BYTES, pre_buffer=False)
    # pandas stores a shuffled frame's old row numbers under such a name.
    columns = [c for c in parquet.schema_arrow.names if not c.startswith("__index_level_")]
    packer = RowPacker(known.match(name, columns))
    most_rows = max(_BATCH_CELLS // max(len(columns), 1), _FEWEST_ROWS)
    most_rows, first_row = min(most_rows, _BATCH_ROWS, packer.most_rows), 1
    for index in range(parquet.num_row_groups if columns else 0):
        group = parquet.metadata.row_group(index)
        size = 1 + group.total_byte_size
        rows = min(most_rows, 1 + chunk_bytes(size) * group.num_rows // size)
        for table in parquet.iter_batches(rows, [index], use_threads=False):
            cells = packing.join_columns([_cells(table.column(column)) for column in columns])
            messages = packer.messages(cells, len(table))
            yield Batch(messages, len(table), ItemsOrigin(name, first_row, messages))
            first_row += len(table)


def _cells(column: pa.Array) -> ColumnCells:
    if types.is_dictionary(column.type):
        column = column.dictionary_decode()
    cells = _values(column)
    if column.null_count:
        cells.kinds[_numpy(column.is_null(), np.uint8) == 1] = packing.NIL
    return cells


def _values(column: pa.Array) -> ColumnCells:
    kind = column.type
    cells = packing.blank_cells(len(column), readonly_bytes(b""))
    if types.is_boolean(kind):
        return cells._replace(kinds=packing.FALSE + _numpy(column, np.uint8))
    if types.is_integer(kind):
        unsigned = types.is_uint64(kind)
        cells.kinds[:] = packing.UNSIGNED if unsigned else packing.INTEGER
        cells.numbers[:] = _numpy(column, np.uint64 if unsigned else np.int64).view(np.int64)
        return cells
    if types.is_floating(kind) or types.is_decimal(kind):
        values = _numpy(column, np.float64)
        cells.kinds[~np.isnan(values)] = packing.FLOAT
        cells.numbers[:] = values.view(np.int64)
        return cells
    if types.is_struct(kind) and kind.num_fields:
        fields = packing.join_columns([_cells(field) for field in column.flatten()])
        return _spans(packing.PACKED, *RowPacker(kind.names).items(fields, len(column)))
    if types.is_list(kind) or types.is_large_list(kind):
        items = _numpy(column.offsets, np.int64)
        offsets, data = packing.pack_values(_cells(column.values[items[0] : items[-1]]))
        cells = _spans(packing.ARRAY, offsets[items - items[0]], data)
        return cells._replace(numbers=np.diff(items))
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        text = column.cast(pa.large_string())
        text.validate(full=True)
        _, starts, characters = text.buffers()
        offsets = np.frombuffer(starts, np.int64, len(text) + 1, 8 * text.offset)
        data = readonly_bytes(characters)[offsets[0] : offsets[-1]]
        return _spans(packing.STRING, offsets - offsets[0], data)
    # Maps, and bytes that are not text, are rare enough to go through Python.
    objects = column.to_pylist(maps_as_pydicts="lossy")
    objects = [v.decode(errors="replace") if isinstance(v, bytes) else v for v in objects]
    packed = split_messages(pack(msgspec.to_builtins(objects)))
    return _spans(packing.PACKED, *packing.pack_strings(list(map(bytes, packed))))


def _spans(kind: int, offsets: Integers, data: Bytes) -> ColumnCells:
    kinds = np.full(len(offsets) - 1, kind, np.uint8)
    return ColumnCells(kinds, np.diff(offsets), offsets[:-1].copy(), offsets[1:].copy(), data)


def _numpy(column: pa.Array, dtype: type[np.number]) -> NDArray[Any]:
    """Return the values, with anything for nulls. pyarrow's `to_numpy` would import pandas."""
    column = column.cast(pa.from_numpy_dtype(dtype))
    return np.frombuffer(column.buffers()[1], dtype, column.offset + len(column))[column.offset :]
