"""When a variant says that its errors leap, fresh statistics take over and the old ones stand by.

When they only rise, it is the fresh ones that stand by. Both go on learning, and whichever is
clearly doing better makes the predictions. So a real change is followed at once, and a burst
of odd messages or wrong labels loses nothing.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from streamnb.engine.job import Job
from streamnb.engine.statistics import Statistics
from streamnb.kernels.runtime.changes import Changes
from streamnb.kernels.runtime.compiler import RecordArray
from streamnb.kernels.scoring.steps import JUDGE, LEARN, PREDICT, RECALL
from streamnb.kernels.tables.layout import CLASS_FIELD

LENGTH = 5000  # Messages after a fresh start at which the old statistics are let go.
PROBATION = 1000
"""Messages that fresh statistics get to prove themselves, when errors have only risen."""
BLOCK = 20
_KEPT = 0.9
_SEED_WEIGHT = 1e-3


@dataclass
class Standby:
    """Holds the statistics that are not in charge, and how well both have lately done."""

    statistics: Statistics
    ends_at: float
    is_older: bool = True
    errors: float = 0.0
    rival_errors: float = 0.0  # Those of the statistics in charge. Both fade from block to block.

    def review(
        self, changes: Changes, in_charge: Statistics
    ) -> tuple[Statistics, "Standby | None"]:
        """Weigh the latest block's errors. Return who is now in charge, and who stands by."""
        errors = _KEPT * self.errors + int(self.statistics.state["errors"])
        rival_errors = _KEPT * self.rival_errors + int(in_charge.state["errors"])
        changes.update(self.statistics.state, errors=0)
        if rival_errors - errors > 2 + math.sqrt(rival_errors + errors):
            hand_over(changes, in_charge, self.statistics)
            ends_at = self.ends_at
            if not self.is_older:
                ends_at = max(ends_at, float(self.statistics.state["restarted"]) + LENGTH)
            return self.statistics, Standby(in_charge, ends_at, not self.is_older)
        if in_charge.state["age"] >= self.ends_at:
            return in_charge, None
        return in_charge, replace(self, errors=errors, rival_errors=rival_errors)


def hand_over(changes: Changes, leaving: Statistics, taking_over: Statistics) -> None:
    """Add to `changes` the moving of the stream's own record to the statistics that take over.

    That includes its counts of messages, for a fork, or one exception on top of another, may keep a
    few from the standby.
    """
    taking_over.add_labels(leaving.labels)
    classes = len(leaving.labels)
    changes.put(taking_over.arrays.classes, slice(classes), leaving.arrays.classes[:classes])
    changes.put(taking_over.arrays.mistakes, ..., leaving.arrays.mistakes)
    for name in ("judged", "may_restart", "learned", "age"):
        changes.put(taking_over.state, name, leaving.state[name])
    taking_over.variant.take_over(changes, taking_over.arrays)
    changes.update(leaving.state, may_restart=0, pause_at=math.inf)


def fresh_start(old: Statistics) -> Statistics:
    """Return statistics that know only the fields, the classes and their counts of messages."""
    fresh, shares = old.without_counts(), old.class_weights / old.class_weights.sum()
    fresh.class_weights[:] = _SEED_WEIGHT * shares
    fresh.arrays.pooled["weight"][CLASS_FIELD, 0] = _SEED_WEIGHT
    old.variant.restart(old.arrays, fresh.arrays)
    fresh.state["restarted"], fresh.state["errors"] = old.state["age"], 0
    return fresh


def plan_shadow(job: Job, steps: RecordArray) -> int:
    """Lay out the standby's share of some steps. It has no memos, so it predicts as it learns."""
    chosen = np.flatnonzero((steps["action"] & LEARN > 0) & (steps["label"] >= 0))
    shadow = job.plan(len(chosen))
    steps.take(chosen, out=shadow)
    learning = PREDICT | LEARN | shadow["action"] & JUDGE
    shadow["action"] = np.where(shadow["weight"] > 0, learning, LEARN | RECALL)
    shadow["source"], shadow["memo_end"] = -1, shadow["memo_start"]
    return len(chosen)
