"""What came of a batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET, UnsetType
from numpy.typing import NDArray

from streamnb.explanation import Explanation
from streamnb.kernels.hashing import Records
from streamnb.kernels.steps import SCORED, take_stock
from streamnb.reader import Values

Unmatched = tuple[dict[str, Any], bytes, str]
"""A label's position, its bytes and why it was set aside."""

ONE_CLASS = "the model has learned only one class"

_encode = msgspec.json.Encoder().encode


class Scored(NamedTuple):
    """Labelled messages, each judged on the prediction made at the time."""

    truth: NDArray[np.int32]
    predicted: NDArray[np.int32]
    """-1 if there was no prediction."""
    confidence: NDArray[np.float64]
    truth_probability: NDArray[np.float64]
    positive_probability: NDArray[np.float64]
    """Of `--positive`, or else of class 0."""
    row: NDArray[np.int32]
    """Past the batch's own rows if the message came earlier; `message` still finds it."""


class _Prediction(msgspec.Struct, gc=False):
    id: Any
    prediction: str | None
    confidence: float | None
    proba: dict[str, float]
    unsure: bool
    learned: int | UnsetType = UNSET
    topic: str | UnsetType = UNSET
    partition: int | UnsetType = UNSET
    offset: int | UnsetType = UNSET
    note: str | UnsetType = UNSET
    explanation: dict[str, Any] | UnsetType = UNSET


RESERVED_NAMES = _Prediction.__struct_fields__


@dataclass
class Outcome:
    size: int
    rejects: dict[int, str]
    classes: list[str]
    steps: Records
    top: Records
    published: NDArray[np.int64]
    messages: Values
    ids: Values
    min_confidence: float
    drifts: list[int]
    """The model's age at each."""
    passthrough: dict[str, Values] = field(default_factory=dict)
    explanations: list[Explanation] = field(default_factory=list)
    expired: list[Unmatched] = field(default_factory=list)
    """Labels, mostly from earlier batches, whose message never came."""

    @property
    def predicted(self) -> NDArray[np.int32]:
        """The rows that have a prediction."""
        return self.steps["row"][self.published]

    @property
    def best(self) -> NDArray[np.int32]:
        return self.steps["predicted"][self.published]

    @property
    def confidence(self) -> NDArray[np.float64]:
        return self.steps["confidence"][self.published]

    @cached_property
    def _stock(self) -> tuple[Scored, int]:
        scored = np.empty(len(self.steps), SCORED)
        judged, learned = take_stock(self.steps, scored)
        return Scored(*map(scored[:judged].__getitem__, Scored._fields)), learned

    @property
    def scored(self) -> Scored:
        return self._stock[0]

    @property
    def learned(self) -> int:
        """Messages learned, less those unlearned."""
        return self._stock[1]

    def message(self, row: int) -> Any:
        return self.messages.decoded([row])[0]

    def predictions(self, extra: Mapping[str, Sequence[Any]] | None = None) -> list[bytes]:
        """A JSON object for each predicted row. `extra` gives its topic, partition and offset."""
        rows, top, names = self.predicted, self.top[self.published], [*self.classes, None]
        unsure = (self.steps["evidence"][self.published] == 0) | (
            self.confidence < self.min_confidence
        )
        width = min(len(self.classes), top.shape[1])
        labels = np.array(names, object)[top["label"][:, :width]].tolist()
        columns = [
            [UNSET if value is None else value for value in self.ids.decoded(rows)],
            map(names.__getitem__, self.best.tolist()),
            self.confidence.tolist(),
            map(dict, map(zip, labels, top["probability"][:, :width].tolist())),
            unsure.tolist(),
        ]
        if extra:
            columns.append(self.steps["learned"][self.published].tolist())
            columns += [extra["topic"], extra["partition"], extra["offset"]]
        predictions: list[Any] = list(map(_Prediction, *columns))

        for index in np.flatnonzero(top["label"][:, max(width, 2) - 1] < 0).tolist():
            _qualify(predictions[index])
        for prediction, explanation in zip(predictions, self.explanations, strict=False):
            prediction.explanation = explanation_record(explanation)
        if self.passthrough:
            copied = {name: values.decoded(rows) for name, values in self.passthrough.items()}
            predictions = [
                msgspec.to_builtins(prediction)
                | {name: values[index] for name, values in copied.items()}
                for index, prediction in enumerate(predictions)
            ]
        return list(map(_encode, predictions))


def _qualify(prediction: _Prediction) -> None:
    """A prediction from a model that knew fewer classes than there are now."""
    prediction.proba.pop(None, None)  # type: ignore[call-overload]
    if len(prediction.proba) < 2:
        prediction.note = ONE_CLASS if prediction.proba else UNSET
        prediction.confidence, prediction.proba, prediction.unsure = None, {}, True


def explanation_record(explanation: Explanation) -> dict[str, Any]:
    return {
        "for": explanation.prediction,
        "against": explanation.runner_up,
        "log_odds": explanation.log_odds,
        "contributions": explanation.shortened(),
    }
