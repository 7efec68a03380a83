"""Predictions from the stream's own model that leave no trace in it."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamnb.consumers.labels.classes import NO_LABEL, Classes
from streamnb.consumers.outputs.predictions import predictions
from streamnb.consumers.pipeline.learner import Learner
from streamnb.consumers.pipeline.loop import consume
from streamnb.consumers.pipeline.outcome import Outcome
from streamnb.consumers.stream.batch import Batch, Origin
from streamnb.inputs.parser import Values
from streamnb.models.base import NaiveBayes
from streamnb.support.packing import pack


class Predictor:
    """Decides as `stream` does. For one thread at a time, which may be other than the stream's."""

    def __init__(self, stream: Learner) -> None:
        self.stream = stream
        self._options = replace(
            stream.options, label_map=None, default_label=None, confirm_predictions=False
        )
        model = cast(NaiveBayes, _WithOwnNotes(stream.model))
        self._learner = Learner(model, self._options, learn=False)
        self._learner.classes = _Unlabelled(stream)

    def predict(self, messages: list[Any], explain: bool) -> tuple[list[bytes], dict[int, str]]:
        """A JSON object for each message, and why any has an error in place of a prediction."""
        batch = Batch(pack(messages), len(messages), cast(Origin, None))
        self._learner.options = replace(self._options, explain=explain or self._options.explain)
        answers: list[bytes] = []
        rejects: dict[int, str] = {}

        def answer(part: Batch, outcome: Outcome) -> None:
            first = len(answers)
            answers.extend(predictions(outcome, {}))
            for row, reason in outcome.rejects.items():
                answers.insert(first + row, msgspec.json.encode({"error": reason}))
                rejects[first + row] = reason

        with self.stream.model.lock:
            consume([batch], self._learner.process, answer)
        return answers, rejects


@functools.cache
def compile_explaining(kind: type[NaiveBayes]) -> None:
    """On a model of its own: a first compile under the stream's lock would stop the stream."""
    model = kind()
    for label in ("one", "other"):
        model.learn_one({"x": 1.0}, label)
    model.explain_one({"x": 1.0})


class _WithOwnNotes:
    """The model, but for the notes that a Learner writes in and a checkpoint saves."""

    def __init__(self, model: NaiveBayes) -> None:
        self._model = model
        self.notes: dict[str, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)


class _Unlabelled(Classes):
    """Reads no labels, since one would add a class or be judged by the drift detector."""

    def __init__(self, stream: Learner) -> None:
        super().__init__(stream.model, replace(stream.options, label_map=None))
        self._stream = stream

    def read(
        self, labels: Values, problems: dict[int, str], admits: Callable[[int], bool]
    ) -> NDArray[np.int32]:
        return np.full(len(labels.starts), NO_LABEL, np.int32)

    def find(self, label: str) -> int:
        return self._stream.classes.find(label)  # It has the label map.
