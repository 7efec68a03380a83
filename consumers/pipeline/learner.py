"""The middle of the one loop: a batch is read, planned and run, and an outcome comes out."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from streamnb.consumers.checkpoints.checkpoint import Rollbacks
from streamnb.consumers.labels.classes import Classes
from streamnb.consumers.labels.delay import Delay
from streamnb.consumers.labels.plan import ParsedBatch, Planner, at_once
from streamnb.consumers.options.stream import RETRACT, StreamOptions
from streamnb.consumers.pipeline import planning
from streamnb.consumers.pipeline.notices import Notices
from streamnb.consumers.pipeline.outcome import RESERVED_NAMES, Outcome
from streamnb.consumers.pipeline.reading import BatchParser
from streamnb.consumers.pipeline.running import Follow, Runner
from streamnb.consumers.pipeline.setup_check import SetupCheck
from streamnb.consumers.stream.batch import END, Batch
from streamnb.engine.drift import adwin_class
from streamnb.errors import SettingsError
from streamnb.kernels.parsing.cells import IGNORED
from streamnb.kernels.scoring.steps import MEMO_HEADS, NO_MEMOS, SCORED, WHOLE_MEMOS, list_judged
from streamnb.models.base import NaiveBayes
from streamnb.models.delta import DeltaRecorder
from streamnb.support.spans import Span

if TYPE_CHECKING:
    from streamnb.consumers.labels.join.matching import Join

_RESERVED_ROWS, _RESERVED_TERMS = 2**11, 2**15
"""Any stream soon has this many rows and terms, and growing to them would stall its start."""


class Learner:
    """Predicts and learns batches. The same records, however they are cut, give the same model.

    `delay` holds labels back. `waiting` is a scratch folder in which to join late labels, less any
    that `rollbacks` undid. `share` records a delta for other workers. Predictions can be written
    out only if they are `ranked`. A `quiet` learner logs no fields, priors or drifts.
    """

    def __init__(
        self,
        model: NaiveBayes,
        options: StreamOptions | None = None,
        *,
        learn: bool = True,
        delay: Span | None = None,
        waiting: Path | None = None,
        rollbacks: Rollbacks | None = None,
        share: bool = False,
        ranked: bool = True,
        quiet: bool = False,
    ) -> None:
        options, joins = options or StreamOptions(), waiting is not None
        _check_options(model, options, learns=learn, delays=bool(delay), joins=joins)
        self.model, self.options, self._learns = model, options, learn
        self.needs_time = joins or model.forgets_by_time or bool(delay and delay.in_seconds)
        self.memory = planning.BATCH_MEMORY  # Past this, a batch is split.
        self.classes = Classes(model, options)
        self.delta = DeltaRecorder(model) if share else None
        self.join: Join | None = None
        self.setup = SetupCheck(model.name)
        self._notices = None if quiet else Notices(model, self.classes, learns=learn)

        self._parser = BatchParser(
            model, options, [RETRACT] * joins, learns=learn, needs_time=self.needs_time
        )
        self._planner: Planner = Delay(delay).plan if delay else partial(at_once, learn=learn)
        if waiting is not None:  # RocksDB is imported only for those who need it.
            from streamnb.consumers.labels.join import matching

            rollbacks = rollbacks or Rollbacks()
            self.join = matching.Join(waiting, options, self.classes, rollbacks, share)
            self._planner = self.join.plan
        memos = WHOLE_MEMOS if joins or delay else MEMO_HEADS if share else NO_MEMOS
        self._runner = Runner(
            model, options, self.classes, ranked, keeps_memos=memos, keeps_receipts=joins or share
        )
        self._warm_up()

    def process(self, batch: Batch, follow: Follow | None = None) -> Outcome:
        """Predict and learn as much of a batch as memory allows. The outcome holds the rest."""
        job, parsed = self._runner.job, self._parser.read(batch)
        with self.model.lock:
            self._admit(parsed)
            plan = planning.plan_batch(parsed, self._planner, job)
            self.setup.observe(parsed)
            outcome = self._runner.run(parsed, plan, follow, partial(self._read_ahead, batch))
            plan.remember()
            if self.delta:
                self.delta.record(parsed.parser.features, job, plan.steps)
            outcome.drifts = job.drifts + self.model.engine.watch_for_drift()
        if self._notices:
            self._notices.after_batch(outcome.drifts)
        return outcome

    def check_setup(self, final: bool = False) -> None:
        """Raise if the first messages (or all of them, when `final`) show a wrong set-up."""
        self.setup.check(final)
        if final and self._notices:
            self._notices.check_priors()

    def close(self) -> None:
        if self.join:
            self.join.store.close()

    def _admit(self, parsed: ParsedBatch) -> None:
        """Give each row its class, and find how many rows can be learned at once."""
        statistics = self.model.engine.statistics
        admission = planning.Admission(parsed, statistics, recalls=self.join is not None)
        problems = parsed.problems if self._learns else dict(parsed.problems)
        labels = parsed.parser.picked(self.options.label)
        parsed.labels = self.classes.read(labels, problems, admission.admits_class)
        planning.fit_memos(parsed, statistics, self._runner.job.state["keeps_memos"], self.memory)

    def _read_ahead(self, batch: Batch) -> None:
        """Have another thread read and prepare the batch after this one, while the kernel runs."""

        def prepare(following: Batch) -> None:
            self._parser.prepare(following)
            if self._learns:
                self.model.engine.statistics.claim_ahead()

        if batch.read_ahead:
            batch.read_ahead(prepare)

    def _warm_up(self) -> None:
        """Load the kernels and claim memory, so that the first batch is no slower than the rest."""
        job, parser = self._runner.job, self._parser.read(END).parser
        parser.messages().packed()
        self.classes.read(parser.messages(), {}, lambda _: False)
        with self.model.lock:
            self.model.engine.run(parser.features, job, 0, 0)
            if self._learns:
                self.model.engine.statistics.reserve(_RESERVED_TERMS)
                for parser in self._parser.parsers:
                    parser.reserve(_RESERVED_ROWS)
                job.claim(steps=_RESERVED_ROWS, top=_RESERVED_ROWS)
                adwin_class()
                list_judged(job.plan(0), np.zeros(0, SCORED))


def _check_options(
    model: NaiveBayes, options: StreamOptions, *, learns: bool, delays: bool, joins: bool
) -> None:
    if options.learns_from_silence and not joins:
        raise SettingsError("learning from silence needs late labels: --labels-topic or --labels")
    if joins and not learns:
        raise SettingsError("--no-learn has no use for late labels")
    if delays and joins:
        raise SettingsError("--delay cannot be used with late labels")
    if clashes := set(options.passthrough) & set(RESERVED_NAMES) - ({options.id} & {"id"}):
        raise SettingsError(f"--passthrough {min(clashes)} would hide that key of a prediction")
    if model.declared_kinds().get(options.label, IGNORED) != IGNORED:
        raise SettingsError(f"{options.label!r} is the label, so it cannot be a field too")
