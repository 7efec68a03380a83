"""Holds each label back for a number of messages or a length of time, like river's `delay`."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from streamnb.consumers.labels.plan import ParsedBatch, Plan, interleave
from streamnb.engine.job import Job
from streamnb.inputs.parser import Values
from streamnb.kernels.runtime.compiler import Floats, RecordArray
from streamnb.kernels.scoring.steps import JUDGE, LEARN, RECALL, STEP
from streamnb.support.spans import Span


class _Held(NamedTuple):
    """One batch's messages that still wait, in the order in which they fall due."""

    due: Floats
    steps: RecordArray
    messages: Values
    traces: Floats


class Delay:
    """Plans to learn each label a `span` after its message, which it keeps in memory till then."""

    def __init__(self, span: Span) -> None:
        self._span, self._clock = span, -math.inf if span.in_seconds else 0.0
        self._held: deque[_Held] = deque()
        self._position = 0

    def plan(self, parsed: ParsedBatch, job: Job) -> Plan:
        batch, rows, messages = parsed.batch, parsed.good_rows(), parsed.parser.messages()
        times = parsed.times if batch.watermarks is None else batch.watermarks
        moments = self._moments(times[rows])
        until = math.inf if batch.is_last else self._clock if len(rows) else -math.inf
        earlier = self._release(until, job)

        labelled = np.flatnonzero(parsed.labels[rows] >= 0)
        due = moments[labelled] + self._span.length
        # Each label goes just before the first later message that is at least as late as it.
        before = np.maximum(moments.searchsorted(due), labelled + 1)
        ready = len(labelled) if batch.is_last else int(before.searchsorted(len(rows)))
        before = np.concatenate([*(moments.searchsorted(h.due) for h in earlier), before[:ready]])

        late, own = np.zeros(len(before), STEP), slice(len(before) - ready, None)
        if earlier:
            late[: own.start] = np.concatenate([held.steps for held in earlier])
        late["action"], late["source"][own] = RECALL | JUDGE | LEARN, labelled[:ready]
        late["label"][own] = parsed.labels[rows[labelled[:ready]]]
        late["weight"][own] = parsed.weights[rows[labelled[:ready]]]
        recalled = b"".join(held.messages.packed() for held in earlier)
        steps, predictions, _ = interleave(
            parsed, job, rows, self._position, late, before, recalled
        )
        self._position += len(rows)

        def remember() -> None:
            if len(held := steps[predictions[labelled[ready:]]]):
                traces = job.arrays.traces[held["memo_start"][0] : held["memo_end"][-1]].copy()
                _move_memos(held, 0)
                waiting = Values(messages.data, messages.starts[held["row"]])
                self._held.append(_Held(due[ready:], held, waiting, traces))

        return Plan(steps, predictions, remember)

    def _moments(self, times: Floats) -> Floats:
        if self._span.in_seconds:
            moments: Floats = np.fmax.accumulate(np.append(self._clock, times))[1:]
        else:
            moments = self._clock + np.arange(1.0, len(times) + 1)
        self._clock = float(moments[-1]) if len(moments) else self._clock
        return moments

    def _release(self, until: float, job: Job) -> list[_Held]:
        """Return the messages that are due by `until`, with their memos recalled into the job."""
        released = []
        while self._held and self._held[0].due[0] <= until > -math.inf:
            due, steps, (data, starts), traces = self._held.popleft()
            count = int(due.searchsorted(until, "right"))
            if count < len(due):
                rest = _Held(due[count:], steps[count:], Values(data, starts[count:]), traces)
                self._held.appendleft(rest)
            steps = steps[:count]
            start, _ = job.recall(traces[steps["memo_start"][0] : steps["memo_end"][-1]])
            _move_memos(steps, start)
            released.append(_Held(due[:count], steps, Values(data, starts[:count]), traces))
        return released


def _move_memos(steps: RecordArray, start: int) -> None:
    """Point consecutive steps at a copy of their memos that begins at `start`."""
    shift = start - steps["memo_start"][0]
    steps["memo_start"] += shift
    steps["memo_end"] += shift
