"""Checks that what a model file holds is safe to give to the kernels, which check no bounds.

Every limit lies beyond what learning can reach. Sums are not compared with each other, because
rounding, forgetting and unlearning let them disagree. A failed check raises ValueError.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamnb.engine.drift import MAX_HISTORY
from streamnb.engine.snapshot import Snapshot
from streamnb.kernels.parsing.cells import PRIOR
from streamnb.kernels.tables import layout
from streamnb.kernels.tables.arrays import AMOUNT, FINITE, FLAG, MAX_AGE, TALLY, Bounds, require
from streamnb.kernels.tables.layout import MASS, MOMENT_BOUNDS, WEIGHT
from streamnb.text.wordlists import UserWord

_SCORE = Bounds(0, MAX_AGE)
_STANDBY = {"ends_at": FINITE, "is_older": FLAG, "errors": _SCORE, "rival_errors": _SCORE}


def check_values(name: str, values: NDArray[Any], allowed: Bounds) -> None:
    """Check numbers as they are stored, before a change of type can hide what is wrong."""
    if allowed.nan:
        values = values[~np.isnan(values)]
    if not values.size:
        return
    if not allowed.low <= values.min().item() <= values.max().item() <= allowed.high:
        raise ValueError(f"{name} is out of range")
    if allowed.whole and values.dtype.kind == "f" and (values % 1).any():
        raise ValueError(f"{name} is not a whole number")


def _check_numbers(name: str, values: object, allowed: Bounds) -> None:
    if not isinstance(values, list) or not all(isinstance(each, int | float) for each in values):
        raise ValueError(f"{name} is missing, or is not a number")
    check_values(name, np.array(values, np.float64), allowed)


def check_counters(counters: object, ranges: Mapping[str, Bounds]) -> None:
    """Check that a map from the header has a number within bounds for each name."""
    for name, allowed in ranges.items():
        _check_numbers(name, [counters.get(name) if isinstance(counters, dict) else None], allowed)


def check_statistics(snapshot: Snapshot) -> None:
    """Check a model's own statistics or its standby's. Each column has been checked alone."""
    progress, terms = snapshot.progress, snapshot.terms
    check_counters(progress, layout.SAVED_STATE)
    _check_numbers("mistakes", progress.get("mistakes"), TALLY)
    require(len(progress["mistakes"]) == layout.DRIFT_BLOCKS, "recent mistakes")
    classes = progress["classes"]
    require(isinstance(classes, int) and classes <= len(snapshot.labels), "the classes")
    require(all(label == label for label in snapshot.labels), "a label that is NaN")
    require(sum(snapshot.messages.tolist()) < 2**63, "the number of messages")
    _check_fields(snapshot)
    require((terms.fields < len(snapshot.fields.kinds)).all(), "the fields of terms")
    require((terms.labels < classes).all(), "the classes of terms")


def _check_fields(snapshot: Snapshot) -> None:
    totals = snapshot.fields.totals
    check_values("a field's sum of counts", totals[:, MASS], AMOUNT)
    for row, allowed in enumerate(MOMENT_BOUNDS.values(), WEIGHT):
        check_values("a field's weight, mean or M2", totals[:, row :: len(MOMENT_BOUNDS)], allowed)
    fields = list(zip(snapshot.field_names(), snapshot.fields.kinds.tolist(), strict=True))
    require(len(set(fields)) == len(fields), "the names of fields")
    priors = [field for field in fields if field[1] == PRIOR]
    require(
        not fields or priors == [fields[layout.CLASS_FIELD]] == [("", PRIOR)], "the class weights"
    )


def check_engine(snapshot: Snapshot) -> None:
    """Check what only the statistics in charge carry: evictions, drift and the standby."""
    progress, standby = snapshot.progress, snapshot.standby
    check_counters(progress, {"evicted": Bounds(0, FINITE.high, whole=True)})
    _check_numbers("block_errors", progress.get("block_errors"), _SCORE)
    require(len(progress["block_errors"]) < MAX_HISTORY, "recent errors")
    if standby:
        check_counters(progress.get("standby"), _STANDBY)
        # It is given class numbers, not labels.
        shared = snapshot.labels[: len(standby.labels)]
        require(repr(shared) == repr(standby.labels), "the standby's classes")


def check_word_lists(settings: Mapping[str, Any]) -> None:
    """Check that the lists are not paths, and hold only what jieba takes when it is first used."""
    msgspec.convert(settings.get("stop_words"), list[str] | None)
    for _, frequency, _ in msgspec.convert(settings.get("user_dict"), list[UserWord] | None) or ():
        require(0 <= (frequency or 0) < 2**63, "a word's frequency")
