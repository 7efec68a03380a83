"""Runs a model's kernel, and does what the kernel stops for: growth, eviction and drift."""

import copy
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamnb.engine import standby
from streamnb.engine.drift import DriftDetector
from streamnb.engine.job import Job
from streamnb.engine.snapshot import Snapshot
from streamnb.engine.standby import Standby
from streamnb.engine.statistics import Statistics
from streamnb.engine.storage import TableSpec
from streamnb.inputs.extractor import Extractor
from streamnb.kernels.parsing.features import AHEAD
from streamnb.kernels.runtime import status
from streamnb.kernels.runtime.changes import Changes
from streamnb.kernels.runtime.compiler import bind
from streamnb.kernels.runtime.workspace import Workspace, record, zeros
from streamnb.kernels.scoring import stream
from streamnb.kernels.scoring.steps import LEARN, PREDICT
from streamnb.kernels.tables import message
from streamnb.kernels.tables.eviction import term_worth
from streamnb.kernels.tables.layout import DRIFT_BLOCK, LEAP, RISE
from streamnb.kernels.tables.message import Message
from streamnb.support.locks import kernel_lock
from streamnb.support.log import log

KEPT_SHARE = 0.8
"""Eviction leaves this much of the cap, so that its cost is spread over many new terms."""

_ROWS_AHEAD = 2048
_SPARE_TOKENS = 2**18

Run = Callable[..., int]


def _token_arrays(size: int) -> dict[str, NDArray[Any]]:
    tokens, queue = zeros((size,), message.TOKEN), zeros((size,), np.dtype(np.int32))
    return {"tokens": tokens, "queue": queue, "shares": np.ones(size)}


def _new_message(weighting: int) -> Workspace[Message]:
    state, parts = record(message.STATE, weighting=weighting), np.zeros(64, message.PART)
    return Workspace(Message(state, parts, hints=np.zeros(AHEAD, np.int32), **_token_arrays(1024)))


class Engine:
    """Runs jobs on one model's statistics, and attends to whatever the kernel stops for.

    Every change is one call of a kernel or one `Changes`, so no exception can leave half.
    """

    def __init__(self, spec: TableSpec) -> None:
        self.variant = spec.variant
        self.message = _new_message(spec.weighting)
        self.statistics = Statistics(spec)
        self.drift = DriftDetector()
        self.standby: Standby | None = None
        self.evicted = 0
        self.reported_classes = False
        """Whether the log has said that other workers' classes are left out."""
        self._spare_job: Job | None = None
        self._kernel: Run | None = None
        self._writing = kernel_lock()
        self._reported_moments = False

    def run(self, features: Extractor, job: Job, first: int, last: int) -> None:
        """Take a job's steps from `first` to `last`, on the batch that `features` has taken."""
        while True:
            tables, kernel = self.statistics.box, self._kernel
            if kernel is None:
                given = tables, self.message.box, features.box, job.box
                kernel = self._kernel = bind(stream.run, *given, first, last)
            if self.standby:
                outcome = self._run_shadowed(kernel, self.standby, features, job, first, last)
            else:
                with self._writing:
                    outcome = kernel(tables, self.message.box, features.box, job.box, first, last)
            if not outcome:
                return
            first = int(job.state["step"])
            if outcome == status.NOT_EXTRACTED:
                features.extract(job.arrays.steps["row"][first:last][:_ROWS_AHEAD].copy())
            else:
                self._attend(outcome, job)

    def _apply(self, changes: Changes) -> None:
        with self._writing:
            changes.apply()

    def for_thread(self) -> "Engine":
        """Return an engine for another thread to predict with, while nothing is learned."""
        twin = copy.copy(self)
        twin.message = _new_message(self.statistics.spec.weighting)
        twin.statistics, twin.standby = self.statistics.for_thread(), None
        twin._writing = kernel_lock()
        return twin

    def _run_shadowed(
        self, kernel: Run, waiting: Standby, features: Extractor, job: Job, first: int, last: int
    ) -> int:
        """Call the kernel once, and have the standby learn what the statistics in charge did."""
        shadow, twin = self._spare(), copy.copy(self)
        twin.statistics, twin.standby = waiting.statistics, None
        shadow.state["step"], job.state["step"] = 0, first

        def catch_up() -> None:
            """Go on from wherever the standby has got to."""
            steps = job.arrays.steps[first : job.state["step"]]
            if (steps["action"] & LEARN).any():
                twin.statistics.add_labels(self.statistics.labels[len(twin.statistics.labels) :])
                twin.statistics.state["judged"] = 0
                count = standby.plan_shadow(shadow, steps)
                twin.run(features, shadow, int(shadow.state["step"]), count)
                twin.statistics.arrays.mistakes[:] = twin.statistics.state["judged"] = 0
                waiting.statistics, self.evicted = twin.statistics, twin.evicted

        try:
            with self._writing:
                given = self.statistics.box, self.message.box, features.box, job.box
                outcome = kernel(*given, first, last)
            catch_up()
        except BaseException:
            catch_up()  # Later, the batch's features would be gone.
            raise
        return outcome

    def _review_standby(self) -> list[int]:
        """Answer an alarm, or compare with the standby. Return the model's age at each drift."""
        drifts = self.watch_for_drift()
        changes, in_charge, waiting = Changes(), self.statistics, self.standby
        age, alarm = float(in_charge.state["age"]), in_charge.state["alarm"]
        changes.update(in_charge.state, alarm=0, errors=0)
        if alarm == RISE:
            fresh = standby.fresh_start(in_charge)
            fresh.state["may_restart"] = 0
            waiting = Standby(fresh, age + standby.PROBATION, is_older=False)
        elif alarm == LEAP:
            drifts.append(int(in_charge.state["learned"]))
            fresh = standby.fresh_start(in_charge)
            standby.hand_over(changes, in_charge, fresh)
            older = waiting.statistics if waiting and waiting.is_older else in_charge
            in_charge, waiting = fresh, Standby(older, age + standby.LENGTH)
            changes.set(self, drift=DriftDetector())
        elif waiting:
            in_charge, waiting = waiting.review(changes, in_charge)
        changes.update(in_charge.state, pause_at=age + standby.BLOCK if waiting else math.inf)
        changes.set(self, statistics=in_charge, standby=waiting)
        self._apply(changes)
        return drifts

    def stop_restarting(self) -> None:
        statistics, spec = self.statistics, self.statistics.spec
        statistics.spec = spec._replace(state={**spec.state, "may_restart": 0})
        statistics.state["may_restart"], statistics.state["pause_at"] = False, math.inf
        self.standby = None

    def _spare(self) -> Job:
        self._spare_job = self._spare_job or Job()
        return self._spare_job

    def examine(self, features: Extractor, row: int) -> NDArray[Any]:
        """Predict one row outside any job, leaving it in `message`. Return its top classes."""
        job = self._spare()
        step = job.plan(1)[0]
        step["action"], step["label"], step["row"] = PREDICT, -1, row
        self.run(features, job, 0, 1)
        return job.arrays.top[0]  # type: ignore[no-any-return]

    def _attend(self, outcome: int, job: Job) -> None:
        state = self.statistics.state
        needed = int(state["needed"])
        if outcome == status.PARTS_FULL:
            self.message.grow("parts", at_least=needed, factor=2, keep=0)
        elif outcome == status.TOKENS_FULL:
            self.message.replace(**_token_arrays(needed + min(needed, _SPARE_TOKENS)))
        elif outcome == status.TRACES_FULL:
            job.grow("traces")
        elif outcome == status.BLOCKS_ENDED:
            job.drifts += self.watch_for_drift()
        elif outcome == status.PAUSED:
            job.drifts += self._review_standby()
        elif outcome == status.OVER_CAP:
            self.evict()
        elif outcome == status.FIELDS_REFUSED:
            self._report_fields()
        elif outcome == status.STALE:
            changes = Changes()
            self._refresh(changes)
            self._apply(changes)
        elif outcome == status.MOMENTS_LOST:
            self._report_moments()
        elif outcome == status.TERMS_FULL and state["terms"] > 2 * state["live_terms"] + 512:
            self._rebuild()  # Most entries are of terms since unlearned.
        else:
            self.statistics.make_room(outcome, needed)

    def _report_fields(self) -> None:
        statistics = self.statistics
        statistics.state["reported_fields"] = True
        log.warning(
            f"With {len(statistics.labels):,} classes, the model has reached its limit of "
            f"{statistics.field_limit:,} fields. New ones are ignored."
        )

    def _report_moments(self) -> None:
        statistics = self.statistics
        field, statistics.state["estimated_field"] = statistics.state["estimated_field"], 0
        if not self._reported_moments:
            self._reported_moments = True
            log.warning(
                f"A value of {list(statistics.field_numbers())[field][0]!r} that was unlearned was "
                "so far from the rest that their variance was lost to rounding. It is estimated."
            )

    def watch_for_drift(self) -> list[int]:
        """Pass each finished block to the detector. Return the model's age at each drift."""
        mistakes, state = self.statistics.arrays.mistakes, self.statistics.state
        judged = int(state["judged"])
        blocks = judged // DRIFT_BLOCK
        if not blocks:
            return []
        changes, finished = Changes(), mistakes[:blocks].tolist()
        changes.call(mistakes.fill, 0)
        changes.put(mistakes, 0, mistakes[blocks : blocks + 1].sum())
        changes.update(state, judged=judged % DRIFT_BLOCK)
        self._apply(changes)
        return [
            int(state["learned"]) - judged + (block + 1) * DRIFT_BLOCK
            for block, count in enumerate(finished)
            if self.drift.update(count / DRIFT_BLOCK)
        ]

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
        changes, is_first = Changes(), not self.evicted
        statistics.keep_only(changes, keep)
        self._refresh(changes)
        changes.set(self, evicted=self.evicted + live - kept)
        self._apply(changes)
        if is_first:
            log.warning(
                f"The model has reached its cap of {cap:,} terms. Rare, stale ones now make room "
                "for new ones; raise max_terms to keep more."
            )
        if live > 3 * kept:
            self._rebuild()

    def _refresh(self, changes: Changes) -> None:
        """Have `changes` work out again what the variant derives from the counts."""
        if self.variant.refresh:
            changes.run(self.variant.refresh, self.statistics.box)
            changes.update(self.statistics.state, stale=False)

    def _rebuild(self) -> None:
        """Give back the memory of terms that have gone."""
        rebuilt = self._resumed(self.statistics.snapshot())
        for name in "may_restart", "alarm":
            rebuilt.state[name] = self.statistics.state[name]
        self.statistics = rebuilt

    def _resumed(self, snapshot: Snapshot, labels: Sequence[Hashable] | None = None) -> Statistics:
        statistics = Statistics(self.statistics.spec)
        statistics.resume(snapshot, labels)
        return statistics

    def finish_pending(self) -> None:
        """Do what an exception kept the last update from doing, as the next step would."""
        self.evict()
        state = self.statistics.state
        if state["alarm"] or state["age"] >= state["pause_at"]:
            self._review_standby()

    def snapshot(self) -> Snapshot:
        snapshot = self.statistics.snapshot()
        snapshot.progress |= {"evicted": self.evicted, "block_errors": self.drift.history.copy()}
        if self.standby:
            progress = snapshot.progress["standby"] = vars(self.standby).copy()
            snapshot.standby = progress.pop("statistics").snapshot()
        return snapshot

    def resume(self, snapshot: Snapshot, labels: Sequence[Hashable] | None = None) -> None:
        """Become a snapshot's model. `labels` renames its classes."""
        changes, progress = Changes(), snapshot.progress
        changes.set(self, statistics=self._resumed(snapshot, labels), standby=None)
        if saved := snapshot.standby:
            waiting = self._resumed(saved, labels and labels[: len(saved.labels)])
            waiting.state["may_restart"] = False
            changes.set(self, standby=Standby(waiting, **progress["standby"]))
        drift = DriftDetector(progress["block_errors"])
        changes.set(self, evicted=progress["evicted"], drift=drift)
        self._apply(changes)

    def become(self, other: "Engine", spare: Statistics | None) -> None:
        """Copy another engine's state, faster than through a snapshot."""
        self.statistics = other.statistics.copy(spare)
        waiting = other.standby
        self.standby = waiting and replace(waiting, statistics=waiting.statistics.copy())
        self.evicted, self.drift = other.evicted, DriftDetector(other.drift.history)

    def merge(
        self,
        other: Snapshot,
        labels: Sequence[Hashable],
        sign: int = 1,
        whole: bool = True,
        older_by: int = 0,
    ) -> None:
        """Add a snapshot whose classes have these `labels`, or with a `sign` of -1 take it away.

        The model first ages by `older_by` messages. `Statistics.absorb` describes `whole`.
        """
        changes, state = Changes(), self.statistics.state
        age = float(state["age"] + older_by)
        self.statistics.absorb(changes, other, labels, age, sign, whole)
        if self.standby:
            self.standby.statistics.add_labels(self.statistics.labels)
            self.standby.statistics.absorb(changes, other, labels, age, sign, whole)
        changes.set(self, evicted=self.evicted + other.progress["evicted"])
        self._apply(changes)
        if state["fields"] >= state["max_fields"] and not state["reported_fields"]:
            self._report_fields()
        self.evict()
