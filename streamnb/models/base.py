"""River's classifier interface, on the same kernel that streams use."""

import math
import struct
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from river import base

from streamnb.engine.bulk import Answers, planned, predict_pieces, read_in_order
from streamnb.engine.job import Job
from streamnb.engine.unlearning import prepare_unlearn
from streamnb.errors import LimitError
from streamnb.evaluation.explanation import Explanation, explain
from streamnb.inputs.batches import InputRows, distinct_values, to_list
from streamnb.inputs.parser import CELLS, MessageParser, Routing
from streamnb.kernels.parsing.cells import COUNT, MAX_COUNT, TEXT
from streamnb.kernels.runtime.compiler import Floats
from streamnb.kernels.scoring.steps import LEARN, PREDICT
from streamnb.models.settings import CountSmoothing
from streamnb.models.store import StoredModel
from streamnb.support.packing import pack
from streamnb.text.settings import TextSettings

X = str | Mapping[Any, Any]
Time = float | datetime | None

_KEPT_BYTES = 2**25
_MOST_UNUSED = 0.25
_set_step = struct.Struct("=iiddi").pack_into
"""This sets a step's action, label, weight, time and source, much faster than numpy does."""


@dataclass(kw_only=True, eq=False, repr=False)
class NaiveBayes(StoredModel, base.Classifier):
    """The base class of every model, and a river classifier. Any thread may call any method.

    >>> import streamnb
    >>> model = streamnb.MultinomialNB()
    >>> model.learn_many(["invoice paid", "claim your prize"], ["ok", "junk"])
    >>> restored = streamnb.loads(model.to_bytes())
    >>> isinstance(restored, NaiveBayes), restored.predict_one("a prize")
    (True, 'junk')
    """

    _learning = LEARN  # The action of a step that learns.
    _multiclass = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._one = Job(ranks=1)
        self._step = self._one.arrays.steps.view(np.uint8).data
        self._best = self._one.arrays.top.view(np.int64).reshape(-1).data[1:2]
        self._kept: list[tuple[MessageParser, Job]] = []
        self._in_seconds = self.forgets_by_time

    def _more_tags(self) -> set[str]:
        return {base.tags.POSITIVE_INPUT} if self._routing.number_kind == COUNT else set()

    @property
    def _unlearns_exactly(self) -> bool:
        return self.half_life is None and self._text.weighting != "tfidf"

    def _live_classes(self) -> list[int]:
        statistics = self.engine.statistics
        live: list[int] = np.flatnonzero(statistics.class_weights).tolist()
        labels: list[Any] = statistics.labels
        try:
            return sorted(live, key=labels.__getitem__)
        except TypeError:
            return live

    @property
    def classes_(self) -> list[Any]:
        """Return the classes, sorted or, if they cannot be compared, in order of appearance."""
        with self.lock:
            return [self.engine.statistics.labels[number] for number in self._live_classes()]

    def _predict_one(self, x: X) -> None:
        features = self._parser.read_one(pack([x]))
        _set_step(self._step, 0, PREDICT, -1, 0.0, 0.0, -1)
        self.engine.run(features, self._one, 0, 1)

    def _seconds(self, t: Time) -> float:
        if not self._in_seconds:
            return 0.0
        seconds = time.time() if t is None else t.timestamp() if isinstance(t, datetime) else t
        if not math.isfinite(seconds):
            raise ValueError(f"a time must be finite: got {t!r}")
        return seconds

    def learn_one(self, x: X, y: Any, w: float = 1.0, *, t: Time = None, **kwargs: Any) -> None:
        """Learn a message with weight `w`. A half-life in time reads `t`, by default now.

        Here and in predicting, other keywords are ignored: river passes on whatever a stream has.
        """
        if kwargs:
            _check_keywords(kwargs)
        if not 0 <= w <= MAX_COUNT:
            raise _bad_weight(w)
        with self.lock:
            features = self._parser.read_one(pack([x]))
            if w:
                seconds = self._seconds(t) if self._in_seconds else 0.0
                statistics = self.engine.statistics
                label = statistics.numbers.get(y)
                if label is None or self._parser.counters[CELLS] > statistics.field_limit:
                    label = self._within_limits(partial(self._admit, y))
                _set_step(self._step, 0, self._learning, label, w, seconds, -1)
                self.engine.run(features, self._one, 0, 1)

    def _admit(self, label: Any) -> int:
        """Return the class number of the single message's label, if the model has room for both."""
        statistics = self.engine.statistics
        if problems := self._parser.too_wide(statistics.check_labels([label])):
            raise LimitError(problems[0])
        return statistics.number_of(label)

    def unlearn_one(self, x: X, y: Any, w: float = 1.0, *, t: Time = None) -> None:
        """Take back `learn_one`. Raises ValueError, changing nothing, if that was never learned."""
        if not 0 <= w <= MAX_COUNT:
            raise _bad_weight(w)
        with self.lock:
            features = self._parser.read_one(pack([x]))
            if w:
                seconds = self._seconds(t)
                prepare_unlearn(self.engine, self._parser, y, w, self._unlearns_exactly)
                _set_step(self._step, 0, LEARN, self.engine.statistics.numbers[y], -w, seconds, -1)
                self.engine.run(features, self._one, 0, 1)
                # New fields are ignored without an error, so their places are freed in good time.
                statistics = self.engine.statistics
                is_crowded = 2 * statistics.named_fields > statistics.field_limit
                if is_crowded and max(statistics.unused_shares()) > _MOST_UNUSED:
                    self._drop_unused()

    def predict_proba_one(self, x: X, **kwargs: Any) -> dict[Any, float]:
        with self.lock:
            self._predict_one(x)
            statistics = self.engine.statistics
            # The kernel leaves the probabilities in `scores`, with -1 for a class that has gone.
            scores = statistics.arrays.scores.tolist()
            probabilities = dict(zip(statistics.labels, scores, strict=False))
            if -1.0 in scores[: len(probabilities)]:
                return {label: p for label, p in probabilities.items() if p >= 0}
            return probabilities

    def predict_one(self, x: X, **kwargs: Any) -> Any:
        """Return the likeliest class, or None before anything is learned."""
        with self.lock:
            self._predict_one(x)
            best = self._best[0]
            return self.engine.statistics.labels[best] if best >= 0 else None

    def explain_one(self, x: X) -> Explanation:
        """Return what moved the decision between the two likeliest classes. Print it to read it."""
        with self.lock:
            return explain(self.engine, self._parser.read_one(pack([x])), 0)

    @property
    def _parser_factory(self) -> Callable[[], MessageParser] | None:
        """Return what makes parsers for other threads, which a user's tokenizer may not allow."""
        return None if callable(self._text.tokenizer) else self._own_parser

    @contextmanager
    def _scratch(self) -> Iterator[tuple[MessageParser, Job]]:
        """Lend working memory for a batch, and keep it for the next unless it has grown large."""
        parser, job = self._kept.pop() if self._kept else (self._own_parser(), Job(ranks=1))
        yield parser, job  # An exception may spoil them, so only success gives them back.
        if parser.nbytes + parser.features.nbytes <= _KEPT_BYTES:
            parser.let_go()
            job.let_go()
            self._kept.append((parser, job))

    def learn_many(self, X: Any, y: Any, w: Any = 1.0, *, t: Any = None, **kwargs: Any) -> None:
        """Learn each row in order, as `learn_one` would. If any row is bad, none is learned."""
        _check_keywords(kwargs)
        rows, (distinct, labels) = InputRows(X), distinct_values(y)
        if len(labels) != rows.size:
            raise ValueError(f"there are {rows.size:,} rows and {len(labels):,} labels")
        weights = _per_row("weights", np.asarray(w, np.float64), rows.size)
        for weight in weights[~((weights >= 0) & (weights <= MAX_COUNT))][:1]:
            raise _bad_weight(float(weight))
        times = list(map(self._seconds, to_list(t))) if np.ndim(t) else self._seconds(t)
        seconds = _per_row("times", np.asarray(times, np.float64), rows.size)

        def learn() -> None:
            statistics = self.engine.statistics
            classes = statistics.check_labels(distinct)
            with self._scratch() as (own, job):
                pieces, numbers = rows.pieces(own, classes), None
                for piece, parser in read_in_order(pieces, own, self._parser_factory):
                    for span, steps in planned(piece, job):
                        if numbers is None:  # Only now is every row known to be good.
                            statistics.add_labels(distinct)
                            numbers = np.array(list(map(statistics.numbers.get, distinct)))
                        steps["action"] = (weights[span] > 0) * self._learning
                        steps["label"], steps["weight"] = numbers[labels[span]], weights[span]
                        steps["time"] = seconds[span]
                        self.engine.run(parser.features, job, 0, len(steps))

        with self.lock:
            self._within_limits(learn)

    def _predict_many(self, rows: InputRows, classes: list[int]) -> Answers:
        table = np.empty((rows.size, len(classes)))
        answers = Answers(np.empty(rows.size, np.int64), table, np.array(classes, np.int64))
        with self._scratch() as (parser, job):
            pieces = rows.pieces(parser)
            predict_pieces(pieces, answers, self.engine, parser, job, self._parser_factory)
        return answers

    def predict_proba_many(self, X: Any, **kwargs: Any) -> Any:
        """Return probabilities by row and class, with classes in the order of `classes_`."""
        rows = InputRows(X)
        with self.lock:
            self.engine.finish_pending()
            table = self._predict_many(rows, self._live_classes()).probabilities
            return rows.answer_probabilities(table, self.classes_)

    def predict_many(self, X: Any, **kwargs: Any) -> Any:
        rows = InputRows(X)
        with self.lock:
            best = self._predict_many(rows, []).best
            labels = self.engine.statistics.labels if self.classes_ else [None]
            return rows.answer_labels(_label_array(labels)[best])


@dataclass(kw_only=True, eq=False, repr=False)
class CountModel(CountSmoothing, NaiveBayes, TextSettings):
    """The base of models that take a string, `{term: count}`, or a dict of text fields."""

    _routing = Routing(TEXT, COUNT, COUNT, declared_number_kind=COUNT)


def _check_keywords(given: Mapping[str, Any]) -> None:
    """Refuse other libraries' names for a weight, which must not be ignored."""
    for name in given.keys() & {"weight", "weights", "sample_weight"}:
        raise TypeError(f"a weight is given as w, not as {name}")


def _bad_weight(weight: float) -> ValueError:
    return ValueError(f"a weight must be from 0 to {MAX_COUNT}: got {weight!r}")


def _per_row(name: str, values: Floats, rows: int) -> Floats:
    if values.shape not in ((), (rows,)):
        raise ValueError(f"there are {rows:,} rows and {values.size:,} {name}")
    return np.broadcast_to(values, rows)


def _label_array(labels: Sequence[Hashable]) -> NDArray[Any]:
    """Return labels as an array of numbers or booleans if they are such, or else of objects."""
    if set(map(type, labels)) in ({int}, {float}, {bool}):
        return np.array(labels)
    return np.fromiter(labels, object, len(labels))
