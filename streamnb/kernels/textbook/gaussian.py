"""Gaussian likelihood on Welford's moments."""

from streamnb.kernels.parsing.cells import NUMBER
from streamnb.kernels.runtime.compiler import inline
from streamnb.kernels.runtime.hashing import Record
from streamnb.kernels.runtime.machine import unsigned
from streamnb.kernels.runtime.vectors import blocks, higher, root, vectors, where
from streamnb.kernels.scoring.products import scale_scores
from streamnb.kernels.tables.arrays import array
from streamnb.kernels.tables.layout import M2, MEAN, WEIGHT, Floats, Tables
from streamnb.kernels.tables.moments import ROUNDING, pooled


class GaussianTables(Tables):
    """Declares the largest variance of any field, which is found once for each message."""

    largest_variance: Floats = array(1, scratch=True)


@inline
def largest_variance(tables: Tables) -> float:
    largest = 0.0
    for field in range(tables.state[0].fields):
        if tables.fields[field].kind == NUMBER:
            largest = max(largest, pooled(tables, field)[2])
    return largest


@inline
def score_number(tables: GaussianTables, part: Record) -> None:
    """Score a number, unless its field is constant. A class that never had it gets the field's."""
    state, totals = tables.state[0], tables.totals[unsigned(part.field)]
    _, field_mean, field_variance = pooled(tables, part.field)
    if field_variance == 0:
        return
    scale = tables.largest_variance[0] if state.shared_floor else field_variance
    floor = max(state.var_smoothing * scale, ROUNDING * field_variance, 1e-300)
    weights, means, m2s = vectors(totals[WEIGHT]), vectors(totals[MEAN]), vectors(totals[M2])
    scores = vectors(tables.scores)
    for block in range(blocks(state.classes)):
        seen = weights[block] > 0
        distance = part.number - where(seen, means[block], field_mean)
        weight = where(seen, weights[block], 1.0)
        squares = where(seen, m2s[block], field_variance) + floor * weight
        precision = weight / higher(squares, 1e-305)
        scores[block] -= 0.5 * distance * distance * precision
        scale_scores(tables, block, root(precision))
