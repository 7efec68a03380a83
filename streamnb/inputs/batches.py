"""What the `*_many` methods take and give: lists, frames, series, arrays and sparse matrices."""

import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamnb.errors import LimitError
from streamnb.inputs.limits import field_limit
from streamnb.inputs.matrices import MatrixPieces
from streamnb.inputs.parser import MessageParser
from streamnb.kernels.parsing.cells import MAX_WHOLE
from streamnb.kernels.parsing.values import KNOWN, number_items
from streamnb.kernels.runtime.compiler import Floats
from streamnb.kernels.runtime.hashing import slots_for
from streamnb.kernels.runtime.workspace import as_bytes, padded
from streamnb.kernels.tables.layout import MAX_CLASSES
from streamnb.support.missing import is_missing
from streamnb.support.packing import pack

Piece = Callable[[MessageParser], range]
"""A piece has a parser take some rows, and returns them. It raises ValueError at a bad one."""

_PIECE_ROWS = 1024


def _library(table: Any) -> str:
    return type(table).__module__.partition(".")[0]


def to_list(column: Any) -> list[Any]:
    if _library(column) == "pandas":
        column = column.to_numpy(dtype=object)
    if getattr(column, "ndim", 1) != 1:
        raise ValueError(f"expected one value for each row: got the shape {column.shape}")
    for method in ("tolist", "to_list", "to_pylist"):
        if hasattr(column, method):
            return getattr(column, method)()  # type: ignore[no-any-return]
    return list(column)


def distinct_values(column: Any) -> tuple[list[Any], NDArray[np.int32]]:
    """Return a column's values in order of first appearance, and each row's place among them."""
    if type(column) is np.ndarray and column.ndim == 1 and column.dtype.kind in "biuU":
        raw = padded(as_bytes(np.ascontiguousarray(column)))
        numbers, firsts = np.empty(len(column), np.int32), np.empty(MAX_CLASSES + 1, KNOWN)
        slots = np.zeros(slots_for(len(firsts)), np.uint32)
        count = number_items(raw, column.itemsize, firsts, slots, numbers)
        if count < len(firsts):
            return column[firsts["number"][:count]].tolist(), numbers
    values = to_list(column)
    places = {value: place for place, value in enumerate(dict.fromkeys(values))}
    return list(places), np.fromiter(map(places.__getitem__, values), np.int32, len(values))


class InputRows:
    """The messages of a list, frame, series, array or sparse matrix."""

    def __init__(self, table: Any) -> None:
        if isinstance(table, str | bytes | Mapping):
            raise TypeError("the *_many methods take many messages; use *_one for a single one")
        self._source, self._library = table, _library(table)
        self._matrix: Any = None
        self._names: Sequence[Any] = ()
        if hasattr(table, "columns"):
            self._take_frame(table)
        elif hasattr(table, "tocsr"):
            self._matrix = table.tocsr()
        elif isinstance(table, np.ndarray) and table.ndim == 2 and table.dtype.kind in "biuf":
            self._matrix = np.asarray(table)
        else:
            rows = table.tolist() if isinstance(table, np.ndarray) else to_list(table)
            if set(map(type, rows)) - {str, dict}:
                rows = [_as_message(row) for row in rows]
            self._messages = rows
        self.size: int = len(self._messages) if self._matrix is None else self._matrix.shape[0]

    def _take_frame(self, native: Any) -> None:
        import narwhals

        frame = narwhals.from_native(native, eager_only=True)
        self._names = list(frame.columns)
        if self._names and hasattr(native, "sparse") and native.dtypes.iloc[0].fill_value == 0:
            self._matrix = native.sparse.to_coo().tocsr()
        elif self._names and all(
            kind.is_float() or kind.is_integer() for kind in frame.schema.values()
        ):
            self._matrix = frame.to_numpy()
        if self._matrix is None or self._matrix.dtype == object or _loses_digits(self._matrix):
            columns = [_cells(frame.get_column(name)) for name in self._names]
            rows = zip(*columns, strict=True) if columns else [()] * len(native)
            self._matrix = None
            self._messages = [dict(zip(self._names, row, strict=True)) for row in rows]

    def pieces(self, parser: MessageParser, classes: int | None = None) -> list[Piece]:
        """Cut the rows into pieces for parsers like `parser`.

        If a model with `classes` is to learn them, only the first piece can have a bad row.
        """
        to_learn = classes is not None
        if self._matrix is None:
            # A tokenizer of the user's may fail, and should not see any text twice.
            size = max(self.size, 1) if to_learn else _PIECE_ROWS
            firsts = range(0, self.size, size)
            return [partial(_read, partial(self._packed, size), first, classes) for first in firsts]
        matrix = MatrixPieces(self._matrix, self._names, parser, to_learn)
        firsts = range(0, self.size, matrix.rows_each)
        if matrix.is_plain() and (classes is None or matrix.most_fields <= field_limit(classes)):
            return [partial(matrix.take, first) for first in firsts]
        pieces: list[Piece] = [partial(_read, matrix.packed, first, classes) for first in firsts]
        for piece in pieces if to_learn and len(pieces) > 1 else ():
            piece(parser)
        return pieces

    def _packed(self, size: int, first: int) -> bytes:
        return pack(self._messages[first : first + size])

    def answer_labels(self, labels: NDArray[Any]) -> Any:
        """Return a label for each row, in the library that the rows came from."""
        if self._library == "pandas":
            return sys.modules["pandas"].Series(labels, index=self._source.index)
        if self._library == "polars":
            return sys.modules["polars"].Series(labels.tolist())
        return labels

    def answer_probabilities(self, table: Floats, classes: list[Hashable]) -> Any:
        """Return a table of rows by classes, in the library that the rows came from."""
        if self._library == "pandas":
            return sys.modules["pandas"].DataFrame(table, index=self._source.index, columns=classes)
        if self._library == "polars":
            columns = dict(zip(map(str, classes), table.T, strict=True))
            return sys.modules["polars"].DataFrame(columns)
        return table


def _read(
    packed: Callable[[int], bytes], first: int, classes: int | None, parser: MessageParser
) -> range:
    problems = parser.read(packed(first))
    too_wide = {} if classes is None else parser.too_wide(classes)
    if problems or too_wide:
        row = min(problems | too_wide)
        error = ValueError if row in problems else LimitError
        raise error(f"row {first + row}: {(too_wide | problems)[row]}")
    return range(first, first + parser.size)


def _cells(column: Any) -> list[Any]:
    """Return a column's values, with None for missing text: pandas' NaN would be a bad count."""
    values: list[Any] = column.to_list()
    if column.dtype.is_numeric():
        return values
    return [None if null else v for v, null in zip(values, column.is_null().to_list(), strict=True)]


def _loses_digits(matrix: Any) -> bool:
    """Return whether a matrix may hold integers, such as long codes, that floats would round."""
    return bool(matrix.size and (matrix.max() > MAX_WHOLE or matrix.min() < -MAX_WHOLE))


def _as_message(row: Any) -> Any:
    if isinstance(row, list | tuple | np.ndarray):
        return dict(enumerate(row))
    return {} if is_missing(row) else row
