"""Which labels a model lacks because it was rolled back. A correction must not take those away."""

import secrets
from collections.abc import Mapping
from typing import Any

from streamnb.consumers.labels.waiting import Fate
from streamnb.consumers.stream.offsets import NestedOffsets, nest, unnest

Notes = Mapping[str, Any]

_BY_OFFSET = "rolled_back_offsets"
_BY_CLOCK = "rolled_back"
"""For fates that were stored without a source. Many labels can share a moment, so it is inexact."""
_LATEST = "latest_rollback"
ROLLBACK_NOTES = _BY_OFFSET, _BY_CLOCK, _LATEST


def note_rollback(then: Notes, now: Notes) -> dict[str, Any]:
    """The notes of a model that goes back from `now` to `then`, and keeps its place."""
    offsets = [notes["offsets"] for notes in (then, now)]
    clocks = [notes.get("clock", 0.0) for notes in (then, now)]
    return {
        **now,
        _BY_OFFSET: [*then.get(_BY_OFFSET, []), offsets],
        _BY_CLOCK: [*then.get(_BY_CLOCK, []), clocks],
        _LATEST: secrets.token_hex(8),
    }


def latest_rollback(notes: Notes) -> str:
    """What tells a model from those that were given up for it."""
    return str(notes.get(_LATEST, ""))


def extend_rollback(notes: Notes, offsets: NestedOffsets) -> None:
    """A running group reads on until the rollback reaches it, and gives that up too."""
    if _BY_OFFSET in notes:
        ends = notes[_BY_OFFSET][-1]
        ends[1] = nest(unnest(ends[1]) | unnest(offsets))


def was_rolled_back(fate: Fate, notes: Notes) -> bool:
    if fate.source is None:
        return any(start < fate.applied <= end for start, end in notes.get(_BY_CLOCK, ()))
    topic, partition, offset = fate.source
    for stretch in notes.get(_BY_OFFSET, ()):
        start, end = (offsets.get(topic, {}).get(str(partition), 0) for offsets in stretch)
        if start <= offset < end:
            return True
    return False
