"""Turns the join's decisions into late steps, and what the kernel found into stored records."""

from collections.abc import Iterator

import numpy as np

from streamnb.consumers.labels.classes import Classes
from streamnb.consumers.labels.join.index import Bundle, LabelState, Place, WaitingRecord
from streamnb.consumers.labels.plan import ParsedBatch, interleave
from streamnb.engine.job import Job
from streamnb.kernels.runtime.compiler import Integers, RecordArray
from streamnb.kernels.scoring.memo import memo_classes, renumber_memo
from streamnb.kernels.scoring.steps import JUDGE, LEARN, RECALL, REPEAT, STEP

_RECALLED = (
    *("time", "position", "age", "error_weight"),
    *("memo_start", "memo_end", "receipt_start", "receipt_end"),
)
_FLOAT = 8
_STEP_BYTES = 1000  # A late step takes this much memory, apart from its message and memo.
_FLATTENING = 8  # A recalled message takes this many times its size once it is parsed.


def pieces(data: bytes, starts: Integers, ends: Integers) -> Iterator[bytes]:
    return (data[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True))


class LateSteps:
    """One batch's late steps. Each goes `before` one of the batch's `records`, counted from 0."""

    def __init__(self, job: Job, classes: Classes, records: list[WaitingRecord]) -> None:
        self._job, self._classes, self._records = job, classes, records
        self._first_position = records[0].position if records else 2**62
        self._steps: list[tuple[int, int, int, float, int]] = []
        self._states: dict[int, tuple[int, LabelState]] = {}
        """Each label state that a step here makes is listed by identity, with that step."""
        self._recalled: dict[int, tuple[float, ...]] = {}
        self._messages: list[bytes] = []
        self._traces: list[bytes] = []
        self._traced = 0
        self.nbytes = 0  # The steps so far will take about this much memory.

    def learn(
        self,
        before: int,
        place: Place,
        new: LabelState | None,
        label: int,
        weight: float,
        judge: bool,
    ) -> None:
        """Learn a waiting message. What a correction will need is later filled into `new`."""
        if new:
            self._states[id(new)] = len(self._steps), new
        self._add(before, RECALL | LEARN | JUDGE * judge, place, None, label, weight)

    def unlearn(self, before: int, place: Place, old: LabelState, label: int) -> None:
        self._add(before, RECALL | REPEAT | LEARN, place, old, label, -old.weight)

    def _add(
        self,
        before: int,
        action: int,
        place: Place,
        old: LabelState | None,
        label: int,
        weight: float,
    ) -> None:
        bundle, record, source = place[0], place[0].records[place[1]], -1
        self.nbytes += _STEP_BYTES + _FLATTENING * len(record.message) + len(record.memo)
        if id(old) in self._states:
            source = len(self._records) + self._states[id(old)][0]
        elif record.position >= self._first_position:
            source = record.position - self._first_position
        else:
            memo = self._trace(self._renumbered_memo(record.memo, bundle))
            receipt = self._trace(old.receipt if old else b"")
            self._messages.append(record.message)
            facts = (
                (old or record).time,
                record.position,
                record.age,
                old.error_weight if old else 0,
            )
            self._recalled[len(self._steps)] = (*facts, *memo, *receipt)
        self._steps.append((before, action, label, weight, source))

    def _trace(self, data: bytes) -> tuple[int, int]:
        start = self._traced
        self._traced += len(data) // _FLOAT
        self._traces.append(data)
        return start, self._traced

    def _renumbered_memo(self, memo: bytes, bundle: Bundle) -> bytes:
        """Return a memo with this model's class numbers, which its writer's may not have been."""
        if bundle.classes == self._classes.names[: len(bundle.classes)]:
            return memo
        try:
            numbers = [self._classes.number(name) for name in bundle.classes[: memo_classes(memo)]]
        except ValueError:  # The model has no room for them all, so the prediction is let go.
            return b""
        return renumber_memo(memo, numbers)

    def lay_out(self, parsed: ParsedBatch, rows: Integers) -> tuple[RecordArray, Integers]:
        """Return all the steps for the first records, which are in `rows`, and which are theirs."""
        late, columns = np.zeros(len(self._steps), STEP), np.array(self._steps).reshape(-1, 5).T
        before, late["action"], late["label"], late["weight"], late["source"] = columns
        late["source"][late["source"] >= len(rows)] -= len(self._records) - len(rows)
        del self._records[len(rows) :]
        if self._recalled:
            self._job.recall(np.frombuffer(b"".join(self._traces)))
            chosen, values = np.array(list(self._recalled)), np.array(list(self._recalled.values()))
            for name, column in zip(_RECALLED, values.T, strict=True):
                late[name][chosen] = column
        messages = b"".join(self._messages)
        self._laid_out = interleave(
            parsed, self._job, rows, self._first_position, late, before, messages
        )
        return self._laid_out[:2]

    def fill_in(self) -> None:
        """Copy what the kernel found into the records and label states, for later batches."""
        steps, own, late = self._laid_out
        traces = self._job.arrays.traces[: self._job.state["traces"]].tobytes()

        def kept(name: str, chosen: Integers) -> Iterator[bytes]:
            starts, ends = steps[f"{name}_start"][chosen], steps[f"{name}_end"][chosen]
            return pieces(traces, starts * _FLOAT, ends * _FLOAT)

        ages = steps["age"][own].tolist()
        for record, age, memo in zip(self._records, ages, kept("memo", own), strict=True):
            record.age, record.memo = age, memo if record.message else b""
        chosen = late[[step for step, _ in self._states.values()]]
        times, weights = steps["time"][chosen].tolist(), steps["error_weight"][chosen].tolist()
        found = zip(self._states.values(), times, weights, kept("receipt", chosen), strict=True)
        for (_, state), time, error_weight, receipt in found:
            state.time, state.error_weight, state.receipt = time, error_weight, receipt
