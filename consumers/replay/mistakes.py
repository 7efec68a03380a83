"""The wrong predictions that a model was surest of."""

import heapq
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

import numpy as np

from streamnb.consumers.outputs.rejects import place
from streamnb.consumers.pipeline.outcome import Outcome
from streamnb.consumers.stream.fields import flatten
from streamnb.evaluation.explanation import Explanation, explain
from streamnb.models.base import NaiveBayes
from streamnb.support.packing import pack

_KEPT = 200


@dataclass(order=True)
class Mistake:
    """A message that was predicted wrongly."""

    confidence: float
    number: int  # Among labelled messages. Of two that are as confident, the later says more.
    label: str
    prediction: str
    place: str
    fields: dict[str, Any]
    explanation: Explanation = field(default_factory=Explanation)


class Mistakes:
    """Keeps a stream's most confident mistakes, for the report."""

    def __init__(self) -> None:
        self._surest: list[Mistake] = []  # The surest first.
        self._seen = 0

    def add(self, outcome: Outcome) -> None:
        batch, scored = outcome.batch, outcome.scored
        least = self._surest[-1].confidence if len(self._surest) == _KEPT else 0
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
            self._surest.append(mistake)
        self._surest = heapq.nlargest(_KEPT, self._surest)
        self._seen += len(scored.truth)

    def explained(self, model: NaiveBayes, count: int) -> list[Mistake]:
        """Return mistakes, each explained by the model less that message, lest it vouch for itself.

        Those that it still gets wrong come first: the rest only show that it had yet to learn.
        """
        model, used = model.copy(), {summary.name for summary in model.fields}
        parser = model.stream_parser([], ignore=[])
        for mistake in self._surest:
            mistake.fields = {name: value for name, value in mistake.fields.items() if name in used}
            with ExitStack() as undo:
                # A model that forgets holds only a part of the message by now.
                if model.half_life is None:
                    with suppress(ValueError):
                        model.unlearn_one(mistake.fields, mistake.label)
                        undo.callback(model.learn_one, mistake.fields, mistake.label)
                parser.read(pack([mistake.fields]))
                mistake.explanation = explain(model.engine, parser.features, 0)
        return sorted(self._surest, key=lambda m: m.explanation.prediction == m.label)[:count]
