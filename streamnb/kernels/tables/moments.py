"""A field's weight, mean and M2 for each class: Welford's and Chan's updates, and their ageing.

Memory 0 forgets only by the model's half-life. A variant may keep short memories beside it.
"""

import numpy as np

from streamnb.kernels.runtime.compiler import inline
from streamnb.kernels.runtime.machine import unsigned
from streamnb.kernels.runtime.simd import vectors, where
from streamnb.kernels.tables import inliers, layout
from streamnb.kernels.tables.inliers import Moments, combined, moments_of
from streamnb.kernels.tables.layout import M2, MASS, MEAN, WEIGHT, Tables, class_blocks
from streamnb.kernels.tables.message import between

_FORGOTTEN = 1e-100
ROUNDING = 1e-29  # A variance this small beside the squared mean is rounding error, not spread.


@inline
def pooled(tables: Tables, field: int) -> tuple[float, float, float]:
    """Return a field's weight, mean and variance over all classes. If constant, it has none."""
    whole = tables.pooled[unsigned(field), 0]
    spread = whole.m2 > ROUNDING * whole.weight * whole.mean**2
    return whole.weight, whole.mean, whole.m2 / whole.weight if spread else 0.0


@inline
def add_to_class(tables: Tables, field: int, memory: int, label: int, change: Moments) -> None:
    """Add moments to a class's. A negative weight takes away, and `sum_pool` must follow."""
    rows, at = tables.totals[unsigned(field), 3 * memory :], unsigned(label)
    before, weight = moments_of(rows, at), change[0]
    if weight < 0:
        after = inliers.after_removal(tables, field, memory, label, before, change)
    else:
        after = combined(before, change)
        is_uneven = (weight > inliers.SWAMPS * before[0]) | (before[0] > inliers.VANISHES * weight)
        may_swamp = is_uneven | (after[2] > inliers.SWAMPS * before[2])
        if not memory and may_swamp | tables.fields[unsigned(field)].has_inliers and weight:
            inliers.note_addition(tables, field, label, before, change)
    rows[WEIGHT, at], rows[MEAN, at], rows[M2, at] = after


@inline
def add_to_pool(tables: Tables, field: int, memory: int, change: Moments) -> None:
    whole = tables.pooled[unsigned(field), memory]
    whole.weight, whole.mean, whole.m2 = combined((whole.weight, whole.mean, whole.m2), change)


@inline
def sum_pool(tables: Tables, field: int, memory: int) -> None:
    """Add a field's pooled moments up from its classes', for subtracting could lose them."""
    whole, rows = tables.pooled[field, memory], tables.totals[field, 3 * memory :]
    whole.weight = whole.mean = whole.m2 = 0.0
    for at in between(0, tables.state[0].classes):
        if rows[WEIGHT, at]:
            add_to_pool(tables, field, memory, moments_of(rows, at))


@inline
def add_sample(
    tables: Tables, field: int, memory: int, label: int, weight: float, x: float
) -> None:
    add_to_class(tables, field, memory, label, (weight, x, 0.0))
    if weight < 0:
        sum_pool(tables, field, memory)
    else:
        add_to_pool(tables, field, memory, (weight, x, 0.0))


@inline
def _fade(tables: Tables, field: int, memory: int, share: float) -> None:
    rows = tables.totals[unsigned(field), 3 * memory :]
    whole = tables.pooled[unsigned(field), memory]
    weights, m2s = vectors(rows[WEIGHT]), vectors(rows[M2])
    for block in class_blocks(tables):
        kept = where(weights[block] > _FORGOTTEN, share, 0.0)
        weights[block] *= kept
        m2s[block] *= kept
    kept_whole = share if whole.weight > _FORGOTTEN else 0.0
    whole.weight *= kept_whole
    whole.m2 *= kept_whole


@inline
def age_field(tables: Tables, index: int) -> None:
    field = tables.fields[unsigned(index)]
    share = layout.remaining(tables, field, field.stamp)
    field.stamp = layout.now(tables, field)
    if share != 1:
        _fade(tables, index, 0, share)
        if field.has_inliers:
            inliers.fade_inliers(tables, index, share)
        masses = vectors(tables.totals[index, MASS])
        for block in class_blocks(tables):
            masses[block] *= where(masses[block] > _FORGOTTEN, share, 0.0)


@inline
def recalled(tables: Tables, memory: int, messages: float) -> float:
    """Return the share of a weight that a short memory still has, this many messages later."""
    if messages <= 1:
        return float(tables.variant.kept_shares[memory]) if messages == 1 else 1.0
    share = float(np.exp2(-messages / tables.variant.half_lives[memory]))
    return share if share > _FORGOTTEN else 0.0


@inline
def age_short_memories(tables: Tables, index: int) -> None:
    field, age = tables.fields[unsigned(index)], tables.state[0].age
    for memory in range(1, len(tables.variant.half_lives)):
        _fade(tables, index, memory, recalled(tables, memory, age - field.recent_stamp))
    field.recent_stamp = age
