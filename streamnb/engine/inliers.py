"""Moves the moments that `kernels/tables/inliers.py` sets aside in and out of snapshots."""

from collections.abc import Sequence
from typing import Any

from streamnb.engine.snapshot import INLIERS, Snapshot
from streamnb.kernels.tables.arrays import MOMENT_BOUNDS
from streamnb.kernels.tables.inliers import slot_of
from streamnb.kernels.tables.layout import Tables


def stored(tables: Tables) -> dict[str, Any]:
    """Return the item for a snapshot's `progress`. Most models have none."""
    entries = tables.inliers[tables.inliers["weight"] > 0].tolist()
    return {INLIERS: list(map(list, entries))} if entries else {}


def restore(tables: Tables, snapshot: Snapshot, numbers: Sequence[int]) -> None:
    """Put a snapshot's inliers in tables that have its fields, and its classes at `numbers`."""
    for field, label, weight, mean, m2 in snapshot.progress.get(INLIERS, ()):
        moments = zip(MOMENT_BOUNDS.values(), (weight, mean, m2), strict=True)
        known = 0 <= field < len(snapshot.fields.kinds) and 0 <= label < len(numbers)
        if not (known and weight and all(of.low <= value <= of.high for of, value in moments)):
            raise ValueError("its inliers are out of range")
        tables.inliers[slot_of(field, numbers[label])] = field, numbers[label], weight, mean, m2
        tables.fields["has_inliers"][field] = True
