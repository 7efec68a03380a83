"""One candidate's pass over a log, and the summary of it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from streamnb.consumers.files.known import listed
from streamnb.consumers.pipeline.learner import Learner
from streamnb.consumers.pipeline.outcome import Outcome
from streamnb.consumers.replay.audit import audit_fields
from streamnb.consumers.replay.candidates import Candidate
from streamnb.consumers.replay.evaluation import Evaluation
from streamnb.consumers.replay.mistakes import Mistakes
from streamnb.consumers.replay.options import OutputOptions
from streamnb.consumers.replay.summary import Scores, Summary
from streamnb.consumers.stream.batch import Batch
from streamnb.support.labels import label_text
from streamnb.support.spans import Span


class Trial:
    """One candidate as a replay runs it: its model, its learner and its scores."""

    def __init__(
        self,
        candidate: Candidate,
        delay: Span | None,
        waiting: Path | None,
        output: OutputOptions,
        quiet: bool,
    ) -> None:
        self.candidate, self.model = candidate, candidate.model.build()
        self.name = candidate.name or "as given"
        ranked = bool(output.predictions)
        self.learner = Learner(
            self.model, candidate.stream, delay=delay, waiting=waiting, ranked=ranked, quiet=quiet
        )
        self.evaluation = Evaluation(self.learner.classes, candidate.stream)
        self.mistakes = Mistakes() if output.report else None
        self.error: str | None = None  # Why the candidate dropped out of a comparison.
        self.first_age = self.model.learned
        self._labels_are_late = bool(delay or waiting)
        self._first_counts = self.model.class_counts

    def process(self, batch: Batch) -> Outcome:
        outcome = self.learner.process(batch)
        self.learner.check_setup(final=outcome.batch.is_last)
        self.evaluation.add(outcome)
        if self.mistakes:
            self.mistakes.add(outcome)
        return outcome

    @property
    def is_scored(self) -> bool:
        """Whether scores mean anything: with one class a model is always right."""
        return not self.error and self.evaluation.labelled > 0 and len(self.model.class_counts) > 1

    def scores(self, fpr: float) -> Scores:
        return self.evaluation.scores(fpr) if self.is_scored else Scores()

    def summary(
        self, records: int, messages: int, seconds: float, fpr: float, sample: list[dict[str, Any]]
    ) -> Summary:
        evaluation = self.evaluation
        summary = Summary(
            **vars(self.scores(fpr)),
            **evaluation.details() if self.is_scored else {},
            model=self.model.name,
            messages=messages,
            labelled=evaluation.labelled,
            labelled_share=evaluation.labelled / max(1, messages),
            learned=evaluation.learned,
            rejected=evaluation.books.rejected + evaluation.books.unmatched,
            records=records,
            outcomes=vars(evaluation.books),
            seconds=seconds,
            classes={
                label_text(label): count - self._first_counts.get(label, 0)
                for label, count in self.model.class_counts.items()
            },
            drifts=evaluation.drifts,
            fields=audit_fields(
                self.model.fields, sample, self.candidate.stream.label, self.model.declared_kinds()
            ),
        )
        summary.warnings = list(self._warnings(summary, sample))
        return summary

    def _warnings(self, summary: Summary, sample: list[dict[str, Any]]) -> Iterator[str]:
        classes, options = list(summary.classes), self.candidate.stream
        if len(classes) == 1:
            yield (
                f"The model has learned only one class, {classes[0]!r}, so it has no accuracy. "
                "If only one class is ever reported, give --labels and --default-label."
            )
        elif self.is_scored:
            yield from _doubts(summary, self._labels_are_late)
        if options.positive is not None and self.evaluation.positive < 0:
            yield f"--positive {options.positive!r} is not among the classes: {listed(classes)}."
        seen = {name for message in sample for name in message}
        seen |= {field.name for field in summary.fields}
        for name in self.model.declared_kinds():
            if not any(other == name or other.startswith(f"{name}.") for other in seen):
                yield f"The declared field {name!r} was not seen. There are {listed(sorted(seen))}."
        for field in summary.fields:
            for note in field.notes:
                yield f"The field {field.name!r} {note}."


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
