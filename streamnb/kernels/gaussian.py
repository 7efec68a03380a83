"""Gaussian likelihood on Welford's moments."""

import numpy as np

from streamnb.kernels.cells import NUMBER
from streamnb.kernels.compiler import inline
from streamnb.kernels.hashing import Record, Records
from streamnb.kernels.tables import Tables

_ROUNDING = 1e-29
"""A variance this small beside the squared mean is rounding error, not spread."""


@inline
def pooled(totals: Records, classes: int) -> tuple[float, float, float]:
    """A field's weight, mean and variance over all classes; the variance is 0 if it is constant."""
    weight = origin = offset = m2 = 0.0
    for label in range(classes):
        total = totals[label]
        origin = origin if weight else total.mean
        weight, offset = weight + total.weight, offset + total.weight * (total.mean - origin)
    if weight == 0:
        return 0.0, 0.0, 0.0
    mean = origin + offset / weight
    for label in range(classes):
        m2 += totals[label].m2 + totals[label].weight * (totals[label].mean - mean) ** 2
    return weight, mean, m2 / weight if m2 > _ROUNDING * weight * mean * mean else 0.0


@inline
def largest_variance(tables: Tables) -> float:
    largest = 0.0
    for field in range(tables.state[0].fields):
        if tables.fields[field].kind == NUMBER:
            largest = max(largest, pooled(tables.totals[field], tables.state[0].classes)[2])
    return largest


@inline
def score_number(tables: Tables, part: Record) -> None:
    """A constant field says nothing. A class that never had the field is given the field's own."""
    state = tables.state[0]
    _, field_mean, field_variance = pooled(tables.totals[part.field], state.classes)
    if field_variance == 0:
        return
    scale = state.largest_variance if state.shared_floor else field_variance
    floor = max(state.var_smoothing * scale, _ROUNDING * field_variance)
    for label in range(state.classes):
        total = tables.totals[part.field, label]
        mean = total.mean if total.weight else field_mean
        variance = (total.m2 / total.weight if total.weight else field_variance) + floor
        tables.scores[label] -= 0.5 * (np.log(variance) + (part.number - mean) ** 2 / variance)
