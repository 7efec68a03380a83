"""Test-then-train metrics, updated a batch at a time in constant memory."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels.runtime.compiler import Floats, Integers

NO_PREDICTION = -1
LEAST_PROBABILITY = 1e-15
CALIBRATION_BINS = 15
ROLLING_WINDOW = 1000


@dataclass
class ClassScore:
    """How well one class was predicted. `support` counts the messages with its label."""

    precision: float
    recall: float
    f1: float
    support: int


class Confusion:
    """How often each class was taken for each other. Only pairs that occur are stored."""

    def __init__(self) -> None:
        self.pairs: Counter[tuple[int, int]] = Counter()  # By label and prediction.
        self._support: Counter[int] = Counter()
        self._guesses: Counter[int] = Counter()

    def update(self, truth: Integers, predicted: Integers) -> None:
        """Count some messages. One with `NO_PREDICTION` counts as wrong."""
        keys, counts = np.unique(truth.astype(np.int64) << 32 | predicted + 1, return_counts=True)
        for key, count in zip(keys.tolist(), counts.tolist(), strict=True):
            label, guess = key >> 32, (key & 0xFFFFFFFF) - 1
            self._support[label] += count
            if guess != NO_PREDICTION:
                self._guesses[guess] += count
                self.pairs[label, guess] += count

    @property
    def total(self) -> int:
        return self._support.total()

    @property
    def accuracy(self) -> float:
        return sum(self.pairs[label, label] for label in self._support) / self.total

    @property
    def majority_accuracy(self) -> float:
        """Return the accuracy of always answering with the class that turned out commonest."""
        return max(self._support.values()) / self.total

    @property
    def kappa(self) -> float:
        """Cohen's kappa is 0 for chance agreement and 1 for perfect agreement."""
        chance = sum(n * self._guesses[label] for label, n in self._support.items()) / self.total**2
        return (self.accuracy - chance) / (1 - chance) if chance < 1 else 0.0

    @property
    def macro_f1(self) -> float:
        return float(np.mean([score.f1 for score in self.per_class().values()]))

    def per_class(self) -> dict[int, ClassScore]:
        """Return the scores of each class that was a label or a prediction. 0/0 counts as 0."""
        scores = {}
        for label in sorted(self._support | self._guesses):
            hits = self.pairs[label, label]
            support, guesses = self._support[label], self._guesses[label]
            precision, recall = hits / max(1, guesses), hits / max(1, support)
            scores[label] = ClassScore(precision, recall, 2 * hits / (support + guesses), support)
        return scores


class Calibration:
    """Measures whether probabilities mean what they say."""

    def __init__(self) -> None:
        self.counts = np.zeros(CALIBRATION_BINS)
        self.confidence_sums = np.zeros(CALIBRATION_BINS)
        self.hits = np.zeros(CALIBRATION_BINS)
        self._loss = 0.0

    def update(self, right: NDArray[np.bool_], confidence: Floats, of_truth: Floats) -> None:
        bins = np.minimum(confidence * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(np.intp)
        self.counts += np.bincount(bins, minlength=CALIBRATION_BINS)
        self.confidence_sums += np.bincount(bins, confidence, CALIBRATION_BINS)
        self.hits += np.bincount(bins, right, CALIBRATION_BINS)
        self._loss -= np.log(np.maximum(of_truth, LEAST_PROBABILITY)).sum()

    @property
    def log_loss(self) -> float:
        return float(self._loss / self.counts.sum())

    @property
    def error(self) -> float:
        """Return the expected calibration error of the top label."""
        return float(np.abs(self.confidence_sums - self.hits).sum() / self.counts.sum())


@dataclass
class OperatingPoint:
    """The threshold with the best recall whose false-positive rate is within `limit`."""

    limit: float
    recall: float
    false_positive_rate: float
    threshold: float | None  # None if no threshold flags so few.


class Ranking:
    """How well the probability of one class sets it apart from the rest.

    Probabilities are counted in fine bins. Naive Bayes gives many that are within a hair of 0 or
    1, so the bins are equal intervals of asinh(log odds), which keeps those apart too.
    """

    _BINS = 2**17
    _REACH = 7.32  # asinh of the largest log odds that a float's probability can have

    def __init__(self) -> None:
        self._counts: Integers = np.zeros((2, self._BINS), np.int64)

    def update(self, is_positive: NDArray[np.bool_], probability: Floats) -> None:
        with np.errstate(divide="ignore"):
            position = np.arcsinh(np.log(probability / (1 - np.minimum(probability, 1))))
        bins = np.clip((position / self._REACH + 1) * (self._BINS / 2), 0, self._BINS - 1)
        np.add.at(self._counts.reshape(-1), is_positive * self._BINS + bins.astype(np.intp), 1)

    def flipped(self) -> "Ranking":
        """Return the ranking of the other class, where there are two."""
        other = Ranking()
        other._counts = self._counts[::-1, ::-1].copy()
        return other

    @property
    def has_both_classes(self) -> bool:
        return bool(self._counts.any(axis=1).all())

    @property
    def roc_auc(self) -> float:
        _, false, true = self._flagged()
        return float(np.trapezoid(np.r_[0, true / true[-1]], np.r_[0, false / false[-1]]))

    @property
    def pr_auc(self) -> float:
        """Return the area under the precision-recall curve, as average precision."""
        _, false, true = self._flagged()
        # Not `@`, after which BLAS keeps every other core spinning for a while.
        return float((np.diff(true, prepend=0) * true / (true + false)).sum() / true[-1])

    def at_false_positive_rate(self, limit: float) -> OperatingPoint:
        bins, false, true = self._flagged()
        allowed = np.count_nonzero(false / false[-1] <= limit)
        if not allowed:
            return OperatingPoint(limit, 0.0, 0.0, None)
        last = true.searchsorted(true[allowed - 1])
        log_odds = np.sinh((bins[last] / (self._BINS / 2) - 1) * self._REACH)
        threshold = float(np.exp(-np.logaddexp(0, -log_odds)))
        recall, rate = float(true[last] / true[-1]), float(false[last] / false[-1])
        return OperatingPoint(limit, recall, rate, threshold)

    def _flagged(self) -> tuple[Integers, Integers, Integers]:
        """Return the bins in use from the top, and the negatives and positives in or above each."""
        bins = np.flatnonzero(self._counts.any(axis=0))[::-1]
        false, true = self._counts[:, bins].cumsum(axis=1)
        return bins, false, true


class LearningCurve:
    """Right answers in each interval of a stream. Intervals double in length to stay few."""

    _POINTS = 512

    def __init__(self) -> None:
        self._interval = 1
        self._seen = 0
        self._hits: Integers = np.zeros(self._POINTS, np.int64)
        self._latest = np.zeros(0, np.bool_)

    def update(self, right: NDArray[np.bool_]) -> None:
        while self._seen + len(right) > self._interval * self._POINTS:
            self._hits = np.pad(self._hits[::2] + self._hits[1::2], (0, self._POINTS // 2))
            self._interval *= 2
        intervals = (self._seen + np.flatnonzero(right)) // self._interval
        self._hits += np.bincount(intervals, minlength=self._POINTS)
        self._seen += len(right)
        self._latest = np.concatenate([self._latest, right])[-ROLLING_WINDOW:]

    @property
    def rolling_accuracy(self) -> float:
        return float(self._latest.mean())

    def points(self) -> tuple[Integers, Integers]:
        """Return the messages so far and the right answers so far, at the end of each interval."""
        seen = np.minimum(np.arange(0, self._seen, self._interval) + self._interval, self._seen)
        return seen, self._hits[: len(seen)].cumsum()


class Metrics:
    """Every metric of one stream of labelled messages. Classes are numbered from 0."""

    def __init__(self) -> None:
        self.confusion = Confusion()
        self.calibration = Calibration()
        self.ranking = Ranking()
        self.curve = LearningCurve()
        self._repeats = 0
        self._last_label = NO_PREDICTION

    def update(
        self,
        truth: Integers,
        predicted: Integers,
        confidence: Floats,
        truth_probability: Floats,
        positive_probability: Floats,
        positive: int = 0,
    ) -> None:
        """Add messages. Those with no prediction are left out of the metrics of probabilities."""
        if not len(truth):
            return
        right, made = truth == predicted, predicted != NO_PREDICTION
        self.confusion.update(truth, predicted)
        self.curve.update(right)
        self.calibration.update(right[made], confidence[made], truth_probability[made])
        self.ranking.update(truth[made] == positive, positive_probability[made])
        self._repeats += int(np.count_nonzero(np.diff(truth, prepend=self._last_label) == 0))
        self._last_label = truth[-1]

    @property
    def repeat_accuracy(self) -> float:
        """Return the accuracy of always answering with the previous label."""
        return self._repeats / self.confusion.total
