"""Scores one model's predictions as they come."""

from typing import Any

import numpy as np

from streamnb.consumers.labels.classes import Classes
from streamnb.consumers.options.stream import DecisionOptions
from streamnb.consumers.pipeline.outcome import Outcome, Scored
from streamnb.consumers.replay.summary import Scores, WhenSure
from streamnb.consumers.stream.books import Books
from streamnb.evaluation.metrics import Metrics

_PENDING_ROWS = 2**15


class Evaluation:
    """Adds up one model's outcomes, and makes scores of them."""

    def __init__(self, classes: Classes, options: DecisionOptions) -> None:
        self._classes, self._positive = classes, options.positive
        self._min_confidence, self._sure, self._sure_hits = options.min_confidence, 0, 0
        self._metrics = Metrics()
        self._pending: list[Scored] = []
        self._pending_rows = 0
        self.labelled = self.learned = 0
        self.books = Books()
        self.drifts: list[int] = []

    def add(self, outcome: Outcome) -> None:
        scored = outcome.scored
        self.labelled += len(scored.truth)
        self.learned += outcome.learned
        self.books += outcome.books
        self.drifts += outcome.drifts
        # An update has a fixed cost, which many batches can share.
        self._pending.append(scored)
        self._pending_rows += 1 + len(scored.truth)
        if self._pending_rows > _PENDING_ROWS:
            self._update()

    def _update(self) -> None:
        if self._pending:
            scored = Scored(*map(np.concatenate, zip(*self._pending, strict=True)))
            self._metrics.update(*scored[:5], positive=self.positive)  # type: ignore[arg-type]
            self._pending, self._pending_rows = [], 0
            if self._min_confidence:
                sure = scored.confidence >= self._min_confidence
                self._sure += int(sure.sum())
                self._sure_hits += int((sure & (scored.truth == scored.predicted)).sum())

    @property
    def positive(self) -> int:
        """The class whose probability the outcomes report."""
        return 0 if self._positive is None else self._classes.find(self._positive)

    @property
    def metrics(self) -> Metrics:
        self._update()
        return self._metrics

    def scores(self, fpr: float) -> Scores:
        confusion, calibration = self.metrics.confusion, self.metrics.calibration
        scores = Scores(
            accuracy=confusion.accuracy,
            rolling_accuracy=self.metrics.curve.rolling_accuracy,
            macro_f1=confusion.macro_f1,
            kappa=confusion.kappa,
        )
        if calibration.counts.any():
            scores.log_loss, scores.ece = calibration.log_loss, calibration.error
        if self._min_confidence:
            scores.sure = WhenSure(self._sure / self.labelled, self._sure_hits / max(1, self._sure))
        ranking, positive, names = self.metrics.ranking, self.positive, self._classes.names
        if ranking.has_both_classes and (self._positive is not None or len(names) == 2):
            per_class = confusion.per_class()
            if self._positive is None and per_class[1].support <= per_class[0].support:
                ranking, positive = ranking.flipped(), 1
            scores.positive = names[positive]
            scores.roc_auc, scores.pr_auc = ranking.roc_auc, ranking.pr_auc
            scores.recall_at_fpr = ranking.at_false_positive_rate(fpr)
        return scores

    def details(self) -> dict[str, Any]:
        """Return the parts of a summary that go class by class."""
        confusion, names = self.metrics.confusion, self._classes.names
        by_support = sorted(confusion.per_class().items(), key=lambda item: -item[1].support)
        counts: dict[str, dict[str, int]] = {}
        pairs = sorted(confusion.pairs.items(), key=lambda item: (-item[1], item[0]))
        for (truth, predicted), count in pairs:
            counts.setdefault(names[truth], {})[names[predicted]] = count
        return {
            "baselines": {
                "majority": confusion.majority_accuracy,
                "repeat_last": self.metrics.repeat_accuracy,
            },
            "per_class": {names[index]: score for index, score in by_support},
            "confusion": counts,
        }
