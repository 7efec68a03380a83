"""Moves the moments that `kernels/inliers.py` sets aside in and out of snapshots."""

from collections.abc import Sequence
from typing import Any

from streamnb.engine.snapshot import INLIERS, Snapshot
from streamnb.kernels.tables.inliers import slot_of
from streamnb.kernels.tables.layout import Tables

_MOST_WEIGHT, _MOST_MEAN, _MOST_M2 = 1e100, 1e130, 1e300


def stored(tables: Tables) -> dict[str, Any]:
    """Return the item for a snapshot's `progress`. Most models have none."""
    entries = tables.inliers[tables.inliers["weight"] > 0].tolist()
    return {INLIERS: list(map(list, entries))} if entries else {}


def restore(tables: Tables, snapshot: Snapshot, numbers: Sequence[int]) -> None:
    """Put a snapshot's inliers in tables that have its fields, and its classes at `numbers`."""
    for field, label, weight, mean, m2 in snapshot.progress.get(INLIERS, ()):
        if not (
            0 <= field < len(snapshot.fields.kinds)
            and 0 <= label < len(numbers)
            and 0 < weight <= _MOST_WEIGHT
            and abs(mean) <= _MOST_MEAN
            and 0 <= m2 <= _MOST_M2
        ):
            raise ValueError("its inliers are out of range")
        tables.inliers[slot_of(field, numbers[label])] = field, numbers[label], weight, mean, m2
        tables.fields["has_inliers"][field] = True
