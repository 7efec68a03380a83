"""Predictions as JSON."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from streamnb.consumers.outputs.lines import LineBuilder
from streamnb.consumers.pipeline.outcome import Outcome
from streamnb.evaluation.explanation import Explanation

ONE_CLASS = "the model has learned only one class"

Positions = Mapping[str, Sequence[Any]]  # Each prediction's topic, partition and offset.

_AT_ONCE = 2048  # The text of this many predictions stays in the processor's cache.


def prediction_lines(outcome: Outcome, positions: Positions | None = None) -> Iterator[bytes]:
    """Yield a line for each prediction, some at a time. `positions` also brings `learned`."""
    return map(LineBuilder.text, _in_pieces(outcome, positions))


def predictions(outcome: Outcome, positions: Positions | None = None) -> list[bytes]:
    """Return each prediction as a JSON object. `positions` also brings `learned`."""
    return list(chain.from_iterable(map(LineBuilder.separately, _in_pieces(outcome, positions))))


def _in_pieces(outcome: Outcome, positions: Positions | None) -> Iterator[LineBuilder]:
    for first in range(0, len(outcome.published), _AT_ONCE):
        yield _encode(outcome, slice(first, first + _AT_ONCE), positions)


def _encode(outcome: Outcome, span: slice, positions: Positions | None) -> LineBuilder:
    chosen = outcome.published[span]
    steps, top = outcome.steps.take(chosen), outcome.top.take(chosen, axis=0)
    lines, has_choice = LineBuilder(len(chosen)), top["label"][:, 1] >= 0
    lines.literal(b"{")
    ids = outcome.ids.decoded(steps["row"])
    if (missing := ids.count(None)) < len(ids):
        has_id = (
            np.array([value is not None for value in ids]) if missing else np.ones(len(ids), bool)
        )
        lines.literal(b'"id":', has_id)
        lines.values(ids, np.where(has_id, np.arange(len(ids)), -1))
        lines.literal(b",", has_id)
    lines.literal(b'"prediction":')
    lines.values([None, *outcome.classes], steps["predicted"] + 1)
    lines.literal(b',"confidence":')
    lines.literal(b"null", ~has_choice)
    lines.values_where(steps["confidence"][has_choice].tolist(), has_choice)
    lines.literal(b',"proba":{')
    for rank in range(min(len(outcome.classes), top.shape[1])):
        labels = np.where(has_choice, top["label"][:, rank], -1)
        listed = labels >= 0
        if rank:
            lines.literal(b",", listed)
        lines.values(outcome.classes, labels)
        lines.literal(b":", listed)
        lines.values_where(top["probability"][listed, rank].tolist(), listed)
    lines.literal(b'},"unsure":')
    unsure = (steps["evidence"] == 0) | (steps["confidence"] < outcome.min_confidence)
    lines.values([False, True], unsure | ~has_choice)

    if positions is not None:
        _add(lines, "learned", steps["learned"].tolist())
        for name, values in positions.items():
            _add(lines, name, values[span])
    note = b',"note":' + msgspec.json.encode(ONE_CLASS)
    lines.literal(note, ~has_choice & (top["label"][:, 0] >= 0))
    if outcome.explanations:
        _add(lines, "explanation", list(map(explanation_record, outcome.explanations[span])))
    for name, copied in outcome.passthrough.items():
        if name != "id":
            _add(lines, name, copied.decoded(steps["row"]))
    lines.literal(b"}")
    return lines


def _add(lines: LineBuilder, name: str, values: Sequence[Any]) -> None:
    lines.literal(b"," + msgspec.json.encode(name) + b":")
    lines.values(values)


def explanation_record(explanation: Explanation) -> dict[str, Any]:
    return {
        "for": explanation.prediction,
        "against": explanation.runner_up,
        "log_odds": explanation.log_odds,
        "contributions": explanation.shortened(),
    }
