"""Runs a model's kernel, and does what the kernel stops for: growth, eviction and drift."""

import copy
import logging
import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamnb import standby
from streamnb.drift import DriftDetector
from streamnb.extractor import Extractor
from streamnb.job import Job
from streamnb.kernels import bernoulli, message, status
from streamnb.kernels.attribution import Attribute, compile_attribute
from streamnb.kernels.compiler import bind
from streamnb.kernels.eviction import term_worth
from streamnb.kernels.features import AHEAD
from streamnb.kernels.message import Message
from streamnb.kernels.steps import LEARN, PREDICT
from streamnb.kernels.stream import DRIFT_BLOCK, Hooks, Run, compile_run
from streamnb.kernels.tables import STRETCH
from streamnb.kernels.tuning import LEAP, RISE
from streamnb.kernels.vectors import WIDTH
from streamnb.snapshot import Snapshot
from streamnb.standby import Standby
from streamnb.statistics import Statistics
from streamnb.storage import Layout
from streamnb.workspace import Workspace, record

log = logging.getLogger("streamnb")

KEPT_SHARE = 0.8
"""Eviction leaves this much of the cap, so that its cost is spread over many new terms."""

_ROWS_AHEAD = 2048


class Variant(NamedTuple):
    """A kind of Naive Bayes, as kernels. Nothing is compiled until it is used."""

    run: Run
    attribute: Attribute
    derived_width: int = 0

    @classmethod
    def of(cls, hooks: Hooks, derived_width: int = 0) -> "Variant":
        return cls(compile_run(hooks), compile_attribute(hooks.score_part), derived_width)


def _new_message(weighting: int) -> Workspace[Message]:
    return Workspace(
        Message(
            state=record(message.STATE, weighting=weighting),
            parts=np.zeros(64, message.PART),
            tokens=np.zeros(1024, message.TOKEN),
            shares=np.ones(1024),
            queue=np.zeros(1024, np.int32),
            hints=np.zeros(AHEAD, np.int32),
            notes=np.zeros((2, STRETCH + WIDTH)),
        )
    )


class Engine:
    def __init__(self, variant: Variant, layout: Layout, weighting: int) -> None:
        self.variant = variant
        self.message = _new_message(weighting)
        self.statistics = Statistics(layout)
        self.drift = DriftDetector()
        self.standby: Standby | None = None
        self.evicted = 0
        self.reported_classes = False
        """Whether the log has said that other workers' classes are left out."""
        self._spare_job: Job | None = None
        self._kernel: Run | None = None

    def run(self, features: Extractor, job: Job, first: int, last: int) -> None:
        """Take a job's steps from `first` to `last`, on the batch that `features` has taken."""
        while True:
            given = self.statistics.box, self.message.box, features.box, job.box
            if self._kernel is None:
                self._kernel = bind(self.variant.run, *given, first, last)
            outcome = self._kernel(*given, first, last)
            if not (outcome or self.standby):
                return
            done, first = first, int(job.state["step"])
            if self.standby:
                self._shadow(self.standby, features, job.arrays.steps[done:first])
            if not outcome:
                return
            if outcome == status.NOT_EXTRACTED:
                features.extract(job.arrays.steps["row"][first:last][:_ROWS_AHEAD].copy())
            else:
                self._attend(outcome, job)

    def lent(self) -> "Engine":
        """For another thread to predict with, for as long as nothing is learned."""
        twin = copy.copy(self)
        twin.message = _new_message(self.message.arrays.state["weighting"][0])
        twin.statistics, twin.standby = self.statistics.lent(), None
        return twin

    def _shadow(self, waiting: Standby, features: Extractor, steps: NDArray[Any]) -> None:
        """Have the standby learn what the statistics in charge have just learned."""
        if not (steps["action"] & LEARN).any():
            return
        waiting.statistics.add_labels(self.statistics.labels[len(waiting.statistics.labels) :])
        job = self._spare()
        with self._standing_in(waiting):
            self.statistics.state["judged"] = 0
            self.run(features, job, 0, standby.plan_shadow(job, steps))
            self.statistics.arrays.mistakes[:] = self.statistics.state["judged"] = 0

    @contextmanager
    def _standing_in(self, waiting: Standby) -> Iterator[None]:
        in_charge, self.statistics, self.standby = self.statistics, waiting.statistics, None
        try:
            yield
        finally:
            waiting.statistics, self.statistics, self.standby = self.statistics, in_charge, waiting

    def _review_standby(self, job: Job) -> None:
        age, waiting = float(self.statistics.state["age"]), self.standby
        alarm, self.statistics.state["alarm"] = self.statistics.state["alarm"], 0
        if alarm == RISE:
            fresh = standby.fresh_start(self.statistics)
            fresh.state["may_restart"] = self.statistics.state["errors"] = 0
            self.standby = Standby(fresh, age + standby.TRIAL, is_older=False)
        elif alarm == LEAP:
            job.drifts.append(int(self.statistics.state["learned"]))
            fresh = standby.fresh_start(self.statistics)
            standby.hand_over(self.statistics, fresh)
            older = waiting.statistics if waiting and waiting.is_older else self.statistics
            self.statistics, self.standby = fresh, Standby(older, age + standby.LENGTH)
            self.drift = DriftDetector()
        elif waiting and waiting.is_better(self.statistics):
            self.statistics = waiting.swap(self.statistics)
        elif waiting and age >= waiting.ends_at:
            self.standby = None
        self.statistics.state["pause_at"] = age + standby.BLOCK if self.standby else math.inf

    def stop_restarting(self) -> None:
        statistics = self.statistics
        statistics.layout = statistics.layout._replace(
            state={**statistics.layout.state, "may_restart": False}
        )
        statistics.state["may_restart"], statistics.state["pause_at"] = False, math.inf
        self.standby = None

    def _spare(self) -> Job:
        self._spare_job = self._spare_job or Job()
        return self._spare_job

    def examine(self, features: Extractor, row: int) -> NDArray[Any]:
        """Predict one row outside any job, leaving it in `message`. Returns its top classes."""
        job = self._spare()
        step = job.plan(1)[0]
        step["action"], step["label"], step["row"] = PREDICT, -1, row
        self.run(features, job, 0, 1)
        return job.arrays.top[0]  # type: ignore[no-any-return]

    def _attend(self, outcome: int, job: Job) -> None:
        statistics, state = self.statistics, self.statistics.state
        if outcome == status.PARTS_FULL:
            self.message.grow("parts", keep=0)
        elif outcome == status.TOKENS_FULL:
            self.message.grow("tokens", "queue", factor=2, keep=0)
            self.message.replace(shares=np.ones(len(self.message.arrays.tokens)))
        elif outcome == status.TRACES_FULL:
            job.grow("traces")
        elif outcome == status.BLOCKS_ENDED:
            job.drifts += self.watch_for_drift()
        elif outcome == status.PAUSED:
            job.drifts += self.watch_for_drift()
            self._review_standby(job)
        elif outcome == status.OVER_CAP:
            self.evict()
        elif outcome == status.FIELDS_REFUSED:
            self._report_fields()
        elif outcome == status.STALE:
            self._refresh()
        elif outcome == status.TERMS_FULL and state["terms"] > 2 * state["live_terms"] + 512:
            self._rebuild()  # Most entries are of terms since unlearned.
        else:
            statistics.make_room(outcome, int(state["needed"]))

    def _report_fields(self) -> None:
        statistics = self.statistics
        statistics.state["reported_fields"] = True
        log.warning(
            f"With {len(statistics.labels):,} classes, the model has reached its limit of "
            f"{statistics.field_limit:,} fields. New ones are ignored."
        )

    def watch_for_drift(self) -> list[int]:
        """Pass each finished block to the detector. Returns the model's age at each drift."""
        mistakes, state = self.statistics.arrays.mistakes, self.statistics.state
        judged = int(state["judged"])
        blocks = judged // DRIFT_BLOCK
        drifts = [
            int(state["learned"]) - judged + (block + 1) * DRIFT_BLOCK
            for block, count in enumerate(mistakes[:blocks].tolist())
            if self.drift.update(count / DRIFT_BLOCK)
        ]
        if blocks:
            unfinished = mistakes[blocks : blocks + 1].sum()
            mistakes[:], mistakes[0], state["judged"] = 0, unfinished, judged % DRIFT_BLOCK
        return drifts

    def evict(self) -> None:
        """Drop the terms that are worth least, if there are more than the cap."""
        statistics, state = self.statistics, self.statistics.state
        live, cap = int(state["live_terms"]), int(state["max_terms"])
        if live <= cap:
            return
        worth = np.empty(state["terms"])
        term_worth(statistics.box, worth)
        kept = max(int(KEPT_SHARE * cap), 1)
        threshold = np.partition(worth, -kept)[-kept]
        keep = worth > threshold
        keep[np.flatnonzero(worth == threshold)[np.count_nonzero(keep) - kept :]] = True
        if not self.evicted:
            log.warning(
                f"The model has reached its cap of {cap:,} terms. Rare, stale ones now make room "
                "for new ones; raise max_terms to keep more."
            )
        self.evicted += live - kept
        statistics.keep_only(keep)
        if live > 2 * kept:
            self._rebuild()
        elif self.variant.derived_width:
            self._refresh()

    def _refresh(self) -> None:
        """Work out again what the variant derives from the counts."""
        statistics = self.statistics
        statistics.arrays.derived[: statistics.state["fields"]] = 0
        bernoulli.refresh(statistics.box)
        statistics.state["stale"] = False

    def _rebuild(self) -> None:
        """Give back the memory of terms that have gone."""
        may_restart = self.statistics.state["may_restart"]
        self.statistics = self._resumed(self.statistics.snapshot())
        self.statistics.state["may_restart"] = may_restart

    def _resumed(self, snapshot: Snapshot, labels: Sequence[Hashable] | None = None) -> Statistics:
        statistics = Statistics(self.statistics.layout)
        statistics.resume(snapshot, labels)
        return statistics

    def snapshot(self) -> Snapshot:
        snapshot = self.statistics.snapshot()
        snapshot.progress |= {"evicted": self.evicted, "block_errors": self.drift.history.copy()}
        if self.standby:
            snapshot.standby = self.standby.statistics.snapshot()
            snapshot.progress["standby"] = self.standby.progress()
        return snapshot

    def resume(self, snapshot: Snapshot, labels: Sequence[Hashable] | None = None) -> None:
        self.statistics, self.standby = self._resumed(snapshot, labels), None
        if snapshot.standby:
            waiting = self._resumed(
                snapshot.standby, labels and labels[: len(snapshot.standby.labels)]
            )
            waiting.state["may_restart"] = False
            self.standby = Standby(waiting, **snapshot.progress["standby"])
        self.evicted = snapshot.progress["evicted"]
        self.drift = DriftDetector(snapshot.progress["block_errors"])

    def become(self, other: "Engine", spare: Statistics | None) -> None:
        """Copy another engine's state, faster than through a snapshot."""
        self.statistics = other.statistics.copy(spare)
        self.standby = other.standby and replace(
            other.standby, statistics=other.standby.statistics.copy()
        )
        self.evicted, self.drift = other.evicted, DriftDetector(other.drift.history)

    def merge(
        self, other: Snapshot, labels: Sequence[Hashable], sign: int = 1, whole: bool = True
    ) -> None:
        """Add a snapshot whose classes have these `labels`, or with a `sign` of -1 take it away."""
        self.statistics.absorb(other, sign, labels, whole)
        if self.standby:
            self.standby.statistics.add_labels(self.statistics.labels)
            self.standby.statistics.state["age"] = self.statistics.state["age"]
            self.standby.statistics.absorb(other, sign, labels, whole)
        self.evicted += other.progress["evicted"]
        state = self.statistics.state
        if state["fields"] >= state["max_fields"] and not state["reported_fields"]:
            self._report_fields()
        self.evict()
