"""How many rows of a batch can be learned at once, within memory and within a model's limits."""

import numpy as np
from numpy.typing import NDArray

from streamnb.engine.memos import most_memo_bytes
from streamnb.engine.statistics import Statistics
from streamnb.inputs.limits import class_limit, field_limit
from streamnb.inputs.parser import MessageParser
from streamnb.kernels.tables.layout import MAX_FIELDS

BATCH_MEMORY = 32 * 2**20
"""Bytes of memos that a batch may make, and of waiting messages that it may recall.

Each is copied a few times on its way to the store and the changelog.
"""

PARSER_MEMORY = 48 * 2**20
"""Bytes of flattened values, or of their names, past which a batch may not make them grow."""


def memo_bytes(
    parser: MessageParser, statistics: Statistics, keeps_memos: int
) -> NDArray[np.int64]:
    """Return an upper bound on the memory that each row's prediction leaves for its label."""
    spans = parser.arrays.rows[: parser.size]
    return most_memo_bytes(statistics, spans["last"] - spans["first"], keeps_memos)


class Admission:
    """Holds one batch to the limit on fields × classes, wherever the stream was cut into batches.

    Classes are added before a batch is learned, and fields as it is. So where the order of the
    two could matter, a row that brings a class begins a batch. If the batch `recalls` waiting
    messages, any number of fields could come with them.
    """

    def __init__(
        self,
        parser: MessageParser,
        statistics: Statistics,
        problems: dict[int, str],
        *,
        recalls: bool,
    ) -> None:
        self._parser, self._statistics, self._problems = parser, statistics, problems
        self._unreadable = set(problems)
        self._most_fields = MAX_FIELDS if recalls else None
        self.size = parser.size
        """How many of the batch's rows can be learned together."""
        self._reject(parser.too_wide(len(statistics.labels)))

    def _reject(self, reasons: dict[int, str]) -> None:
        self._problems |= {row: why for row, why in reasons.items() if row not in self._unreadable}

    def admits_class(self, row: int) -> bool:
        """Return whether the new label in `row` may be offered to the model now."""
        fields, classes = self._statistics.named_fields, len(self._statistics.labels) + 1
        if self._most_fields is None:
            self._most_fields = min(fields + self._parser.distinct_fields(), MAX_FIELDS)
        if self._most_fields <= field_limit(classes) or classes > class_limit(fields):
            return True
        if row:
            self.size = row
            return False
        too_wide = self._parser.too_wide(classes)
        if 0 in too_wide:  # Its class is not added, so the other rows are not held to that.
            self.size, too_wide = 1, {0: too_wide[0]}
        self._reject(too_wide)
        return 0 not in too_wide
