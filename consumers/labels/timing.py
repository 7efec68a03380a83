"""When each label of a batch is learned. The simplest answer is: at once."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from streamnb.consumers.batch import Batch
from streamnb.job import Job
from streamnb.kernels.hashing import Records
from streamnb.kernels.steps import JUDGE, LEARN, PREDICT
from streamnb.reader import Reader


class Arrivals(NamedTuple):
    """A batch that has been read, with a class, weight and time for each row."""

    batch: Batch
    problems: dict[int, str]
    labels: NDArray[np.int32]
    weights: NDArray[np.float64]
    times: NDArray[np.float64]
    """NaN where there is none, or nothing needs it."""

    def good_rows(self) -> NDArray[np.int64]:
        rows = np.arange(self.batch.size)
        return np.delete(rows, list(self.problems)) if self.problems else rows


class Plan(NamedTuple):
    steps: Records
    published: NDArray[np.int64]
    """The steps whose predictions are results."""


class Timing(Protocol):
    def plan(self, arrivals: Arrivals, reader: Reader, job: Job) -> Plan:
        """Lay out the job's steps, adding to `reader` any earlier messages that they need."""

    def remember(self, plan: Plan, job: Job) -> None:
        """Keep what later labels will need, now that the steps are taken."""


class AtOnce:
    def __init__(self, learn: bool) -> None:
        self._learning = LEARN if learn else 0

    def plan(self, arrivals: Arrivals, reader: Reader, job: Job) -> Plan:
        steps = job.plan(arrivals.batch.size)
        # A step without a label only predicts, whatever else its action says.
        steps["action"] = PREDICT | JUDGE | self._learning
        steps["label"], steps["weight"] = arrivals.labels, arrivals.weights
        steps["time"] = arrivals.times
        if arrivals.problems:
            steps["action"][list(arrivals.problems)] = 0
        return Plan(steps, arrivals.good_rows())

    def remember(self, plan: Plan, job: Job) -> None:
        pass
