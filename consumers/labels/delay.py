"""Holds each label back for a number of messages or a length of time, like river's `delay`."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamnb.consumers.labels.timing import Arrivals, Plan
from streamnb.engine.job import Job
from streamnb.inputs.parser import MessageParser, Values
from streamnb.kernels.runtime.hashing import RecordArray
from streamnb.kernels.scoring.steps import JUDGE, LEARN, PREDICT, RECALL
from streamnb.support.spans import Span

_LATE = RECALL | JUDGE | LEARN


class _Held(NamedTuple):
    """One batch's messages that still wait, in the order in which they fall due."""

    due: NDArray[np.float64]
    steps: RecordArray
    messages: Values
    traces: NDArray[np.float64]


class Delay:
    def __init__(self, span: Span) -> None:
        self._span, self._clock = span, -math.inf if span.in_seconds else 0.0
        self._held: deque[_Held] = deque()
        self._position = 0

    def plan(self, arrivals: Arrivals, parser: MessageParser, job: Job) -> Plan:
        rows = arrivals.good_rows()
        marks = arrivals.batch.watermarks
        moments = self._moments((arrivals.times if marks is None else marks)[rows])
        ending = arrivals.batch.is_last
        messages = parser.messages()
        earlier = self._release(
            math.inf if ending else self._clock if len(rows) else -math.inf, job
        )

        own = np.flatnonzero(arrivals.labels[rows] >= 0)
        due = moments[own] + self._span.length
        # Each label goes just before the first later message that is at least as late as it.
        before = np.maximum(moments.searchsorted(due), own + 1)
        ready = len(own) if ending else int(before.searchsorted(len(rows)))
        places = np.concatenate(
            [*(moments.searchsorted(held.due) for held in earlier), before[:ready]]
        )
        predictions = np.arange(len(rows))
        predictions += places.searchsorted(predictions, "right")
        lessons = places + np.arange(len(places))

        steps = job.plan(len(rows) + len(places))
        recalled = len(places) - ready
        if earlier:
            steps[lessons[:recalled]] = np.concatenate([held.steps for held in earlier])
            steps["row"][lessons[:recalled]] = parser.size + np.arange(recalled)
            parser.extend(b"".join(held.messages.packed() for held in earlier), recalled)
        for chosen, of in ((predictions, rows), (lessons[recalled:], rows[own[:ready]])):
            steps["row"][chosen], steps["label"][chosen] = of, arrivals.labels[of]
            steps["weight"][chosen], steps["time"][chosen] = (
                arrivals.weights[of],
                arrivals.times[of],
            )
        steps["action"][predictions], steps["action"][lessons] = PREDICT, _LATE
        steps["position"][predictions] = self._position + np.arange(len(rows))
        self._position += len(rows)
        steps["source"][lessons[recalled:]] = predictions[own[:ready]]
        self._waiting = due[ready:], predictions[own[ready:]], messages
        return Plan(steps, predictions)

    def remember(self, plan: Plan, job: Job) -> None:
        due, chosen, messages = self._waiting
        if len(chosen):
            steps = plan.steps[chosen]
            start, end = steps["memo_start"][0], steps["memo_end"][-1]
            steps["memo_start"] -= start
            steps["memo_end"] -= start
            waiting = Values(messages.data, messages.starts[steps["row"]])
            self._held.append(_Held(due, steps, waiting, job.arrays.traces[start:end].copy()))

    def _moments(self, times: NDArray[np.float64]) -> NDArray[np.float64]:
        if self._span.in_seconds:
            moments: NDArray[np.float64] = np.fmax.accumulate(np.append(self._clock, times))[1:]
        else:
            moments = self._clock + np.arange(1.0, len(times) + 1)
        self._clock = float(moments[-1]) if len(moments) else self._clock
        return moments

    def _release(self, until: float, job: Job) -> list[_Held]:
        released = []
        while self._held and self._held[0].due[0] <= until > -math.inf:
            due, steps, (data, starts), traces = self._held.popleft()
            count = int(due.searchsorted(until, "right"))
            if count < len(due):
                rest = _Held(due[count:], steps[count:], Values(data, starts[count:]), traces)
                self._held.appendleft(rest)
            steps, first = steps[:count], steps["memo_start"][0]
            start, _ = job.recall(traces[first : steps["memo_end"][-1]])
            steps["memo_start"] += start - first
            steps["memo_end"] += start - first
            released.append(_Held(due[:count], steps, Values(data, starts[:count]), traces))
        return released
