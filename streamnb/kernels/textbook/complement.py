"""Complement likelihood: a class scores by how badly all the other classes explain a term."""

from typing import Any

from streamnb.kernels.parsing.cells import PRIOR
from streamnb.kernels.runtime.compiler import Record, inline
from streamnb.kernels.runtime.simd import blocks, log, sum_of, vectors
from streamnb.kernels.scoring.gathering import compile_gather
from streamnb.kernels.scoring.products import scale_scores
from streamnb.kernels.scoring.softmax import add_prior
from streamnb.kernels.scoring.variant import Variant
from streamnb.kernels.tables.layout import LEARNED_PRIOR, MASS, Tables, remaining
from streamnb.kernels.tables.message import Message


@inline
def _factor(count: Any, total: float, mass: Any, per_alpha: float) -> Any:
    return (1 + total * per_alpha) / (1 + (total - count) * per_alpha)


_gather = compile_gather(_factor, needs_totals=True)


@inline
def _score_part(tables: Tables, message: Message, part: Record, alpha: float) -> None:
    if part.kind == PRIOR:
        if tables.state[0].prior != LEARNED_PRIOR:
            add_prior(tables)
        return
    classes, field = tables.state[0].classes, tables.fields[part.field]
    masses, scale = tables.totals[part.field, MASS], remaining(tables, field, field.stamp) / alpha
    known = _gather(tables, message, part, masses, 1 / alpha, 1 + field.mass / alpha)

    mass, scores = sum_of(masses, classes), vectors(tables.scores)
    for block in range(blocks(classes) if known else 0):
        others = (mass - vectors(masses)[block]) * scale + field.terms
        scale_scores(tables, block, 1.0)
        scores[block] += known * log(others)


COMPLEMENT = Variant(name="complement", score_part=_score_part)
