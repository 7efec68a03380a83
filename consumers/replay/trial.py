"""One candidate's pass over a stream, and the summary of it."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from streamnb.consumers.files.known import listed
from streamnb.consumers.pipeline.learner import Learner
from streamnb.consumers.pipeline.outcome import Outcome, Scored
from streamnb.consumers.replay.audit import are_serial_dates, audit_fields
from streamnb.consumers.replay.candidates import Candidate
from streamnb.consumers.replay.mistakes import Mistakes
from streamnb.consumers.replay.options import OutputOptions, ReplayOptions
from streamnb.consumers.replay.summary import Scores, Summary, WhenSure
from streamnb.consumers.stream.batch import Batch
from streamnb.consumers.stream.books import Books
from streamnb.evaluation.metrics import Metrics
from streamnb.support.labels import label_text
from streamnb.support.spans import parse_span

_PENDING_ROWS = 2**15  # An update of the metrics has a fixed cost, which many batches can share.


class Trial:
    """One candidate as a replay runs it. `cleanup` clears away its waiting messages."""

    def __init__(
        self,
        candidate: Candidate,
        options: ReplayOptions,
        output: OutputOptions,
        cleanup: ExitStack,
        quiet: bool,
    ) -> None:
        delay, waiting = parse_span(options.delay) if options.delay else None, None
        if options.labels:
            waiting = Path(cleanup.enter_context(tempfile.TemporaryDirectory("-streamnb")))
        self.candidate, self.model = candidate, candidate.model.build()
        self._options, self._stream = options, candidate.stream
        ranked = bool(output.predictions)
        self.learner = Learner(
            self.model, self._stream, delay=delay, waiting=waiting, ranked=ranked, quiet=quiet
        )
        cleanup.callback(self.learner.close)
        self.metrics = Metrics()  # It lags behind the stream until `scores` is called.
        self.mistakes = Mistakes() if output.report else None
        self.error: str | None = None  # Why the candidate dropped out of a comparison.
        self.first_age, self._first_counts = self.model.learned, self.model.class_counts
        self.records = self.messages = self.labelled = self.learned = 0
        self._sure = self._sure_hits = self._pending_rows = 0
        self._pending: list[Scored] = []
        self._books = Books()
        self._drifts: list[int] = []

    def process(self, batch: Batch) -> Outcome:
        outcome = self.learner.process(batch)
        taken, scored = outcome.batch, outcome.scored
        self.learner.check_setup(final=taken.is_last)
        self.records += taken.size
        labels = 0 if taken.from_labels is None else int(taken.from_labels.sum())
        self.messages += taken.size - labels
        self.labelled += len(scored.truth)
        self.learned += outcome.learned
        self._books += outcome.books
        self._drifts += outcome.drifts
        self._pending.append(scored)
        self._pending_rows += 1 + len(scored.truth)
        if self._pending_rows > _PENDING_ROWS:
            self._update_metrics()
        if self.mistakes:
            self.mistakes.add(outcome)
        return outcome

    def _update_metrics(self) -> None:
        if not self._pending:
            return
        scored = Scored(*map(np.concatenate, zip(*self._pending, strict=True)))
        self.metrics.update(*scored[:5], positive=self._positive)  # type: ignore[arg-type]
        self._pending, self._pending_rows = [], 0
        sure = scored.confidence >= self._stream.min_confidence
        self._sure += int(sure.sum())
        self._sure_hits += int((sure & (scored.truth == scored.predicted)).sum())

    @property
    def _positive(self) -> int:
        """Return the class whose probability the outcomes report."""
        name = self._stream.positive
        return 0 if name is None else self.learner.classes.find(name)

    @property
    def is_scored(self) -> bool:
        """Return whether scores mean anything: with one class a model is always right."""
        return not self.error and self.labelled > 0 and len(self.model.class_counts) > 1

    def scores(self) -> Scores:
        if not self.is_scored:
            return Scores()
        self._update_metrics()
        confusion, calibration = self.metrics.confusion, self.metrics.calibration
        scores = Scores(
            accuracy=confusion.accuracy,
            rolling_accuracy=self.metrics.curve.rolling_accuracy,
            macro_f1=confusion.macro_f1,
            kappa=confusion.kappa,
        )
        if calibration.counts.any():
            scores.log_loss, scores.ece = calibration.log_loss, calibration.error
        if self._stream.min_confidence:
            scores.sure = WhenSure(self._sure / self.labelled, self._sure_hits / max(1, self._sure))
        ranking, positive, names = self.metrics.ranking, self._positive, self.learner.classes.names
        if ranking.has_both_classes and (self._stream.positive is not None or len(names) == 2):
            per_class = confusion.per_class()
            if self._stream.positive is None and per_class[1].support <= per_class[0].support:
                ranking, positive = ranking.flipped(), 1
            scores.positive = names[positive]
            scores.roc_auc, scores.pr_auc = ranking.roc_auc, ranking.pr_auc
            scores.recall_at_fpr = ranking.at_false_positive_rate(self._options.fpr)
        return scores

    def summary(self, seconds: float, sample: list[dict[str, Any]]) -> Summary:
        summary = Summary(
            **vars(self.scores()),
            model=self.model.name,
            messages=self.messages,
            labelled=self.labelled,
            labelled_share=self.labelled / max(1, self.messages),
            learned=self.learned,
            rejected=self._books.rejected + self._books.unmatched,
            records=self.records,
            outcomes=vars(self._books),
            seconds=seconds,
            classes={
                label_text(label): count - self._first_counts.get(label, 0)
                for label, count in self.model.class_counts.items()
            },
            drifts=self._drifts,
            fields=audit_fields(self.model, sample, self._stream.label),
        )
        if self.is_scored:
            self._add_classes(summary)
        summary.warnings = list(self._warnings(summary, sample))
        return summary

    def _add_classes(self, summary: Summary) -> None:
        """Fill in the parts of a summary that go class by class."""
        confusion, names = self.metrics.confusion, self.learner.classes.names
        summary.baselines["majority"] = confusion.majority_accuracy
        summary.baselines["repeat_last"] = self.metrics.repeat_accuracy
        by_support = sorted(confusion.per_class().items(), key=lambda item: -item[1].support)
        summary.per_class = {names[index]: score for index, score in by_support}
        pairs = sorted(confusion.pairs.items(), key=lambda item: (-item[1], item[0]))
        for (truth, predicted), count in pairs:
            summary.confusion.setdefault(names[truth], {})[names[predicted]] = count

    def _warnings(self, summary: Summary, sample: list[dict[str, Any]]) -> Iterator[str]:
        classes, options = list(summary.classes), self._options
        if len(classes) == 1:
            yield (
                f"The model has learned only one class, {classes[0]!r}, so it has no accuracy. "
                "If only one class is ever reported, give --labels and --default-label."
            )
        elif self.is_scored:
            yield from _doubts(summary, labels_are_late=bool(options.delay or options.labels))
        if self._positive < 0:
            positive = self._stream.positive
            yield f"--positive {positive!r} is not among the classes: {listed(classes)}."
        seen = {name for message in sample for name in message}
        seen |= {field.name for field in summary.fields}
        for name in self.model.declared_kinds():
            if not any(other == name or other.startswith(f"{name}.") for other in seen):
                yield f"The declared field {name!r} was not seen. There are {listed(sorted(seen))}."
        for field in summary.fields:
            for note in field.notes:
                yield f"The field {field.name!r} {note}."
        reads_time = self.learner.needs_time and not options.time_format
        if reads_time and are_serial_dates([message.get(self._stream.time) for message in sample]):
            yield (
                f"The time field {self._stream.time!r} is read as seconds. If it holds a "
                "spreadsheet's dates, give --time-format serial."
            )
        unlabelled = summary.messages - summary.labelled - summary.rejected
        if 0 < unlabelled <= 2 < summary.labelled / 10 and not options.labels:
            yield (
                f"All rows but {unlabelled} have a label. A row of totals or units counts as a "
                "message, but is not learned."
            )


def _doubts(summary: Summary, labels_are_late: bool) -> Iterator[str]:
    """Yield reasons not to take the accuracy at face value."""
    accuracy, (majority, repeat) = summary.accuracy or 0, summary.baselines.values()
    if accuracy <= majority:
        yield f"Always answering with the commonest class scores {majority:.2%}, which is no worse."
    runs = round((1 - repeat) * summary.labelled)
    if runs <= len(summary.per_class) <= summary.labelled / 10:
        yield "The log is sorted by label, which makes scores meaningless: put it in time order."
    elif max(majority, accuracy) < repeat and not labels_are_late:
        yield f"Repeating the previous label scores {repeat:.2%}, which is better."
    if len(summary.per_class) > max(20, summary.labelled / 2):
        yield f"There are {len(summary.per_class):,} classes, nearly one a message: check --label."
    spellings: dict[str, str] = {}
    for label in summary.per_class:
        if (first := spellings.setdefault(label.rstrip(".。,;!"), label)) != label:
            yield f"The classes {first!r} and {label!r} look alike; --label-map can merge them."
