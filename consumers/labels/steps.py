"""Turns the join's decisions into steps for the kernel, and the kernel's traces into entries."""

import itertools

import numpy as np

from streamnb.consumers.labels.classes import Classes
from streamnb.consumers.labels.room import Chunk, Entry, Fate, Place
from streamnb.consumers.labels.timing import Plan
from streamnb.job import Job
from streamnb.kernels.steps import JUDGE, LEARN, PREDICT, RECALL, REPEAT
from streamnb.reader import Reader

_COLUMNS = ("action", "label", "weight", "time", "source", "position", "row")
_RECALLED = ("age", "faith", "memo_start", "memo_end", "receipt_start", "receipt_end")
_FLOAT = 8


class Steps:
    """One batch's steps. An entry or fate made in this batch is known by the step that made it."""

    def __init__(self, reader: Reader, job: Job, classes: Classes) -> None:
        self._reader, self._job, self._classes = reader, job, classes
        rows = reader.arrays.rows[: reader.size]
        self._bounds = [*rows["start"].tolist(), *rows["end"][-1:].tolist()]
        self._has_fields = rows["last"] > rows["first"]
        self._size = reader.size
        self._steps: list[tuple[int, int, float, float, int, int, int]] = []
        self._published: list[int] = []
        self._made_by: dict[int, int] = {}
        self._held: list[tuple[int, Entry]] = []
        self._fates: list[tuple[int, Fate]] = []
        self._recalled: dict[int, tuple[float, ...]] = {}
        self._earlier_messages: list[bytes] = []
        self._traces: list[bytes] = []
        self._traced = 0

    def has_fields(self, row: int) -> bool:
        return bool(self._has_fields[row])

    def predict(self, row: int, entry: Entry, publish: bool) -> int:
        step = len(self._steps)
        self._steps.append((PREDICT, -1, 0.0, entry.time, -1, entry.position, row))
        if publish:
            self._published.append(step)
        return step

    def hold(self, step: int, entry: Entry) -> None:
        row = self._steps[step][-1]
        entry.message = self._reader.data[self._bounds[row] : self._bounds[row + 1]]
        self._made_by[id(entry)] = step
        self._held.append((step, entry))

    def learn(
        self, place: Place, fate: Fate | None, label: int, weight: float, judge: bool
    ) -> None:
        if fate:
            self._made_by[id(fate)] = len(self._steps)
            self._fates.append((len(self._steps), fate))
        self._add(RECALL | LEARN | JUDGE * judge, place, None, label, weight)

    def unlearn(self, place: Place, fate: Fate, label: int) -> None:
        self._add(RECALL | REPEAT | LEARN, place, fate, label, -fate.weight)

    def _add(self, action: int, place: Place, fate: Fate | None, label: int, weight: float) -> None:
        chunk, entry = place[0], place[0].entries[place[1]]
        source = self._made_by.get(id(fate or entry), -1)
        if source >= 0:
            self._steps.append((action, label, weight, 0.0, source, 0, self._steps[source][-1]))
            return
        memo = self._trace(self._memo_for_today(entry.memo, chunk))
        receipt = self._trace(fate.receipt if fate else b"")
        self._recalled[len(self._steps)] = (entry.age, fate.faith if fate else 0.0, *memo, *receipt)
        row = self._size + len(self._earlier_messages)
        self._earlier_messages.append(entry.message)
        self._steps.append((action, label, weight, (fate or entry).time, -1, entry.position, row))

    def _trace(self, data: bytes) -> tuple[int, int]:
        start = self._traced
        self._traced += len(data) // _FLOAT
        self._traces.append(data)
        return start, self._traced

    def _memo_for_today(self, memo: bytes, chunk: Chunk) -> bytes:
        """Another worker, or a model since rolled back or relabelled, numbers classes otherwise."""
        if chunk.classes == self._classes.names[: len(chunk.classes)]:
            return memo
        values = np.frombuffer(memo)
        then = int(values[0])
        if not then:
            return memo
        numbers = np.array([self._classes.number(name) for name in chunk.classes[:then]])
        old = values[1:].reshape(-1, then + 1)
        new = np.zeros((len(old), numbers.max() + 2))
        new[:, 0], new[:, numbers + 1] = old[:, 0], old[:, 1:]
        # Classes since merged add their probabilities; -1 marks one that the model lacked.
        lacked = np.bincount(numbers, old[0, 1:] >= 0) == 0
        new[0, 1:] = np.bincount(numbers, old[0, 1:].clip(0)) - lacked
        return np.append(new.shape[1] - 1, new).tobytes()

    def plan(self) -> Plan:
        steps = self._job.plan(len(self._steps))
        flat = np.fromiter(itertools.chain.from_iterable(self._steps), np.float64)
        for name, column in zip(_COLUMNS, flat.reshape(-1, len(_COLUMNS)).T, strict=True):
            steps[name] = column
        if self._recalled:
            self._reader.extend(b"".join(self._earlier_messages), len(self._earlier_messages))
            self._job.recall(np.frombuffer(b"".join(self._traces)))
            chosen, values = list(self._recalled), np.array(list(self._recalled.values()))
            for name, column in zip(_RECALLED, values.T, strict=True):
                steps[name][chosen] = column
        return Plan(steps, np.array(self._published, np.int64))

    def record(self, plan: Plan, job: Job) -> None:
        """Fill in what the kernel found, for labels that come in later batches."""
        steps, traces = plan.steps, job.arrays.traces[: job.state["traces"]].tobytes()
        ages = steps["age"].tolist()
        starts, ends = (
            (steps["memo_start"] * _FLOAT).tolist(),
            (steps["memo_end"] * _FLOAT).tolist(),
        )
        for index, entry in self._held:
            entry.age, entry.memo = ages[index], traces[starts[index] : ends[index]]
        if self._fates:
            times, faiths = steps["time"].tolist(), steps["faith"].tolist()
            starts = (steps["receipt_start"] * _FLOAT).tolist()
            ends = (steps["receipt_end"] * _FLOAT).tolist()
            for index, fate in self._fates:
                fate.time, fate.faith = times[index], faiths[index]
                fate.receipt = traces[starts[index] : ends[index]]
