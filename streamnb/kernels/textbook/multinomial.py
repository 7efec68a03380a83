"""Multinomial and categorical likelihoods: P(term | class) = (count + α) / (mass + αK)."""

from typing import Any

from streamnb.kernels.parsing.cells import CATEGORY
from streamnb.kernels.runtime.compiler import inline
from streamnb.kernels.runtime.hashing import Record
from streamnb.kernels.runtime.machine import unsigned
from streamnb.kernels.runtime.vectors import blocks, log, vectors
from streamnb.kernels.scoring.gathering import compile_gather
from streamnb.kernels.scoring.products import scale_scores
from streamnb.kernels.tables.layout import MASS, Tables, remaining
from streamnb.kernels.tables.message import Message, between


@inline
def _factor(count: Any, total: float, mass: Any, per_alpha: float) -> Any:
    return 1 + count * per_alpha


_gather = compile_gather(_factor)


@inline
def score_terms(tables: Tables, message: Message, part: Record, alpha: float) -> None:
    """Score a part's terms. Unknown words are dropped; an unknown category is one more value."""
    field, masses = tables.fields[unsigned(part.field)], tables.totals[unsigned(part.field), MASS]
    per_alpha, unknown = 1 / alpha, 0.0
    known = _gather(tables, message, part, masses, per_alpha, 1 + field.mass * per_alpha)
    for index in between(part.middle, part.last if part.kind == CATEGORY else 0):
        unknown += message.tokens[index].value * (message.tokens[index].size == 0)

    scale = remaining(tables, field, field.stamp) * per_alpha
    for block in range(blocks(tables.state[0].classes) if known or unknown else 0):
        size = vectors(masses)[block] * scale + field.terms
        if known == 1:  # As for most categories.
            scale_scores(tables, block, 1 / size)
        elif known:
            scale_scores(tables, block, 1.0)
            vectors(tables.scores)[block] -= known * log(size)
        if unknown:
            vectors(tables.scores)[block] -= unknown * log(size + 1)
