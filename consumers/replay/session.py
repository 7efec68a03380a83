"""One pass over a stream, which every candidate predicts and then learns."""

import gc
import math
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from streamnb.consumers.files.known import listed, loose_name
from streamnb.consumers.outputs.rejects import Rejects
from streamnb.consumers.pipeline.loop import Sink, consume
from streamnb.consumers.pipeline.outcome import Outcome
from streamnb.consumers.replay.audit import are_serial_dates
from streamnb.consumers.replay.candidates import Candidate
from streamnb.consumers.replay.options import OutputOptions, ReplayOptions
from streamnb.consumers.replay.sample import Sample
from streamnb.consumers.replay.summary import CandidateScores, Scores, Summary
from streamnb.consumers.replay.trial import Trial
from streamnb.consumers.stream.batch import END, Batch
from streamnb.errors import SettingsError, StreamnbError
from streamnb.support.spans import parse_span

_LOWER_IS_BETTER = ("log_loss", "ece")


class Replay:
    """Runs every candidate over one stream. `cleanup` clears away their waiting messages."""

    def __init__(
        self,
        candidates: list[Candidate],
        options: ReplayOptions,
        output: OutputOptions,
        cleanup: ExitStack,
    ) -> None:
        self._options, self._stream = options, candidates[0].stream
        self._sample, self._records, self._messages = Sample(), 0, 0
        self.trials: list[Trial] = []  # After `run`, the best is first.
        delay = parse_span(options.delay) if options.delay else None
        for candidate in candidates:
            waiting = None
            if options.labels:
                waiting = Path(cleanup.enter_context(tempfile.TemporaryDirectory("-streamnb")))
            self.trials.append(Trial(candidate, delay, waiting, output, len(candidates) > 1))
            cleanup.callback(self.trials[-1].learner.close)

    def run(self, batches: Iterable[Batch], rejects: Rejects, *sinks: Sink) -> Summary:
        """Return the summary of the best candidate. Sinks see the first one's predictions."""

        def name_rejects(batch: Batch, outcome: Outcome) -> None:
            rejects.add(batch, outcome)
            if all(trial.learner.setup.is_over for trial in self.trials):
                rejects.say()

        # A full collection would walk every object that numba and river imported.
        gc.freeze()
        try:
            started = time.perf_counter()
            consume(chain(batches, [END]), self._process, name_rejects, *sinks)
            seconds = time.perf_counter() - started
        finally:
            gc.unfreeze()
        rejects.finish()
        return self._summary(seconds)

    def _process(self, batch: Batch) -> Outcome:
        """Give the first candidate as much of a batch as it takes, and the others the same."""
        first: Outcome | None = None
        bad_for_others: dict[int, str] = {}
        for trial in (trial for trial in self.trials if not trial.error):
            try:
                if first is None:
                    first = trial.process(batch)
                else:
                    bad_for_others = _rejects_of(trial, first.batch) | bad_for_others
            except StreamnbError as error:
                trial.error = str(error)
                if all(trial.error for trial in self.trials):
                    raise
        assert first
        if bad_for_others:
            first = replace(first, rejects=dict(sorted((bad_for_others | first.rejects).items())))
        taken, labels = first.batch, first.batch.from_labels
        self._records += taken.size
        self._messages += taken.size - (0 if labels is None else int(labels.sum()))
        self._sample.add(taken, first.messages, first.rejects)
        return first

    def _summary(self, seconds: float) -> Summary:
        fpr, sample = self._options.fpr, self._sample.messages()
        if not any(trial.evaluation.labelled or trial.evaluation.learned for trial in self.trials):
            raise StreamnbError(self._why_no_labels({name: None for m in sample for name in m}))
        compared = []
        if self._options.compare:
            scores = {trial: trial.scores(fpr) for trial in self.trials}
            self.trials.sort(key=lambda trial: (bool(trial.error), self._rank(scores[trial])))
            compared = [
                CandidateScores(**vars(scores[trial]), settings=trial.name, error=trial.error)
                for trial in self.trials
            ]
            if self.trials[0].is_scored and self._rank(compared[0]) == math.inf:
                raise SettingsError(f"--rank-by {self._options.rank_by} needs --positive")
        summary = self.trials[0].summary(self._records, self._messages, seconds, fpr, sample)
        summary.compared = compared
        summary.warnings += self._misreadings(summary, sample)
        summary.warnings += [f"Not ranked: {c.settings}: {c.error}." for c in compared if c.error]
        return summary

    def _misreadings(self, summary: Summary, sample: list[dict[str, Any]]) -> Iterator[str]:
        reads_time = self.trials[0].learner.needs_time and not self._options.time_format
        if reads_time and are_serial_dates([message.get(self._stream.time) for message in sample]):
            yield (
                f"The time field {self._stream.time!r} is read as seconds. If it holds a "
                "spreadsheet's dates, give --time-format serial."
            )
        unlabelled = summary.messages - summary.labelled - summary.rejected
        if 0 < unlabelled <= 2 < summary.labelled / 10 and not self._options.labels:
            yield (
                f"All rows but {unlabelled} have a label. A row of totals or units counts as a "
                "message, but is not learned."
            )

    def _rank(self, scores: Scores) -> float:
        metric = self._options.rank_by or "accuracy"
        value = getattr(scores.recall_at_fpr if metric == "recall" else scores, metric, None)
        if value is None:
            return math.inf
        return float(value if metric in _LOWER_IS_BETTER else -value)

    def _why_no_labels(self, fields: Iterable[str]) -> str:
        label, names = self._stream.label, list(fields)
        if not self._messages:
            return "there are no messages to replay"
        if self._options.labels:
            return (
                "no label was joined to a message: check --id, --label, --time and --label-wait. "
                f"The fields are {listed(names)}"
            )
        alike = next((n for n in names if loose_name(n) == loose_name(label) != n), None)
        remedy = (
            f"give --label {alike!r}" if alike and label not in names else "name one with --label"
        )
        return f"no message has a label in {label!r}. The fields are {listed(names)}: {remedy}"


def _rejects_of(trial: Trial, batch: Batch) -> dict[int, str]:
    """Take a candidate through the whole of a batch, and return the rows that are bad for it."""
    rejects: dict[int, str] = {}
    first = 0

    def note(part: Batch, outcome: Outcome) -> None:
        nonlocal first
        rejects.update((first + row, reason) for row, reason in outcome.rejects.items())
        first += part.size

    consume([batch], trial.process, note)
    return rejects
