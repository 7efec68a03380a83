"""The second stage of the pipeline: how much of a parsed batch is taken, and by which steps."""

from streamnb.consumers.labels.plan import Cut, ParsedBatch, Plan, Planner
from streamnb.engine.job import Job, most_memo_bytes
from streamnb.engine.statistics import Statistics
from streamnb.errors import StreamnbError
from streamnb.inputs.limits import class_limit, field_limit
from streamnb.kernels.tables.layout import MAX_FIELDS

BATCH_MEMORY = 32 * 2**20
"""A batch may make this many bytes of memos, and recall as many of waiting messages.

Each is copied a few times on its way to the store and the changelog.
"""
_FEW_ROWS = 16


def plan_batch(parsed: ParsedBatch, planner: Planner, job: Job) -> Plan:
    """Lay out a job's steps, and cut the parsed batch down to the rows that they cover.

    Raise, before anything is committed, if one of those rows has no outcome in the books.
    """
    job.start()
    plan = planner(parsed, job)
    if plan.cut or parsed.size < parsed.batch.size:
        _cut(parsed, plan.cut or Cut(parsed.size))
    size, rejects = parsed.batch.size, parsed.problems | plan.rejects
    plan.rejects = {row: rejects[row] for row in sorted(rejects) if row < size}
    plan.books.predicted, plan.books.rejected = len(plan.published), len(plan.rejects)
    if plan.books.total != size:
        raise StreamnbError(
            f"the books do not balance: {size:,} records were read, but their outcomes are "
            f"{plan.books}. This is a fault in streamnb; the batch was not committed"
        )
    return plan


def _cut(parsed: ParsedBatch, cut: Cut) -> None:
    """Leave the rows from `cut` on for later. They are parsed again, so a long rest is halved."""
    batch, messages = parsed.batch, parsed.parser.messages()

    def items(start: int, middle: int) -> tuple[bytes, bytes]:
        return messages.packed(slice(start, middle)), messages.packed(slice(middle, batch.size))

    parsed.batch, rest = batch.split(cut.row, items(0, cut.row), cut.last_wait)
    if rest.size <= 4 * max(cut.row, _FEW_ROWS):
        parsed.rest.insert(0, rest)
    else:
        parsed.rest[:0] = rest.split(rest.size // 2, items(cut.row, cut.row + rest.size // 2))


def fit_memos(parsed: ParsedBatch, statistics: Statistics, keeps_memos: int, memory: int) -> None:
    """Cut a batch down to the rows whose memos are sure to fit in `memory` bytes, or to one."""
    parsed.memory = memory
    if parsed.size and keeps_memos:
        spans = parsed.parser.arrays.rows[: parsed.size]
        totals = most_memo_bytes(statistics, spans["last"] - spans["first"], keeps_memos).cumsum()
        parsed.size = max(int(totals.searchsorted(memory, "right")), 1)
        parsed.memo_bytes = totals[parsed.size - 1] / parsed.size


class Admission:
    """Holds one batch to the limit on fields × classes, wherever the stream was cut into batches.

    Classes are added before a batch is learned, and fields as it is. So where the order of the
    two could matter, a row that brings a class begins a batch. If the batch `recalls` waiting
    messages, any number of fields could come with them.
    """

    def __init__(self, parsed: ParsedBatch, statistics: Statistics, *, recalls: bool) -> None:
        self._parsed, self._parser, self._statistics = parsed, parsed.parser, statistics
        self._unreadable = set(parsed.problems)
        self._most_fields = MAX_FIELDS if recalls else None
        self._reject(self._parser.too_wide(len(statistics.labels)))

    def _reject(self, reasons: dict[int, str]) -> None:
        new = reasons.keys() - self._unreadable
        self._parsed.problems |= {row: reasons[row] for row in new}

    def admits_class(self, row: int) -> bool:
        """Return whether the new label in `row` may be offered to the model now."""
        fields, classes = self._statistics.named_fields, len(self._statistics.labels) + 1
        if self._most_fields is None:
            self._most_fields = min(fields + self._parser.distinct_fields(), MAX_FIELDS)
        if self._most_fields <= field_limit(classes) or classes > class_limit(fields):
            return True
        if row:
            self._parsed.size = row
            return False
        too_wide = self._parser.too_wide(classes)
        if 0 in too_wide:  # Its class is not added, so the other rows are not held to that.
            self._parsed.size, too_wide = 1, {0: too_wide[0]}
        self._reject(too_wide)
        return 0 not in too_wide
