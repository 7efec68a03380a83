"""A numpy array or a scipy sparse matrix, a piece at a time, in the form that kernels take."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamnb.inputs.parser import MessageParser
from streamnb.kernels.parsing import cells
from streamnb.kernels.parsing.matrices import MAX_REPEATS, Matrix, extract_matrix, pack_matrix
from streamnb.kernels.parsing.tokenizer import MAX_WORD_BYTES
from streamnb.kernels.runtime.box import Box
from streamnb.kernels.runtime.hashing import PADDING, hash_of
from streamnb.kernels.runtime.workspace import padded
from streamnb.support.packing import plain_name

MAX_COLUMNS = 2**32

_PIECE_VALUES = 2**16
_RANGES = {
    cells.COUNT: (0, cells.MAX_COUNT),
    cells.NUMBER: (-cells.MAX_NUMBER, cells.MAX_NUMBER),
    cells.CATEGORY: (-cells.MAX_WHOLE, cells.MAX_WHOLE),
}


class MatrixPieces:
    """Cuts a matrix into pieces of rows. Columns without `names` are named by their numbers."""

    def __init__(
        self, matrix: Any, names: Sequence[Any], parser: MessageParser, to_learn: bool
    ) -> None:
        if matrix.shape[1] > MAX_COLUMNS:
            raise ValueError(f"a matrix has at most {MAX_COLUMNS:,} columns")
        self._matrix, self._parser, self._kind = matrix, parser, parser.routing.number_kind
        self._most_repeats = 1 if to_learn else MAX_REPEATS
        self._is_sparse = hasattr(matrix, "indptr") and self._kind == cells.COUNT
        self._names = [plain_name(name).encode(errors="replace") for name in names]
        self._longest = max(map(len, self._names), default=len(str(MAX_COLUMNS)))
        self._columns = (
            padded(np.frombuffer(b"".join(self._names), np.uint8)),
            np.cumsum([0, *map(len, self._names)]),
            np.array([hash_of(name) for name in self._names], np.int64),
        )
        rows = matrix.shape[0]
        values = matrix.nnz if self._is_sparse else rows * matrix.shape[1]
        self.rows_each: int = max(_PIECE_VALUES * rows // max(values, rows, 1), 1)
        self.most_fields: int = 1 if self._kind == cells.COUNT else matrix.shape[1]
        if hasattr(matrix, "indptr"):
            self.most_fields = min(self.most_fields, np.diff(matrix.indptr).max(initial=0))

    def is_plain(self) -> bool:
        """Return whether every value is good and of one kind, so none need be read as a cell."""
        if self._parser.only or self._longest > MAX_WORD_BYTES or self._has_declared_column():
            return False
        values = self._matrix.data if hasattr(self._matrix, "indptr") else self._matrix
        low, high = _RANGES[self._kind]
        # NaN is a bad count, but any other value that is NaN is only missing.
        least, most = (np.minimum, np.maximum) if self._kind == cells.COUNT else (np.fmin, np.fmax)
        return bool(
            float(least.reduce(values, None, initial=0)) >= low
            and float(most.reduce(values, None, initial=0)) <= high
            and not (
                self._kind == cells.CATEGORY and values.dtype.kind == "f" and (values % 1 > 0).any()
            )
        )

    def _has_declared_column(self) -> bool:
        declared = self._parser.declared
        if self._names:
            return any(name.encode() in self._names for name in declared)
        return any(name.isdigit() for name in declared)

    def _piece(self, first: int) -> Matrix:
        if self._is_sparse:
            ends = self._matrix.indptr[first : first + self.rows_each + 1].astype(np.int64)
            span = slice(ends[0], ends[-1])
            ends, columns = ends - ends[0], self._matrix.indices[span]
            values = self._matrix.data[span]
        else:
            values = self._matrix[first : first + self.rows_each]
            values = values.toarray() if hasattr(values, "toarray") else values
            ends, columns = np.arange(len(values) + 1) * values.shape[1], ()
        # Kernels know arrays by their types, of which being writable is part.
        columns = np.require(columns, np.uint32, ("C", "A", "W"))
        values = np.require(values, float, ("C", "A", "W"))
        return Matrix(ends, columns, values.reshape(-1), *self._columns)

    def take(self, first: int, parser: MessageParser) -> range:
        """Give a parser's extractor a piece of a plain matrix. Return its rows."""
        piece = self._piece(first)
        size = len(piece.row_ends) - 1
        parser.features.take(size, extract_matrix, Box(piece), self._kind, self._most_repeats)
        return range(first, first + size)

    def packed(self, first: int) -> bytes:
        """Return the piece that starts at row `first` as an array of messages."""
        piece = self._piece(first)
        size = 5 * len(piece.row_ends) + (self._longest + 14) * len(piece.values)
        out = np.empty(size + len(PADDING), np.uint8)
        return out[: pack_matrix(Box(piece), out)].tobytes()  # type: ignore[arg-type]
