"""What the `*_many` methods take and give: lists, frames, series, arrays and sparse matrices."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels.matrices import pack_matrix
from streamnb.messages import pack, plain_name

_CHUNK_CELLS = 2**15
"""Matrices are read a piece at a time, so that the work stays in the processor's cache."""
_NONE = np.zeros(0, np.int64)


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


class Rows:
    """Messages from any of those containers. `zero_is_absent` holds for counts."""

    def __init__(self, table: Any, zero_is_absent: bool) -> None:
        if isinstance(table, str | bytes | Mapping):
            raise TypeError("the *_many methods take many messages; use *_one for a single one")
        self._source, self._zero_is_absent = table, zero_is_absent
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

    @property
    def is_chunked(self) -> bool:
        return self._matrix is not None and self._step < self.size

    @property
    def _stays_sparse(self) -> bool:
        return hasattr(self._matrix, "indptr") and self._zero_is_absent

    @property
    def _step(self) -> int:
        cells: int = self._matrix.nnz if self._stays_sparse else self.size * self._matrix.shape[1]
        return max(_CHUNK_CELLS * self.size // max(cells, self.size, 1), 1)

    def chunks(self) -> Iterator[tuple[int, bytes]]:
        """Packed pieces, each with the number of its first row."""
        if self._matrix is None:
            yield 0, pack(self._messages)
            return
        matrix = self._matrix
        keys = [pack([plain_name(name)])[1:] for name in self._names]
        key_ends, joined = np.cumsum([0, *map(len, keys)]), b"".join(keys)
        widest = max(map(len, keys), default=5)
        step = self._step
        for first in range(0, self.size, step):
            if self._stays_sparse:
                bounds = matrix.indptr[first : first + step + 1].astype(np.int64)
                span = slice(bounds[0], bounds[-1])
                ends, columns = bounds - bounds[0], matrix.indices[span].astype(np.int64)
                values = matrix.data[span].astype(np.float64)
            else:
                piece = matrix[first : first + step]
                piece = piece.toarray() if hasattr(piece, "toarray") else piece
                ends, columns = np.arange(len(piece) + 1) * piece.shape[1], _NONE
                values = np.array(piece, np.float64, order="C").ravel()
            out = np.empty(5 * len(ends) + (widest + 9) * len(values) + 8, np.uint8)
            yield first, out[: pack_matrix(ends, columns, values, joined, key_ends, out)].tobytes()

    def answer_labels(self, labels: NDArray[Any]) -> Any:
        library = _library(self._source)
        if library == "pandas":
            import pandas

            return pandas.Series(labels, index=self._source.index)
        if library == "polars":
            import polars

            return polars.Series(labels.tolist())
        return labels

    def answer_probabilities(self, table: NDArray[np.float64], classes: list[Hashable]) -> Any:
        library = _library(self._source)
        if library == "pandas":
            import pandas

            return pandas.DataFrame(table, index=self._source.index, columns=classes)
        if library == "polars":
            import polars

            return polars.DataFrame(dict(zip(map(str, classes), table.T, strict=True)))
        return table


def _cells(column: Any) -> list[Any]:
    """pandas writes missing text as NaN, which would otherwise be read as a bad count."""
    values: list[Any] = column.to_list()
    if column.dtype.is_numeric():
        return values
    return [None if null else v for v, null in zip(values, column.is_null().to_list(), strict=True)]


def _loses_digits(matrix: Any) -> bool:
    """Whether it may hold integers, such as long codes, that a float cannot tell apart."""
    return bool(matrix.size and (matrix.max() > 2**53 or matrix.min() < -(2**53)))


def _as_message(row: Any) -> Any:
    if isinstance(row, list | tuple | np.ndarray):
        return dict(enumerate(row))
    is_missing = (
        row is None or type(row).__name__ == "NAType" or (isinstance(row, float) and row != row)
    )
    return {} if is_missing else row
