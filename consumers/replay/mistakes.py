"""The wrong predictions that a model was surest of."""

import heapq
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any

import numpy as np

from streamnb.consumers.outputs.rejects import place
from streamnb.consumers.pipeline.outcome import Outcome, Scored
from streamnb.consumers.stream.batch import Batch
from streamnb.consumers.stream.fields import flatten
from streamnb.evaluation.explanation import Explanation, explain
from streamnb.models.base import NaiveBayes
from streamnb.support.packing import pack

_KEPT = 200


@dataclass(order=True)
class Mistake:
    confidence: float
    number: int
    """Among labelled messages. Of two that are as confident, the later says more."""
    label: str
    prediction: str
    place: str
    fields: dict[str, Any]
    explanation: Explanation = field(default_factory=Explanation)


class Mistakes:
    def __init__(self) -> None:
        self._heap: list[Mistake] = []
        self._seen = 0

    def add(self, batch: Batch, outcome: Outcome, scored: Scored) -> None:
        least = self._heap[0].confidence if len(self._heap) == _KEPT else 0
        wrong = (scored.truth != scored.predicted) & (scored.predicted >= 0) & (scored.row >= 0)
        found = np.flatnonzero(wrong & (scored.confidence >= least))
        for index in found[np.argsort(scored.confidence[found], kind="stable")[-_KEPT:]].tolist():
            row = int(scored.row[index])
            mistake = Mistake(
                float(scored.confidence[index]),
                self._seen + index,
                outcome.classes[scored.truth[index]],
                outcome.classes[scored.predicted[index]],
                PurePath(place(batch.origin.position(row))).name if row < batch.size else "",
                flatten(outcome.message(row)),
            )
            push = heapq.heappushpop if len(self._heap) == _KEPT else heapq.heappush
            push(self._heap, mistake)
        self._seen += len(scored.truth)

    def explained(self, model: NaiveBayes, count: int) -> list[Mistake]:
        """Explained by the final model less that message, which would otherwise vouch for itself.

        Those that it still gets wrong come first: the rest only show that it had yet to learn.
        """
        model, used = model.copy(), {summary.name for summary in model.fields}
        reader = model.stream_parser([], ignore=[])
        explained = []
        for mistake in sorted(self._heap, reverse=True):
            fields = {name: value for name, value in mistake.fields.items() if name in used}
            with _unlearned(model, fields, mistake.label):
                reader.read(pack([fields]))
                explanation = explain(model.engine, reader.features, 0)
            explained.append(replace(mistake, fields=fields, explanation=explanation))
        return sorted(explained, key=lambda m: m.explanation.prediction == m.label)[:count]


@contextmanager
def _unlearned(model: NaiveBayes, fields: dict[str, Any], label: str) -> Iterator[None]:
    done = False
    # A model that forgets holds only a part of the message by now.
    if model.half_life is None:
        with suppress(ValueError):
            model.unlearn_one(fields, label)
            done = True
    yield
    if done:
        model.learn_one(fields, label)
