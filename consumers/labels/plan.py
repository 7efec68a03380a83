"""A plan is the kernel's steps for one batch. Plans differ in when they learn each label.

`at_once` learns a label right after predicting its message. `delay.py` and `join/` decide on *late
steps*, which learn or unlearn a message predicted earlier, and `interleave` lays those out.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamnb.consumers.stream.batch import Batch, WaitRank
from streamnb.consumers.stream.books import Books
from streamnb.engine.job import Job
from streamnb.inputs.parser import MessageParser
from streamnb.kernels.runtime.compiler import Floats, Integers, RecordArray
from streamnb.kernels.scoring.steps import JUDGE, LEARN, PREDICT

Unmatched = tuple[dict[str, Any], bytes, str]
"""An unmatched label is kept as its position, its bytes and why it was set aside."""


@dataclass
class ParsedBatch:
    """A batch that a parser holds, with a class, weight and time for each row."""

    batch: Batch
    rest: list[Batch]  # These records follow the batch, and did not fit in it.
    parser: MessageParser
    problems: dict[int, str]
    labels: NDArray[np.int32]
    weights: Floats
    times: Floats  # A time is NaN where there is none, or nothing needs it.
    size: int  # This many rows, from the first, may be taken.
    memory: int = 0  # A plan may recall this many bytes of earlier messages and memos.
    memo_bytes: float = 0.0  # The rows' memos are at most this large on average.

    def good_rows(self) -> Integers:
        rows, bad = np.arange(self.size), [row for row in self.problems if row < self.size]
        return np.delete(rows, bad) if bad else rows

    def have_fields(self) -> NDArray[np.bool_]:
        """Return whether each row has a field that the model can use."""
        rows = self.parser.arrays.rows[: self.batch.size]
        return np.asarray(rows["last"] > rows["first"])


class Cut(NamedTuple):
    """A place at which to split a batch: before a row, and after the waits up to one have ended."""

    row: int
    last_wait: WaitRank | None = None


@dataclass
class Plan:
    """The steps to take on a batch, and what becomes of its records that take none."""

    steps: RecordArray
    published: Integers  # The predictions of these steps are results.
    remember: Callable[[], None] = lambda: None
    """Call this once the steps are taken, to keep what later labels will need."""
    books: Books = field(default_factory=Books)
    rejects: dict[int, str] = field(default_factory=dict)
    unmatched: list[Unmatched] = field(default_factory=list)
    cut: Cut | None = None  # The plan stops here, if that is short of all that the batch calls for.


Planner = Callable[[ParsedBatch, Job], Plan]


def at_once(parsed: ParsedBatch, job: Job, *, learn: bool = True) -> Plan:
    """Plan to predict each row and, if it has a label, to learn it."""
    steps, size = job.plan(parsed.size), parsed.size
    # A step without a label only predicts, whatever else its action says.
    steps["action"] = PREDICT | JUDGE | LEARN * learn
    steps["label"], steps["weight"] = parsed.labels[:size], parsed.weights[:size]
    steps["time"] = parsed.times[:size]
    if parsed.problems:
        steps["action"][[row for row in parsed.problems if row < size]] = 0
    return Plan(steps, parsed.good_rows())


def interleave(
    parsed: ParsedBatch,
    job: Job,
    rows: Integers,
    first_position: int,
    late: RecordArray,
    before: Integers,
    recalled_messages: bytes,
) -> tuple[RecordArray, Integers, Integers]:
    """Lay out a prediction for each of `rows`, with each `late` step `before` one of those.

    A late step's `source` is the step that it follows from, counting the rows and then the late
    steps. If that was in an earlier batch it is -1, and its message is the next one recalled.
    Return the steps, and where the predictions and the late steps are among them.
    """
    turns = np.concatenate([np.arange(len(rows)), before - 0.5])
    places = np.empty(len(turns), np.int64)
    places[turns.argsort(kind="stable")] = np.arange(len(turns))
    predictions, late_places = places[: len(rows)], places[len(rows) :]

    steps = job.plan(len(places))
    steps.put(late_places, late)
    steps["action"][predictions], steps["row"][predictions] = PREDICT, rows
    steps["label"][predictions] = parsed.labels[rows]
    steps["weight"][predictions] = parsed.weights[rows]
    steps["time"][predictions] = parsed.times[rows]
    steps["position"][predictions] = first_position + np.arange(len(rows))

    is_recalled = late["source"] < 0
    if count := int(is_recalled.sum()):
        steps["row"][late_places[is_recalled]] = parsed.parser.size + np.arange(count)
        parsed.parser.extend(recalled_messages, count)
    following, sources = late_places[~is_recalled], places[late["source"][~is_recalled]]
    steps["source"][following] = sources
    for _ in range(2):  # A late step's source may be another late step.
        steps["row"][following] = steps["row"][sources]
    return steps, predictions, late_places
