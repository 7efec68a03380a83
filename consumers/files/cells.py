"""The text of a table's cells as numbers, booleans and strings."""

import math

import numpy as np
import pyarrow as pa

from streamnb.consumers.files import packing
from streamnb.consumers.files.dialect import IGNORED, NUMBERS, VERBATIM, Column
from streamnb.consumers.files.numbers import read_number
from streamnb.consumers.files.packing import FALSE, FLOAT, STRING, TRUE, ColumnCells
from streamnb.kernels.runtime.compiler import Bytes, Integers, inline, kernel

ZERO, NINE, PLUS, MINUS, POINT, SPACE, TAB, LOWER_E = b"09+-. \te"
_TRUE, _FALSE = tuple(b"true"), tuple(b"false")
_LOWER_CASE = 0x20
_INTEGER_DIGITS = 18
_SPELLED = 1  # A kind for cells of a column of numbers that are not plain numbers.


def convert_cells(
    columns: list[Column], offsets: Integers, data: Bytes
) -> tuple[ColumnCells, dict[int, str]]:
    """Give text, column by column, its types and values. Return the cells and the bad rows."""
    modes = np.array([column.mode for column in columns], np.uint8)
    marks = np.array([ord(column.mark or ".") for column in columns], np.uint8)
    cells = packing.blank_cells(len(offsets) - 1, data)
    float_offsets, float_text = np.zeros_like(offsets), np.empty_like(data)
    if count := _read_cells(offsets, modes, marks, cells, float_offsets, float_text):
        # Rounding decimals correctly is a job for a library.
        buffers = [None, pa.py_buffer(float_offsets), pa.py_buffer(float_text)]
        floats = pa.Array.from_buffers(pa.large_string(), count, buffers).cast(pa.float64())
        cells.numbers[cells.kinds == FLOAT] = np.frombuffer(floats.buffers()[1], np.int64, count)
    return cells, _read_spelled(columns, cells)


def _read_spelled(columns: list[Column], cells: ColumnCells) -> dict[int, str]:
    """Read the cells that the kernel left, each spelling once. Return the bad rows."""
    spelled = np.flatnonzero(cells.kinds == _SPELLED)
    if not len(spelled):
        return {}
    indices, rows = np.divmod(spelled, len(cells.kinds) // len(columns))
    data = cells.data.tobytes()
    spans = map(slice, cells.starts[spelled].tolist(), cells.ends[spelled].tolist())
    keys = list(zip(indices.tolist(), map(data.__getitem__, spans), strict=True))
    kinds, values, errors = dict.fromkeys(keys, STRING), dict.fromkeys(keys, 0.0), {}
    for key in kinds:
        column = columns[key[0]]
        try:
            if (value := read_number(key[1].decode(), column.mark)) is not None:
                kinds[key], values[key] = packing.NIL if math.isnan(value) else FLOAT, value
        except ValueError as error:
            errors[key] = f"{column.name}: {error}"
    cells.kinds[spelled] = list(map(kinds.__getitem__, keys))
    is_float = cells.kinds[spelled] == FLOAT
    floats = np.array(list(map(values.__getitem__, keys)))
    cells.numbers[spelled[is_float]] = floats[is_float].view(np.int64)
    if not errors:
        return {}
    return {int(row): errors[key] for row, key in zip(rows, keys, strict=True) if key in errors}


@kernel
def _read_cells(
    offsets: Integers,
    modes: Bytes,
    marks: Bytes,
    cells: ColumnCells,
    float_offsets: Integers,
    float_text: Bytes,
) -> int:
    """Fill in `cells`, except for floats: copy out their text, and return how many there are."""
    data, floats = cells.data, 0
    rows = len(cells.kinds) // len(modes)
    for column, mode in enumerate(modes):
        for cell in range(column * rows, (column + 1) * rows):
            start, end = offsets[cell], offsets[cell + 1]
            while start < end and data[start] in (SPACE, TAB):
                start += 1
            while start < end and data[end - 1] in (SPACE, TAB):
                end -= 1
            if start == end or mode == IGNORED:
                continue
            text = data[start:end]
            kind, number = STRING, len(text)
            if mode != VERBATIM:
                kind, number = _read_plain(text, marks[column])
            if kind == FLOAT:
                copy = float_text[float_offsets[floats] :]
                for at, byte in enumerate(text):
                    copy[at] = POINT if byte == marks[column] else byte
                float_offsets[floats + 1] = float_offsets[floats] + len(text)
                floats += 1
            cells.kinds[cell] = _SPELLED if kind == STRING and mode == NUMBERS else kind
            cells.numbers[cell], cells.starts[cell], cells.ends[cell] = number, start, end
    return floats


@inline
def _read_plain(text: Bytes, mark: int) -> tuple[int, int]:
    """Return the kind of a cell, with its value if an integer and otherwise its length."""
    signed = int(text[0] in (PLUS, MINUS))
    at, value = _read_digits(text, signed)
    digits = at - signed
    if at == len(text) and 0 < digits <= _INTEGER_DIGITS:
        return packing.INTEGER, -value if text[0] == MINUS else value
    if at < len(text) and text[at] == mark:
        at = _read_digits(text, at + 1)[0]
        digits = at - signed - 1
    if digits and at + 1 < len(text) and text[at] | _LOWER_CASE == LOWER_E:
        exponent = at + 1 + int(text[at + 1] in (PLUS, MINUS))
        # With a longer exponent, a hexadecimal id such as 12e4567 would be infinity.
        if 0 < len(text) - exponent <= 2:
            at = _read_digits(text, exponent)[0]
    if at == len(text) and 0 < digits < 200:
        return FLOAT, len(text)
    return TRUE if _spells(text, _TRUE) else FALSE if _spells(text, _FALSE) else STRING, len(text)


@inline
def _read_digits(text: Bytes, at: int) -> tuple[int, int]:
    value = 0
    while at < len(text) and ZERO <= text[at] <= NINE:
        value = 10 * value + text[at] - ZERO
        at += 1
    return at, value


@inline
def _spells(text: Bytes, word: tuple[int, ...]) -> bool:
    at = 0
    while len(text) == len(word) > at and text[at] | _LOWER_CASE == word[at]:
        at += 1
    return at == len(word)
