"""When each label of a batch is learned. The simplest answer is: at once."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from streamnb.consumers.stream.batch import Batch, WaitRank
from streamnb.consumers.stream.books import Books
from streamnb.engine.job import Job
from streamnb.inputs.parser import MessageParser
from streamnb.kernels.runtime.hashing import RecordArray
from streamnb.kernels.scoring.steps import JUDGE, LEARN, PREDICT


class Arrivals(NamedTuple):
    """A batch that has been read, with a class, weight and time for each row."""

    batch: Batch
    size: int
    """How many of its rows, from the first, may be taken."""
    problems: dict[int, str]
    labels: NDArray[np.int32]
    weights: NDArray[np.float64]
    times: NDArray[np.float64]
    """NaN where there is none, or nothing needs it."""
    memory: int
    """The most bytes of earlier messages and memos to recall before the batch is split."""
    memo_bytes: float
    """The mean size of the rows' memos, at most."""

    def good_rows(self) -> NDArray[np.int64]:
        rows, bad = np.arange(self.size), [row for row in self.problems if row < self.size]
        return np.delete(rows, bad) if bad else rows


class Cut(NamedTuple):
    """A place at which to split a batch: before a row, and after the waits up to one have ended."""

    row: int
    last_wait: WaitRank | None = None


class Plan(NamedTuple):
    steps: RecordArray
    published: NDArray[np.int64]
    """The steps whose predictions are results."""
    labels: Books | None = None
    """What became of the labels that came apart from their messages."""
    cut: Cut | None = None
    """Where the plan stops, if that is short of all that the arrivals call for."""


class Timing(Protocol):
    def plan(self, arrivals: Arrivals, parser: MessageParser, job: Job) -> Plan:
        """Lay out the job's steps, adding to `parser` any earlier messages that they need."""

    def remember(self, plan: Plan, job: Job) -> None:
        """Keep what later labels will need, now that the steps are taken."""


class AtOnce:
    def __init__(self, learn: bool) -> None:
        self._learning = LEARN if learn else 0

    def plan(self, arrivals: Arrivals, parser: MessageParser, job: Job) -> Plan:
        steps, size = job.plan(arrivals.size), arrivals.size
        # A step without a label only predicts, whatever else its action says.
        steps["action"] = PREDICT | JUDGE | self._learning
        steps["label"], steps["weight"] = arrivals.labels[:size], arrivals.weights[:size]
        steps["time"] = arrivals.times[:size]
        if arrivals.problems:
            steps["action"][[row for row in arrivals.problems if row < size]] = 0
        return Plan(steps, arrivals.good_rows())

    def remember(self, plan: Plan, job: Job) -> None:
        pass
