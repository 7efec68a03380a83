"""Turns the join's decisions into steps for the kernel, and the kernel's traces into entries."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from streamnb.consumers.labels.classes import Classes
from streamnb.consumers.labels.timing import Plan
from streamnb.consumers.labels.waiting import Chunk, Entry, Fate, Place
from streamnb.engine.job import Job
from streamnb.engine.memos import memo_classes, renumber_memo
from streamnb.inputs.parser import MessageParser
from streamnb.kernels.scoring.steps import JUDGE, LEARN, PREDICT, RECALL, REPEAT

Integers = NDArray[np.int64]

_RECALLED = (
    *("row", "time", "position", "age", "error_weight"),
    *("memo_start", "memo_end", "receipt_start", "receipt_end"),
)
_FLOAT = 8
_LESSON_BYTES = 1000
"""What a lesson takes as Python objects and as a step, apart from its message and memo."""
_FLATTENING = 8
"""A recalled message counts this many times over, for its values take more once they are read."""


def pieces(data: bytes, starts: Integers, ends: Integers) -> Iterator[bytes]:
    return (data[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True))


class Steps:
    """One batch's steps. Each arrival has an entry and may be predicted; lessons go in between.

    Arrivals are numbered from 0 within the batch. A lesson is placed `before` one of them.
    """

    def __init__(
        self,
        parser: MessageParser,
        job: Job,
        classes: Classes,
        rows: Integers,
        entries: list[Entry],
    ) -> None:
        self._parser, self._job, self._classes = parser, job, classes
        self._rows, self._entries, self._size = rows, entries, parser.size
        self._first_position = entries[0].position if entries else math.inf
        self._lessons: list[tuple[int, int, int, float, int]] = []
        self._fates: list[tuple[int, Fate]] = []
        self._lesson_of: dict[int, int] = {}
        self._recalled: dict[int, tuple[float, ...]] = {}
        self._earlier_messages: list[bytes] = []
        self._traces: list[bytes] = []
        self._traced = 0
        self.lesson_bytes = 0
        """About how much memory the lessons so far will take."""
        self.unpublished: list[int] = []
        """Arrivals to predict only in order to learn them."""

    def learn(
        self, before: int, place: Place, fate: Fate | None, label: int, weight: float, judge: bool
    ) -> None:
        if fate:
            self._lesson_of[id(fate)] = len(self._lessons)
            self._fates.append((len(self._lessons), fate))
        self._add(before, RECALL | LEARN | JUDGE * judge, place, None, label, weight)

    def unlearn(self, before: int, place: Place, fate: Fate, label: int) -> None:
        self._add(before, RECALL | REPEAT | LEARN, place, fate, label, -fate.weight)

    def _add(
        self, before: int, action: int, place: Place, fate: Fate | None, label: int, weight: float
    ) -> None:
        """Its source counts the arrivals and then the lessons, or is -1 for an earlier batch."""
        chunk, entry = place[0], place[0].entries[place[1]]
        source = -1
        self.lesson_bytes += _LESSON_BYTES + _FLATTENING * len(entry.message) + len(entry.memo)
        if fate and id(fate) in self._lesson_of:
            source = len(self._entries) + self._lesson_of[id(fate)]
        elif entry.position >= self._first_position:
            source = entry.position - int(self._first_position)
        else:
            memo = self._trace(self._memo_for_today(entry.memo, chunk))
            receipt = self._trace(fate.receipt if fate else b"")
            row, error_weight = (
                self._size + len(self._earlier_messages),
                fate.error_weight if fate else 0.0,
            )
            self._earlier_messages.append(entry.message)
            facts = row, (fate or entry).time, entry.position, entry.age, error_weight
            self._recalled[len(self._lessons)] = (*facts, *memo, *receipt)
        self._lessons.append((before, action, label, weight, source))

    def _trace(self, data: bytes) -> tuple[int, int]:
        start = self._traced
        self._traced += len(data) // _FLOAT
        self._traces.append(data)
        return start, self._traced

    def _memo_for_today(self, memo: bytes, chunk: Chunk) -> bytes:
        """Another worker, or a model since rolled back or relabelled, numbers classes otherwise."""
        if chunk.classes == self._classes.names[: len(chunk.classes)]:
            return memo
        try:
            numbers = [self._classes.number(name) for name in chunk.classes[: memo_classes(memo)]]
        except ValueError:  # The model has no room for them all, so the prediction is let go.
            return b""
        return renumber_memo(memo, numbers)

    def plan(self, times: NDArray[np.float64], are_messages: NDArray[np.bool_]) -> Plan:
        """Lay out the lessons among the first arrivals: those for which the arguments are given."""
        count, lessons = len(times), np.array(self._lessons).reshape(-1, 5).T
        lessons[4, lessons[4] >= count] -= len(self._entries) - count
        del self._entries[count:]
        turns = np.concatenate([np.arange(count), lessons[0] - 0.5])
        index = np.empty(len(turns), np.int64)
        index[np.argsort(turns, kind="stable")] = np.arange(len(turns))
        own, taught = self._own, self._taught = index[:count], index[count:]

        steps = self._job.plan(len(index))
        steps["action"][own] = are_messages * PREDICT
        steps["action"][own[self.unpublished]] = PREDICT
        steps["label"][own], steps["weight"][own], steps["row"][own] = -1, 0, self._rows[:count]
        steps["time"][own], steps["position"][own] = times, self._first_position + np.arange(count)
        steps["action"][taught], steps["label"][taught], steps["weight"][taught] = lessons[1:4]
        sources = lessons[4].astype(np.int64)
        steps["source"][taught] = np.where(sources < 0, -1, index[sources])
        if self._recalled:
            self._parser.extend(b"".join(self._earlier_messages), len(self._earlier_messages))
            self._job.recall(np.frombuffer(b"".join(self._traces)))
            chosen, values = taught[list(self._recalled)], np.array(list(self._recalled.values()))
            for name, column in zip(_RECALLED, values.T, strict=True):
                steps[name][chosen] = column
        following = taught[sources >= 0]
        for _ in range(2):  # A lesson's source may be another lesson.
            steps["row"][following] = steps["row"][steps["source"][following]]
        return Plan(steps, own[are_messages])

    def record(self, plan: Plan, job: Job) -> None:
        """Fill in what the kernel found, for labels that come in later batches."""
        steps, traces = plan.steps, job.arrays.traces[: job.state["traces"]].tobytes()

        def kept(name: str, chosen: Integers) -> Iterator[bytes]:
            starts, ends = steps[f"{name}_start"][chosen], steps[f"{name}_end"][chosen]
            return pieces(traces, starts * _FLOAT, ends * _FLOAT)

        ages = steps["age"][self._own].tolist()
        for entry, age, memo in zip(self._entries, ages, kept("memo", self._own), strict=True):
            entry.age, entry.memo = age, memo if entry.message else b""
        chosen = self._taught[[lesson for lesson, _ in self._fates]]
        times, error_weights = (
            steps["time"][chosen].tolist(),
            steps["error_weight"][chosen].tolist(),
        )
        found = zip(self._fates, times, error_weights, kept("receipt", chosen), strict=True)
        for (_, fate), time, error_weight, receipt in found:
            fate.time, fate.error_weight, fate.receipt = time, error_weight, receipt
