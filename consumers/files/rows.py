"""Where the rows of a CSV or TSV file begin and end.

pyarrow parses the cells, but it tells no line numbers, and one stray quote makes it swallow the
rows that follow. Here a quote opens a cell only if its partner closes one; otherwise it is text.
"""

import functools
import re
from typing import NamedTuple

import numpy as np

from streamnb.consumers.files.packing import readonly_bytes
from streamnb.consumers.formats.decode import MAX_MESSAGE_BYTES
from streamnb.kernels.runtime.compiler import Bytes, Integers, inline, kernel

QUOTE, SPACE, TAB, CR, LF = b'" \t\r\n'


class RowSpans(NamedTuple):
    """Where the rows are in a block of text, and how much of the block they use."""

    starts: Integers
    ends: Integers
    lines: Integers  # The lines of the block before each row.
    bytes_used: int
    lines_used: int
    standard: bool  # Whether any CSV parser would read the quotes in the same way.


def find_rows(block: bytes, separator: str, *, final: bool, header: bytes = b"") -> RowSpans:
    """Find the rows in whole lines of text, without empty ones and repeats of the header.

    Unless the block is `final`, a row whose quote is still open is left unused.
    """
    data = readonly_bytes(block)
    marks = np.flatnonzero((data == QUOTE) | (data == LF) | (data == CR))
    spans = np.empty((3, len(marks)), np.int64)
    count, *progress = _find_rows(data, marks, ord(separator), readonly_bytes(header), final, spans)
    return RowSpans(*spans[:, :count], *progress)


def split_row(row: bytes, separator: str) -> list[bytes]:
    """Return the cells of one row, reading quotes as `find_rows` does."""
    if b'"' not in row:
        return row.split(separator.encode())
    cells = _cell_pattern(separator).findall(row + separator.encode())
    return [plain or quoted.replace(b'""', b'"') for quoted, plain in cells]


@functools.cache
def _cell_pattern(separator: str) -> re.Pattern[bytes]:
    end = re.escape(separator)
    return re.compile(f' *+"((?:[^"]++|"")*+)" *+{end}|([^{end}]*+){end}'.encode())


@kernel
def _find_rows(
    data: Bytes, marks: Integers, separator: int, header: Bytes, final: bool, spans: Integers
) -> tuple[int, int, int, bool]:
    """Fill `spans`. `marks` are where quotes and line breaks are, so other bytes cost nothing."""
    count = start = start_line = line = mark = 0
    standard = True
    while mark < len(marks):
        at = marks[mark]
        if _ends_line(data, at):
            end = at - 1 if at > start and data[at - 1] == CR else at
            if not _is_filler(data[start:end], separator, header):
                spans[0, count], spans[1, count], spans[2, count] = start, end, start_line
                count += 1
            line += 1
            start, start_line = at + 1, line
        elif data[at] == QUOTE and _begins_cell(data[start:at], separator):
            closing, breaks = _closing_quote(data, marks, mark)
            end = marks[closing] if closing < len(marks) else len(data)
            within_limit = end - at <= MAX_MESSAGE_BYTES
            if end == len(data) and within_limit and not final:
                break
            if (
                within_limit
                and _ends_cell(data[end + 1 :], separator)
                and not (breaks and separator == TAB and _are_rows(data[start:], breaks + 1))
            ):
                standard &= at == start or data[at - 1] != SPACE
                mark = closing
                line += breaks
            else:
                standard = False
        mark += 1
    return count, start, start_line, standard


@inline
def _ends_line(data: Bytes, at: int) -> bool:
    return bool(data[at] == LF or (data[at] == CR and (at + 1 == len(data) or data[at + 1] != LF)))


@inline
def _closing_quote(data: Bytes, marks: Integers, opening: int) -> tuple[int, int]:
    """Return the next mark that is an undoubled quote, and the line breaks on the way there."""
    mark, breaks = opening + 1, 0
    while mark < len(marks):
        at = marks[mark]
        if data[at] == QUOTE:
            if data[at + 1] != QUOTE:
                break
            mark += 1
        breaks += _ends_line(data, at)
        mark += 1
    return mark, breaks


@inline
def _begins_cell(before: Bytes, separator: int) -> bool:
    for at in range(len(before) - 1, -1, -1):
        if before[at] != SPACE:
            return bool(before[at] == separator)
    return True


@inline
def _ends_cell(after: Bytes, separator: int) -> bool:
    for byte in after:
        if byte != SPACE:
            return bool(byte == separator or byte in (CR, LF))
    return False


@inline
def _are_rows(data: Bytes, lines: int) -> bool:
    """Return whether each line has as many tabs as the first. Many TSV files never quote."""
    line = tabs = expected = 0
    for at in range(len(data)):
        tabs += data[at] == TAB
        if _ends_line(data, at):
            if line == 0:
                expected = tabs
            line += 1
            if tabs != expected or line == lines:
                break
            tabs = 0
    return 0 < tabs == expected


@inline
def _is_filler(row: Bytes, separator: int, header: Bytes) -> bool:
    same = 0
    while len(row) == len(header) > same and row[same] == header[same]:
        same += 1
    for byte in row[same if same == len(row) else 0 :]:
        if byte != separator and byte not in (SPACE, TAB):
            return False
    return True
