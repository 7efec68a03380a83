"""The second stage of the pipeline: how much of a parsed batch is taken, and by which steps."""

from streamnb.consumers.labels.plan import Cut, ParsedBatch, Plan, Planner
from streamnb.engine.job import Job
from streamnb.errors import StreamnbError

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
