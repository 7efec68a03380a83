"""What came of a batch."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamnb.consumers.labels.plan import Unmatched
from streamnb.consumers.stream.batch import Batch
from streamnb.consumers.stream.books import Books
from streamnb.evaluation.explanation import Explanation
from streamnb.inputs.parser import Values
from streamnb.kernels.runtime.compiler import Floats, Integers, RecordArray
from streamnb.kernels.scoring.steps import SCORED, list_judged

RESERVED_NAMES = (
    *("id", "prediction", "confidence", "proba", "unsure", "learned"),
    *("topic", "partition", "offset", "note", "explanation"),
)
"""A written prediction may have these keys, so no field that is passed through may."""


class Scored(NamedTuple):
    """Labelled messages, each judged on the prediction made at the time."""

    truth: NDArray[np.int32]
    predicted: NDArray[np.int32]  # The class is -1 if there was no prediction.
    confidence: Floats
    truth_probability: Floats
    positive_probability: Floats  # The probability of `--positive`, or else of class 0.
    row: NDArray[np.int32]  # An earlier batch's message comes after this batch's rows.


@dataclass
class Outcome:
    """What came of a batch, or of as much of one as could be learned at once."""

    batch: Batch
    rest: list[Batch]  # What is left of the batch that was given, to be processed next.
    books: Books
    rejects: dict[int, str]
    unmatched: list[Unmatched]  # Labels, mostly of earlier batches, whose message never came.
    classes: list[str]
    steps: RecordArray
    top: RecordArray
    published: Integers
    messages: Values
    ids: Values
    min_confidence: float
    drifts: list[int] = field(default_factory=list)  # Each drift is given as the model's age at it.
    passthrough: dict[str, Values] = field(default_factory=dict)
    explanations: list[Explanation] = field(default_factory=list)

    @property
    def predicted(self) -> NDArray[np.int32]:
        """Return the rows that have a prediction."""
        return self.steps["row"][self.published]

    @property
    def best(self) -> NDArray[np.int32]:
        return self.steps["predicted"][self.published]

    @property
    def confidence(self) -> Floats:
        return self.steps["confidence"][self.published]

    @cached_property
    def _stock(self) -> tuple[Scored, int]:
        scored = np.empty(len(self.steps), SCORED)
        judged, learned = list_judged(self.steps, scored)
        return Scored(*map(scored[:judged].__getitem__, Scored._fields)), learned

    @property
    def scored(self) -> Scored:
        return self._stock[0]

    @property
    def learned(self) -> int:
        """Return how many messages were learned, less those unlearned."""
        return self._stock[1]

    def message(self, row: int) -> Any:
        return self.messages.decoded([row])[0]
