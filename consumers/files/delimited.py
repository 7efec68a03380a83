"""CSV and TSV, parsed a block at a time."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from streamnb.consumers.files.cells import convert_cells
from streamnb.consumers.files.dialect import Dialect, find_dialect
from streamnb.consumers.files.known import KnownFields
from streamnb.consumers.files.log_file import unreadable, whole_lines
from streamnb.consumers.files.options import FileOptions
from streamnb.consumers.files.packing import RowPacker, pack_strings, readonly_bytes
from streamnb.consumers.files.rows import find_rows, split_row
from streamnb.consumers.formats.decode import MAX_MESSAGE_BYTES
from streamnb.consumers.stream.batch import Batch
from streamnb.kernels.runtime.compiler import Bytes, Integers


@dataclass
class TableOrigin:
    """The origin of a table's rows, which may each run over several lines."""

    file: str
    block: bytes
    starts: Integers
    ends: Integers
    lines: Integers

    def position(self, row: int) -> dict[str, Any]:
        return {"file": self.file, "line": int(self.lines[row])}

    def raw(self, row: int) -> bytes:
        return self.block[self.starts[row] : self.ends[row]]


def read_delimited(
    name: str, head: bytes, chunks: Iterator[bytes], options: FileOptions, known: KnownFields
) -> Iterator[Batch]:
    dialect = find_dialect(name, head, options, known)
    decoder = _BlockDecoder(dialect)
    pending, line = b"", 1
    for block in chain(whole_lines(chunks), [b""]):
        final, block = not block, pending + block
        rows = find_rows(block, dialect.separator, final=final, header=dialect.header)
        first = rows.lines.searchsorted(dialect.first_line - line)
        for start in range(first, len(rows.lines), decoder.packer.most_rows):
            some = slice(start, start + decoder.packer.most_rows)
            spans = rows.starts[some], rows.ends[some], rows.lines[some] + line
            yield decoder.decode(TableOrigin(name, block, *spans), rows.standard)
        pending, line = block[rows.bytes_used :], line + rows.lines_used


def warm_up() -> None:
    """Load the kernels and whatever pyarrow loads late."""
    sample = b'a,b\n"a",1.5\n'
    list(read_delimited("", sample, iter([sample]), FileOptions(), KnownFields()))


class _BlockDecoder:
    """Makes a batch of some rows of a table: with pyarrow, or row by row if any is odd."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self.packer = RowPacker([column.name for column in dialect.columns])
        names = [str(index) for index in range(len(dialect.columns))]
        self._options = (
            csv.ReadOptions(column_names=names, use_threads=False, block_size=MAX_MESSAGE_BYTES),
            csv.ParseOptions(delimiter=dialect.separator, newlines_in_values=True),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )

    def decode(self, rows: TableOrigin, standard: bool) -> Batch:
        problems: dict[int, str] = {}
        text = (standard and self._parse_whole(rows)) or self._parse_each(rows, problems)
        cells, bad_numbers = convert_cells(self._dialect.columns, *text)
        problems |= bad_numbers
        size = len(rows.starts)
        return Batch(self.packer.messages(cells, size, list(problems)), size, rows, problems)

    def _parse_whole(self, rows: TableOrigin) -> tuple[Integers, Bytes] | None:
        """Return the cells of all rows in one call, or None if any row is out of the ordinary."""
        block = pa.py_buffer(rows.block)[rows.starts[0] : rows.ends[-1] + 1]
        if len(block) < MAX_MESSAGE_BYTES:
            with suppress(pa.ArrowInvalid):
                table = csv.read_csv(pa.BufferReader(block), *self._options)
                if table.num_rows == len(rows.starts):
                    text = pa.concat_arrays([part for c in table.columns for part in c.chunks])
                    _, offsets, data = text.buffers()
                    return np.frombuffer(offsets, np.int64, len(text) + 1), readonly_bytes(data)
        return None

    def _parse_each(self, rows: TableOrigin, problems: dict[int, str]) -> tuple[Integers, Bytes]:
        width, named = len(self._dialect.columns), self._dialect.named
        table = []
        for row in range(len(rows.starts)):
            raw, cells = rows.raw(row), []
            if not (problem := unreadable(raw)):
                cells = split_row(raw, self._dialect.separator)
                if len(cells) < named or any(map(bytes.strip, cells[width:])):
                    problem = f"the table has {named} columns, but this row has {len(cells)}"
            if problem:
                problems[row], cells = problem, []
            table.append((cells + [b""] * width)[:width])
        return pack_strings(list(chain.from_iterable(zip(*table, strict=True))))
