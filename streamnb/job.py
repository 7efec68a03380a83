"""What to do with each row of a batch, and what came of it."""

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels import stream
from streamnb.kernels.hashing import Records
from streamnb.workspace import Workspace, record


class Job(Workspace[stream.Job]):
    def __init__(self, *, keeps_traces: bool = False) -> None:
        state = record(stream.STATE, keeps_traces=keeps_traces)
        self.state = state[0]
        self.drifts: list[int] = []
        """The model's age at each drift noticed so far."""
        super().__init__(
            stream.Job(
                state=state,
                steps=np.zeros(1, stream.STEP),
                top=np.zeros((1, stream.TOP), stream.CHOICE),
                probabilities=np.zeros((0, 0)),
                traces=np.zeros(1024),
            )
        )

    def plan(self, rows: int) -> Records:
        """Start a batch. The caller sets each step's action and, to learn, label, weight and time."""
        if rows > len(self.arrays.steps):
            self.grow("steps", "top", at_least=rows, factor=2)
        self.state["traces"] = 0
        self.drifts = []
        steps = self.arrays.steps[:rows]
        steps["source"] = -1
        return steps

    def recall(self, trace: NDArray[np.float64]) -> tuple[int, int]:
        """Make traces from an earlier batch available to steps. Returns their span."""
        start = int(self.state["traces"])
        end = self.state["traces"] = start + len(trace)
        if end > len(self.arrays.traces):
            self.grow("traces", at_least=end)
        self.arrays.traces[start:end] = trace
        return start, end
