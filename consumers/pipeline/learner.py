"""The middle of the one loop: a batch is predicted and learned, and an outcome comes out."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from streamnb.consumers.labels.classes import NO_LABEL, Classes
from streamnb.consumers.labels.delay import Delay
from streamnb.consumers.labels.timing import Arrivals, AtOnce, Cut, Plan, Timing
from streamnb.consumers.options.stream import RETRACT, StreamOptions
from streamnb.consumers.outputs.predictions import RESERVED_NAMES
from streamnb.consumers.pipeline import limits
from streamnb.consumers.pipeline.limits import Admission, memo_bytes
from streamnb.consumers.pipeline.outcome import Outcome
from streamnb.consumers.pipeline.setup_check import TRIAL_MESSAGES, SetupCheck
from streamnb.consumers.stream.ahead import Parsers
from streamnb.consumers.stream.batch import Batch
from streamnb.consumers.stream.books import Books
from streamnb.consumers.stream.times import latest_believable_time, parse_time
from streamnb.engine.job import Job
from streamnb.errors import SettingsError, StreamnbError
from streamnb.evaluation.explanation import explain
from streamnb.inputs.parser import MessageParser, TooMuchToRead, Values
from streamnb.kernels.parsing.cells import IGNORED, MAX_COUNT
from streamnb.kernels.runtime.workspace import copied
from streamnb.kernels.scoring.steps import (
    LEARN,
    MEMO_HEADS,
    NO_MEMOS,
    SCORED,
    TOP,
    WHOLE_MEMOS,
    take_stock,
)
from streamnb.models.base import NaiveBayes
from streamnb.models.delta import DeltaRecorder
from streamnb.support.packing import pack
from streamnb.support.spans import Span

if TYPE_CHECKING:
    from streamnb.consumers.labels.join import Join

log = logging.getLogger("streamnb")

_FIELDS_LOGGED = 30
_RESERVED_ROWS, _RESERVED_TERMS = 2**11, 2**15
"""Any stream soon has this many, and growing up to it would stall the first batches."""
_FOLLOWED_STEPS = 2048
_FEW_ROWS = 16

Follow = Callable[[Outcome], None]
"""Given a batch's predictions in parts, as they are made. A part is good until the next batch."""


class Learner:
    """The same batches, however they are cut, always give the same model.

    `delay` holds labels back; `waiting` is a scratch folder in which to join late labels; `share`
    records what is learned for other workers. Predictions can be written out only if `ranked`.
    """

    def __init__(
        self,
        model: NaiveBayes,
        options: StreamOptions | None = None,
        *,
        learn: bool = True,
        delay: Span | None = None,
        waiting: Path | None = None,
        share: bool = False,
        ranked: bool = True,
    ) -> None:
        self.model, self.options = model, options or StreamOptions()
        options, joins = self.options, waiting is not None
        if (options.default_label is not None or options.confirm_predictions) and not joins:
            raise SettingsError(
                "learning from silence needs late labels: --labels-topic or --labels"
            )
        if joins and not learn:
            raise SettingsError("--no-learn has no use for late labels")
        if delay and joins:
            raise SettingsError("--delay cannot be used with late labels")
        if clashes := set(options.passthrough) & set(RESERVED_NAMES) - ({options.id} & {"id"}):
            raise SettingsError(f"--passthrough {min(clashes)} would hide that key of a prediction")
        own = [options.label, options.id, options.time, *filter(None, [options.weight])]
        own += [RETRACT] * joins
        if model.declared_kinds().get(options.label, IGNORED) != IGNORED:
            raise SettingsError(f"{options.label!r} is the label, so it cannot be a field too")
        model.notes["stream"] = {"case_sensitive_labels": options.case_sensitive_labels}
        self.needs_time = joins or model.forgets_by_time or bool(delay and delay.in_seconds)
        self._learns, self._ranked = learn, ranked
        picks = [*own, *options.passthrough]
        self._parsers = Parsers(*(model.stream_parser(picks, ignore=own) for _ in range(2)))
        self.classes = Classes(model, options)
        self.memory = limits.BATCH_MEMORY
        """The bytes of memos, and of recalled messages, past which a batch is split."""
        self._setup = SetupCheck(model.name)
        self._delta = DeltaRecorder(model) if share else None
        self._job = Job(
            keeps_memos=WHOLE_MEMOS if joins or delay else MEMO_HEADS if share else NO_MEMOS,
            keeps_receipts=joins or share,
            ranks=TOP if ranked else 1 + (options.threshold is not None),
            threshold=math.nan if options.threshold is None else options.threshold,
        )
        self._timing: Timing = Delay(delay) if delay else AtOnce(learn)
        self._join: Join | None = None
        if waiting is not None:
            from streamnb.consumers.labels import join

            self._timing = self._join = join.Join(
                waiting, options, self.classes, model.notes, share
            )
        self._fields_logged, self._has_time = 0, False
        self._unseen_priors = [] if isinstance(model.prior, str) else list(model.prior)
        self._load_kernels()

    @property
    def _parser(self) -> MessageParser:
        return self._parsers.current

    def _load_kernels(self) -> None:
        """So that the first batch is no slower than the rest."""
        self._parser.read(pack([]))
        self._parser.messages().packed()
        self.classes.read(self._parser.messages(), {}, lambda _: False)
        with self.model.lock:
            self.model.engine.run(self._parser.features, self._job, 0, 0)
            if self._learns:
                self.model.engine.statistics.reserve(_RESERVED_TERMS)
                for parser in self._parser, self._parsers.spare:
                    parser.reserve(_RESERVED_ROWS)
                self._job.claim(steps=_RESERVED_ROWS, top=_RESERVED_ROWS)
                take_stock(self._job.plan(0), np.zeros(0, SCORED))

    @property
    def waiting(self) -> Any:
        """The store of messages that wait for labels, if there is one."""
        return self._join and self._join.store

    @property
    def waiting_counts(self) -> tuple[int, int]:
        """Messages that wait for a label, and labels that wait for their message."""
        return self._join.counts if self._join else (0, 0)

    @property
    def watermark(self) -> float:
        """The time by which the waits for late labels have been ended."""
        return self._join.watermark if self._join else -math.inf

    def time_reached(self, partition: int) -> float:
        """Return the watermark that the stored waiting messages of a partition were left at."""
        return self._join.time_reached(partition) if self._join else -math.inf

    def process(self, batch: Batch, follow: Follow | None = None) -> Outcome:
        """Predict and learn as much of a batch as memory allows. The outcome holds the rest."""
        try:
            problems = self._parsers.read(batch) | batch.problems
        except TooMuchToRead as stop:
            first, later = batch.split(stop.row, stop.items)
            outcome = self.process(first, follow)
            outcome.rest.append(later)
            return outcome
        parser, job, options = self._parser, self._job, self.options
        weights, times = self._weights(problems), self._times(batch, problems)
        with self.model.lock:
            arrivals = self._admit(batch, problems, weights, times)
            unreadable = {} if self._setup.is_over else dict(problems)
            job.start()
            plan = self._timing.plan(arrivals, parser, job)
            cut = plan.cut or (Cut(arrivals.size) if arrivals.size < batch.size else None)
            taken, *rest = _split(batch, parser.messages(), cut) if cut else [batch]
            self._observe_setup(taken, unreadable)
            rejects = {row: problems[row] for row in sorted(problems) if row < taken.size}
            outcome = Outcome(
                batch=taken,
                rest=rest,
                books=_balanced_books(plan, len(rejects), taken.size),
                rejects=rejects,
                classes=self.classes.names,
                steps=plan.steps,
                top=job.arrays.top[: len(plan.steps) * self._ranked],
                published=plan.published,
                messages=parser.messages(),
                ids=parser.picked(options.id),
                min_confidence=options.min_confidence,
                passthrough={name: parser.picked(name) for name in options.passthrough},
            )
            self._run(batch, outcome, follow)
            self._timing.remember(plan, job)
            if self._delta:
                self._delta.record(parser.features, job, plan.steps)
            outcome.drifts = job.drifts + self.model.engine.watch_for_drift()
        for age in outcome.drifts:
            log.warning(f"Drift: the error rate rose at about {age:,} messages learned.")
        outcome.steps, outcome.top = copied(outcome.steps), copied(outcome.top)
        outcome.expired = self._join.take_unmatched() if self._join else []
        return outcome

    def _admit(
        self,
        batch: Batch,
        problems: dict[int, str],
        weights: NDArray[np.float64],
        times: NDArray[np.float64],
    ) -> Arrivals:
        """Give each row its class, and find how many rows can be learned at once."""
        parser, statistics = self._parser, self.model.engine.statistics
        admission = Admission(parser, statistics, problems, recalls=self._join is not None)
        labels = self.classes.read(
            parser.picked(self.options.label),
            problems if self._learns else dict(problems),
            admission.admits_class,
        )
        size, mean_memo = admission.size, 0.0
        if size and (keeps_memos := self._job.state["keeps_memos"]):
            totals = memo_bytes(parser, statistics, keeps_memos)[:size].cumsum()
            size = max(int(totals.searchsorted(self.memory, "right")), 1)
            mean_memo = totals[size - 1] / size
        return Arrivals(batch, size, problems, labels, weights, times, self.memory, mean_memo)

    def _run(self, batch: Batch, outcome: Outcome, follow: Follow | None) -> None:
        job, steps, positive = self._job, outcome.steps, self.options.positive
        job.state["positive"] = 0 if positive is None else self.classes.find(positive)
        if self.options.weight:
            steps["action"][steps["weight"] == 0] &= ~LEARN
        if batch.read_ahead:
            batch.read_ahead(self._prepare)
        engine, features, done = self.model.engine, self._parser.features, 0
        if self.options.explain:
            # A message is explained by the model as it was when it predicted it.
            for index in outcome.published.tolist():
                engine.run(features, job, done, index)
                outcome.explanations.append(explain(engine, features, steps["row"][index]))
                done = index
        elif follow and len(outcome.published) > _FOLLOWED_STEPS:
            done = self._run_in_parts(outcome, follow)
        engine.run(features, job, done, len(steps))
        self._log_fields()
        if self._unseen_priors and self.model.learned >= TRIAL_MESSAGES:
            self._check_priors()

    def _run_in_parts(self, outcome: Outcome, follow: Follow) -> int:
        """Each part is handed on as the kernel starts on the next. Returns the steps taken."""
        features, part, done = self._parser.features, None, 0
        for first in range(0, len(outcome.published), _FOLLOWED_STEPS):
            some = outcome.published[first : first + _FOLLOWED_STEPS]
            start, done = done, int(some[-1]) + 1
            features.extract_ahead(outcome.steps["row"][start:done])
            if part:
                follow(part)
            self.model.engine.run(features, self._job, start, done)
            part = replace(outcome, published=some)
        assert part
        follow(part)
        return done

    def _prepare(self, following: Batch) -> None:
        """In another thread, while the kernel runs."""
        self._parsers.prepare(following)
        if self._learns:
            self.model.engine.statistics.claim_ahead()

    def _check_priors(self) -> None:
        for label in self._unseen_priors:
            if self.classes.find(str(label)) == NO_LABEL:
                log.warning(f"The prior names {label!r}, which is not a class so far.")
        self._unseen_priors = []

    def _weights(self, problems: dict[int, str]) -> NDArray[np.float64]:
        weights = np.ones(self._parser.size)
        if not (self.options.weight and self._learns):
            return weights
        for row, value in enumerate(self._parser.picked(self.options.weight).decoded()):
            try:
                weight = 1.0 if value in (None, "") else float(value)
            except (ValueError, TypeError):
                weight = math.nan
            if 0 <= weight <= MAX_COUNT:
                weights[row] = weight
            else:
                problems.setdefault(
                    row, f"the weight must be a number, 0 or more: got {value!r:.40}"
                )
        return weights

    def _times(self, batch: Batch, problems: dict[int, str]) -> NDArray[np.float64]:
        if batch.times is not None:
            return _unless_future(batch.times)
        times = np.full(batch.size, math.nan)
        if self.needs_time and self._learns:
            for row, value in enumerate(self._parser.picked(self.options.time).decoded()):
                try:
                    if value not in (None, ""):
                        times[row], self._has_time = parse_time(value), True
                    elif not self._has_time:
                        raise ValueError("it is missing; name it with --time")
                except ValueError as error:
                    problems.setdefault(row, f"the time field {self.options.time!r}: {error}")
            times = _unless_future(times)
        return times

    def _observe_setup(self, batch: Batch, problems: dict[int, str]) -> None:
        if not self._setup.is_over:
            rows = self._parser.arrays.rows[: batch.size]
            has_fields = rows["last"] > rows["first"]
            if batch.from_labels is not None:
                has_fields |= batch.from_labels
            self._setup.observe(
                {r: why for r, why in problems.items() if r < batch.size}, has_fields
            )

    def _log_fields(self) -> None:
        count = self.model.engine.statistics.state["fields"]
        # Doubling keeps an endless stream of new names from flooding the log.
        if count > self._fields_logged and (
            count <= _FIELDS_LOGGED or count > 2 * self._fields_logged
        ):
            self._fields_logged = count
            names = [f"{field.name} ({field.kind})" for field in self.model.fields]
            more = f" and {len(names) - _FIELDS_LOGGED:,} more" * (len(names) > _FIELDS_LOGGED)
            if names and self._learns:
                log.info(f"Fields in use: {', '.join(names[:_FIELDS_LOGGED])}{more}.")

    def check_setup(self, final: bool = False) -> None:
        """Raise if the first messages (or all of them, when `final`) show a wrong set-up."""
        self._setup.check(final)
        if final:
            self._check_priors()

    @property
    def setup_checked(self) -> bool:
        """Whether enough messages have come for `check_setup` to have had its say."""
        return self._setup.is_over

    def take_delta(self) -> bytes | None:
        return self._delta.take() if self._delta else None

    def close(self) -> None:
        if self._join:
            self._join.store.close()


def _unless_future(times: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.where(times > latest_believable_time(), math.nan, times)


def _split(batch: Batch, messages: Values, cut: Cut) -> list[Batch]:
    """Return the rows before `cut`, and then the rest in one part or two.

    The rest is read again each time that it is cut, so a long one is halved.
    """

    def items(start: int, middle: int) -> tuple[bytes, bytes]:
        return messages.packed(slice(start, middle)), messages.packed(slice(middle, batch.size))

    taken, rest = batch.split(cut.row, items(0, cut.row), cut.last_wait)
    if rest.size <= 4 * max(taken.size, _FEW_ROWS):
        return [taken, rest]
    return [taken, *rest.split(rest.size // 2, items(cut.row, cut.row + rest.size // 2))]


def _balanced_books(plan: Plan, rejected: int, records: int) -> Books:
    """Return a batch's outcomes. Raise, before anything is committed, if a record has none."""
    books = replace(plan.labels or Books(), predicted=len(plan.published), rejected=rejected)
    if books.total != records:
        raise StreamnbError(
            f"the books do not balance: {records:,} records were read, but their outcomes are "
            f"{books}. This is a fault in streamnb; the batch was not committed"
        )
    return books
