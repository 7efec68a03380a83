"""The steps to take on a batch's rows, and what came of them."""

import numpy as np

from streamnb.engine.statistics import Statistics
from streamnb.kernels.runtime.compiler import Floats, Integers, RecordArray
from streamnb.kernels.runtime.workspace import Workspace, record
from streamnb.kernels.scoring import steps as layout
from streamnb.kernels.scoring.memo import HEAD_ROWS

_FLOAT_BYTES = 8


class Job(Workspace[layout.JobArrays]):
    """Owns the steps that a kernel is to take, and the arrays in which it leaves their results."""

    def __init__(self, **settings: float) -> None:
        state = record(layout.STATE, **{"threshold": np.nan, "ranks": layout.TOP} | settings)
        self.state = state[0]
        self.drifts: list[int] = []  # The model's age at each drift noticed so far.
        super().__init__(
            layout.JobArrays(
                state=state,
                steps=np.zeros(1, layout.STEP),
                top=np.zeros((1, layout.TOP), layout.CHOICE),
                probabilities=np.zeros((0, 0)),
                columns=np.zeros(0, np.int64),
                traces=np.zeros(1024),
            )
        )

    def start(self) -> None:
        self.state["traces"] = 0
        self.drifts = []

    def plan(self, count: int, first_row: int = 0) -> RecordArray:
        """Return a step for each row. The caller sets its action, label, weight and time."""
        if count > len(self.arrays.steps):
            self.grow("steps", "top", at_least=count, factor=2)
        steps = self.arrays.steps[:count]
        steps["source"], steps["row"] = -1, np.arange(first_row, first_row + count)
        return steps

    def let_go(self) -> None:
        """Drop the reference to the caller's table for probabilities."""
        if self.arrays.probabilities.base is not None:
            self.replace(probabilities=np.zeros((0, 0)), columns=np.zeros(0, np.int64))

    def recall(self, trace: Floats) -> tuple[int, int]:
        """Make traces from an earlier batch available to steps. Return their span."""
        start = int(self.state["traces"])
        end = self.state["traces"] = start + len(trace)
        if end > len(self.arrays.traces):
            self.grow("traces", at_least=end)
        self.arrays.traces[start:end] = trace
        return start, end


def most_memo_bytes(statistics: Statistics, values: Integers, keeps_memos: int) -> Integers:
    """Return an upper bound on the memos of messages that hold these numbers of `values`."""
    each = statistics.variant.memo_rows_per_value * (keeps_memos != layout.MEMO_HEADS)
    rows = np.maximum(each * (1 + values), HEAD_ROWS)
    return np.asarray(rows * (_FLOAT_BYTES * (len(statistics.labels) + 2)))
