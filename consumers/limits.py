"""How many rows of a batch can be learned at once, within memory and within a model's limits."""

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels.steps import MEMO_HEADS
from streamnb.kernels.tables import MAX_FIELDS
from streamnb.reader import Reader
from streamnb.statistics import Statistics, class_limit, field_limit

BATCH_MEMORY = 32 * 2**20
"""Bytes of memos that a batch may make, and of waiting messages that it may recall.

Each is copied a few times on its way to the store and the changelog.
"""

_MEMO_ROWS_PER_FIELD = 5
"""The most that AdaptiveNB keeps: a short string is scored both as a category and as text."""
_FLOAT_BYTES = 8


def memo_bytes(reader: Reader, statistics: Statistics, keeps_memos: int) -> NDArray[np.int64]:
    """Return an upper bound on the memory that each row's prediction leaves for its label."""
    spans = reader.arrays.rows[: reader.size]
    rows = np.full(reader.size, 2)
    if statistics.state["blends"] and keeps_memos != MEMO_HEADS:
        rows = _MEMO_ROWS_PER_FIELD * (1 + spans["last"] - spans["first"]).astype(np.int64)
    return np.asarray(rows * (_FLOAT_BYTES * (len(statistics.labels) + 2)))


class Admission:
    """Holds one batch to the limit on fields × classes, wherever the stream was cut into batches.

    Classes are added before a batch is learned, and fields as it is. So near the limit, where
    the order of the two matters, a row that brings a class is learned by itself.
    """

    def __init__(self, reader: Reader, statistics: Statistics, problems: dict[int, str]) -> None:
        self._reader, self._statistics, self._problems = reader, statistics, problems
        self._most_fields: int | None = None
        self.size = reader.size
        """How many of the batch's rows can be learned together."""
        self._reject_wide_rows(len(statistics.labels))

    def _reject_wide_rows(self, classes: int) -> None:
        for row, reason in self._reader.too_wide(classes).items():
            if row < self.size:
                self._problems.setdefault(row, reason)

    def admits_class(self, row: int) -> bool:
        """Return whether the new label in `row` may be offered to the model now."""
        fields, classes = self._statistics.named_fields, len(self._statistics.labels) + 1
        if self._most_fields is None:
            self._most_fields = min(fields + self._reader.distinct_fields(), MAX_FIELDS)
        if row >= self.size:
            return False
        if self._most_fields <= field_limit(classes) or classes > class_limit(fields):
            return True
        self.size = max(row, 1)
        if row == 0:
            self._reject_wide_rows(classes)
        return row == 0 and row not in self._problems
