"""Each field is scored by its kind. Multinomial, categorical and Gaussian models use just one.

A number has a Gaussian likelihood, on Welford's moments. Words and categories have the multinomial
one: P(term | class) = (count + α) / (mass + αK).
"""

from typing import Any

from streamnb.kernels.parsing.cells import CATEGORY, NUMBER, PRIOR
from streamnb.kernels.runtime.compiler import Floats, Record, inline
from streamnb.kernels.runtime.machine import unsigned
from streamnb.kernels.runtime.simd import blocks, higher, log, root, vectors, where
from streamnb.kernels.scoring.gathering import compile_gather
from streamnb.kernels.scoring.products import scale_scores
from streamnb.kernels.scoring.softmax import add_prior
from streamnb.kernels.scoring.variant import Variant
from streamnb.kernels.tables import layout
from streamnb.kernels.tables.arrays import array
from streamnb.kernels.tables.layout import M2, MASS, MEAN, WEIGHT, Tables, class_blocks
from streamnb.kernels.tables.message import Message, between
from streamnb.kernels.tables.moments import ROUNDING, pooled


class MixedTables(Tables):
    """Declares the largest variance of any field, which is found once for each message."""

    largest_variance: Floats = array(1, scratch=True)


@inline
def _largest_variance(tables: Tables) -> float:
    largest = 0.0
    for field in range(tables.state[0].fields):
        if tables.fields[field].kind == NUMBER:
            largest = max(largest, pooled(tables, field)[2])
    return largest


@inline
def _score_number(tables: MixedTables, part: Record) -> None:
    """Score a number, unless its field is constant. A class that never had it gets the field's."""
    state, totals = tables.state[0], tables.totals[unsigned(part.field)]
    _, field_mean, field_variance = pooled(tables, part.field)
    if field_variance == 0:
        return
    scale = tables.largest_variance[0] if state.shared_floor else field_variance
    floor = max(state.var_smoothing * scale, ROUNDING * field_variance, 1e-300)
    weights, means, m2s = vectors(totals[WEIGHT]), vectors(totals[MEAN]), vectors(totals[M2])
    scores = vectors(tables.scores)
    for block in class_blocks(tables):
        seen = weights[block] > 0
        distance = part.number - where(seen, means[block], field_mean)
        weight = where(seen, weights[block], 1.0)
        squares = where(seen, m2s[block], field_variance) + floor * weight
        precision = weight / higher(squares, 1e-305)
        scores[block] -= 0.5 * distance * distance * precision
        scale_scores(tables, block, root(precision))


@inline
def _factor(count: Any, total: float, mass: Any, per_alpha: float) -> Any:
    return 1 + count * per_alpha


_gather = compile_gather(_factor)


@inline
def _score_terms(tables: Tables, message: Message, part: Record, alpha: float) -> None:
    """Score a part's terms. Unknown words are dropped; an unknown category is one more value."""
    field, masses = tables.fields[unsigned(part.field)], tables.totals[unsigned(part.field), MASS]
    per_alpha, unknown = 1 / alpha, 0.0
    known = _gather(tables, message, part, masses, per_alpha, 1 + field.mass * per_alpha)
    for index in between(part.middle, part.last if part.kind == CATEGORY else 0):
        unknown += message.tokens[index].value * (message.tokens[index].size == 0)

    scale = layout.remaining(tables, field, field.stamp) * per_alpha
    for block in range(blocks(tables.state[0].classes) if known or unknown else 0):
        size = vectors(masses)[block] * scale + field.terms
        if known == 1:  # As for most categories.
            scale_scores(tables, block, 1 / size)
        elif known:
            scale_scores(tables, block, 1.0)
            vectors(tables.scores)[block] -= known * log(size)
        if unknown:
            vectors(tables.scores)[block] -= unknown * log(size + 1)


@inline
def _score_part(tables: MixedTables, message: Message, part: Record, alpha: float) -> None:
    if part.kind == PRIOR:
        add_prior(tables)
        if tables.state[0].shared_floor:
            tables.largest_variance[0] = _largest_variance(tables)
    elif part.kind == NUMBER:
        _score_number(tables, part)
    else:
        _score_terms(tables, message, part, alpha)


MIXED = Variant(name="mixed", tables=(MixedTables,), score_part=_score_part)
