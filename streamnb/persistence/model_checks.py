"""Checks that what a model file holds is safe to give to the kernels, which check no bounds.

Every limit lies beyond what learning can reach. Sums are not compared with each other, because
rounding, forgetting and unlearning let them disagree. A failed check raises ValueError.
"""

import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamnb.engine.drift import MAX_HISTORY
from streamnb.engine.snapshot import KINDS, Snapshot
from streamnb.engine.storage import DRIFT_BLOCKS
from streamnb.kernels.adaptive import tuning
from streamnb.kernels.parsing.cells import MAX_COUNT, MAX_NAME_BYTES, PRIOR
from streamnb.kernels.parsing.tokenizer import MAX_WORD_BYTES
from streamnb.kernels.runtime.vectors import WIDTH
from streamnb.kernels.scoring.stream import DRIFT_BLOCK
from streamnb.kernels.tables.layout import CLASS_FIELD, MASS, MAX_CLASSES, TUNING, VIEWS, WEIGHT
from streamnb.text.settings import MAX_NGRAMS
from streamnb.text.wordlists import UserWord


class Range(NamedTuple):
    low: float
    high: float
    whole: bool = False
    nan: bool = False
    """Whether NaN is allowed too."""


_MAX_AGE = 2**52
"""From twice this, a float no longer counts single messages."""

_ANY = Range(-np.inf, np.inf, nan=True)
_FINITE = Range(-sys.float_info.max, sys.float_info.max)
_AGE = Range(-_MAX_AGE, _MAX_AGE)
_TALLY = Range(0, _MAX_AGE, whole=True)
_SCORE = Range(0, _MAX_AGE)
_FLAG = Range(0, 1, whole=True)
_SHARE = Range(0, 1)
_SHORT = Range(0, 2**16 - 1, whole=True)
_BYTE = Range(0, 255, whole=True)
# These three leave room to square a distance and weigh it without overflow.
_WEIGHT, _MEAN, _M2 = Range(0, 1e100), Range(-1e130, 1e130), Range(0, 1e300)

_COLUMNS = {
    "messages": Range(0, 2**63 - 1024, whole=True),  # The largest float that fits in an int64.
    "fields.kinds": Range(0, len(KINDS) - 1, whole=True),
    "fields.name_sizes": Range(0, MAX_NAME_BYTES, whole=True),
    "fields.names": _BYTE,
    "fields.stamps": _FINITE,
    "fields.recent_stamps": _FINITE,
    "fields.totals": _FINITE,  # Each of its rows has a range of its own.
    "fields.pooled.weight": _WEIGHT,
    "fields.pooled.mean": _MEAN,
    "fields.pooled.m2": _M2,
    "fields.blend.weight": Range(-_MAX_AGE, _MAX_AGE, nan=True),
    "fields.blend.squares": Range(0, np.inf, nan=True),
    "terms.fields": _SHORT,
    "terms.text_sizes": Range(0, MAX_NGRAMS * (MAX_WORD_BYTES + 1), whole=True),
    "terms.text": _BYTE,
    "terms.documents": _WEIGHT,
    "terms.missed": _WEIGHT,
    "terms.stamps": _FINITE,
    "terms.row_sizes": Range(0, MAX_CLASSES, whole=True),
    "terms.labels": _SHORT,
    "terms.counts": _WEIGHT,
    "terms.extras": Range(-_WEIGHT.high, _WEIGHT.high),
    "held": _ANY,
}
_PROGRESS = {
    "age": _AGE,
    "time": _FINITE,
    "unconfirmed_time": _FINITE._replace(nan=True),
    "times_agreed": _FLAG,
    "restarted": _AGE,
    "judged": Range(0, DRIFT_BLOCK * DRIFT_BLOCKS, whole=True),
    "errors": _TALLY,
    "pause_at": Range(-_MAX_AGE, np.inf),
    "reported_fields": _FLAG,
    "classes": Range(0, MAX_CLASSES, whole=True),
}
_TUNING = dict.fromkeys(TUNING.names or (), _TALLY) | {
    **dict.fromkeys(("fast_error", "slow_error", "wobble"), _SHARE),
    **dict.fromkeys(("run_share", "run_chance"), Range(0, np.inf)),
    "round_opened": _AGE,
    "halvings": Range(0, 61, whole=True),
    "held": Range(0, tuning.MAX_HELD, whole=True),
    "held_floats": Range(0, tuning.MAX_HELD_FLOATS - WIDTH, whole=True),
}
_STANDBY = {"ends_at": _FINITE, "is_older": _FLAG, "errors": _SCORE, "rival_errors": _SCORE}


def require(condition: object, what: str) -> None:
    if not condition:
        raise ValueError(f"its tables disagree about {what}")


def _check(name: str, values: NDArray[Any], allowed: Range) -> None:
    if allowed.nan:
        values = values[~np.isnan(values)]
    if (
        values.size
        and not allowed.low <= values.min().item() <= values.max().item() <= allowed.high
    ):
        raise ValueError(f"{name} is out of range")
    if allowed.whole and values.dtype.kind == "f" and (values % 1).any():
        raise ValueError(f"{name} is not a whole number")


def check_column(name: str, stored: NDArray[Any]) -> None:
    """Check a column as it is stored, before a change of type can hide what is wrong."""
    _check(name, stored, _COLUMNS[name])


def _check_numbers(name: str, values: object, allowed: Range) -> None:
    if not isinstance(values, list) or not all(isinstance(each, int | float) for each in values):
        raise ValueError(f"{name} is missing, or is not a number")
    _check(name, np.array(values, np.float64), allowed)


def _check_counters(counters: object, ranges: Mapping[str, Range]) -> None:
    for name, allowed in ranges.items():
        _check_numbers(name, [counters.get(name) if isinstance(counters, dict) else None], allowed)


def check_statistics(snapshot: Snapshot) -> None:
    """Check a model's own statistics or its standby's. Each column has been checked alone."""
    progress, terms = snapshot.progress, snapshot.terms
    _check_counters(progress, _PROGRESS)
    _check_counters(progress.get("tuning"), _TUNING)
    _check_numbers("mistakes", progress.get("mistakes"), _TALLY)
    require(len(progress["mistakes"]) == DRIFT_BLOCKS, "recent mistakes")
    classes = progress["classes"]
    require(isinstance(classes, int) and classes <= len(snapshot.labels), "the classes")
    require(all(label == label for label in snapshot.labels), "a label that is NaN")
    require(sum(snapshot.messages.tolist()) < 2**63, "the number of messages")
    _check_fields(snapshot)
    if len(terms.fields):
        require(terms.fields.max() < len(snapshot.fields.kinds), "the fields of terms")
    if len(terms.labels):
        require(terms.labels.max() < classes, "the classes of terms")
    _check_held(snapshot)


def _check_fields(snapshot: Snapshot) -> None:
    totals = snapshot.fields.totals
    _check("a field's sum of counts", totals[:, MASS], _WEIGHT)
    moments = _WEIGHT, _MEAN, _M2
    for row, allowed in enumerate(moments, WEIGHT):
        _check("a field's weight, mean or M2", totals[:, row :: len(moments)], allowed)
    fields = list(zip(snapshot.field_names(), snapshot.fields.kinds.tolist(), strict=True))
    require(len(set(fields)) == len(fields), "the names of fields")
    priors = [field for field in fields if field[1] == PRIOR]
    require(not fields or priors == [fields[CLASS_FIELD]] == [("", PRIOR)], "the class weights")


def _check_held(snapshot: Snapshot) -> None:
    """Walk the late labels and their memos as the kernels will."""
    held, counters, at = snapshot.held, snapshot.progress["tuning"], 0
    views = VIEWS * len(snapshot.fields.kinds)
    require(snapshot.fields.blend.shape[1] or not len(held), "late labels")
    for _ in range(int(counters["held"])):
        start = at + tuning.MEMO + 1
        require(start < len(held), "late labels")
        position, label, weight, classes, rows = held[at : start + 1].tolist()
        require(abs(position) <= 2**63 and 0 <= weight <= MAX_COUNT, "late labels")
        require(0 <= label < len(snapshot.labels), "late labels")
        require(0 <= classes <= MAX_CLASSES and 1 <= rows <= len(held), "late labels")
        width = int(classes) + 1
        at = start + (int(rows) + 1) * width
        require((held[start + width : at : width] < views).all(), "late labels")
    require(at == len(held) == counters["held_floats"], "late labels")


def check_engine(snapshot: Snapshot) -> None:
    """Check what only the statistics in charge carry: evictions, drift and the standby."""
    progress, standby = snapshot.progress, snapshot.standby
    _check_counters(progress, {"evicted": Range(0, _FINITE.high, whole=True)})
    _check_numbers("block_errors", progress.get("block_errors"), _SCORE)
    require(len(progress["block_errors"]) < MAX_HISTORY, "recent errors")
    if standby:
        _check_counters(progress.get("standby"), _STANDBY)
        require(snapshot.fields.blend.shape[1] and standby.fields.blend.shape[1], "the standby")
        # It is given class numbers, not labels.
        shared = snapshot.labels[: len(standby.labels)]
        require(repr(shared) == repr(standby.labels), "the standby's classes")


def check_delta(snapshot: Snapshot) -> None:
    """Check that a delta's messages cannot age the model that takes it beyond the limit."""
    require(snapshot.messages.sum() <= _MAX_AGE >> 12, "the number of messages")


def check_word_lists(settings: Mapping[str, Any]) -> None:
    """Check that the lists are not paths, and hold only what jieba takes when it is first used."""
    msgspec.convert(settings.get("stop_words"), list[str] | None)
    for _, frequency, _ in msgspec.convert(settings.get("user_dict"), list[UserWord] | None) or ():
        require(0 <= (frequency or 0) < 2**63, "a word's frequency")


def clear_overflow(snapshot: Snapshot) -> None:
    """Replace what overflowed in AdaptiveNB's tuning, as it can on numbers of extreme sizes."""
    snapshot.held[~np.isfinite(snapshot.held)] = 0
    blend = snapshot.fields.blend
    blend[np.isnan(blend["weight"])] = 0  # Which stands for the starting weight.
    blend["squares"] = np.fmin(blend["squares"], _FINITE.high)
