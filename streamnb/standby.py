"""When AdaptiveNB's errors leap, fresh statistics take over and the old ones stand by.

When they only rise, it is the fresh ones that stand by. Both go on learning, and whichever is
clearly doing better makes the predictions. So a real change is followed at once, and a burst
of odd messages or wrong labels loses nothing.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamnb.job import Job
from streamnb.kernels.hashing import Records
from streamnb.kernels.steps import JUDGE, LEARN, PREDICT, RECALL
from streamnb.kernels.tables import CLASS_FIELD
from streamnb.statistics import Statistics

LENGTH = 5000
"""Messages after a fresh start at which the old statistics are let go."""
TRIAL = 1000
"""Messages that fresh statistics get to prove themselves, when errors have only risen."""
BLOCK = 20
_KEPT = 0.9
_SEED_WEIGHT = 1e-3


@dataclass
class Standby:
    statistics: Statistics
    ends_at: float
    is_older: bool = True
    errors: float = 0.0
    rival_errors: float = 0.0
    """Those of the statistics in charge. Both fade from block to block."""

    def progress(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "statistics"}

    def is_better(self, in_charge: Statistics) -> bool:
        """Take the latest block's errors into account."""
        self.errors = _KEPT * self.errors + int(self.statistics.state["errors"])
        self.rival_errors = _KEPT * self.rival_errors + int(in_charge.state["errors"])
        self.statistics.state["errors"] = in_charge.state["errors"] = 0
        lead = self.rival_errors - self.errors
        return lead > 2 + math.sqrt(self.rival_errors + self.errors)

    def swap(self, in_charge: Statistics) -> Statistics:
        """Returns the statistics that take over."""
        taking_over, self.statistics = self.statistics, in_charge
        self.is_older = not self.is_older
        self.errors = self.rival_errors = 0.0
        if self.is_older:
            self.ends_at = max(self.ends_at, float(taking_over.state["restarted"]) + LENGTH)
        hand_over(in_charge, taking_over)
        return taking_over


def hand_over(leaving: Statistics, taking_over: Statistics) -> None:
    """The stream's own record stays with whichever statistics are in charge."""
    taking_over.arrays.mistakes[:] = leaving.arrays.mistakes
    for name in ("judged", "may_restart"):
        taking_over.state[name] = leaving.state[name]
    tuning = taking_over.arrays.tuning
    tuning["fast_error"] = tuning["slow_error"]
    leaving.state["may_restart"] = leaving.state["alarm"] = leaving.state["errors"] = 0
    leaving.state["pause_at"] = math.inf


def fresh_start(old: Statistics) -> Statistics:
    """Statistics that know the fields, the classes and how many messages each had, and no more."""
    fresh, shares = old.without_counts(), old.class_weights / old.class_weights.sum()
    fresh.class_weights[:] = _SEED_WEIGHT * shares
    fresh.arrays.pooled["weight"][CLASS_FIELD, 0] = _SEED_WEIGHT
    for name in ("all_steps", "wobble", "last_round"):
        fresh.arrays.tuning[name] = old.arrays.tuning[name]
    fresh.state["restarted"], fresh.state["errors"] = old.state["age"], 0
    return fresh


def plan_shadow(job: Job, steps: Records) -> int:
    """Lay out the standby's share of some steps. It has no memos, so it predicts as it learns."""
    chosen = np.flatnonzero((steps["action"] & LEARN > 0) & (steps["label"] >= 0))
    shadow = job.plan(len(chosen))
    steps.take(chosen, out=shadow)
    action = shadow["action"]
    shadow["action"] = np.where(
        shadow["weight"] > 0, PREDICT | LEARN | action & JUDGE, LEARN | RECALL
    )
    shadow["source"], shadow["memo_end"] = -1, shadow["memo_start"]
    return len(chosen)
