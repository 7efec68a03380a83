"""The complement view: how little of each term of a text belongs to the other classes."""

from streamnb.kernels.adaptive.view import TermSum, View
from streamnb.kernels.parsing.cells import TEXT
from streamnb.kernels.runtime.compiler import Floats, Record, inline
from streamnb.kernels.runtime.simd import each_block, sum_of, vectors, vectors_from
from streamnb.kernels.scoring.gathering import TokenChunk, known_value, length_of, sum_rows
from streamnb.kernels.tables.layout import MASS, Tables, remaining
from streamnb.kernels.tables.message import Message, tokens_of

_ALPHA = 0.1
_ALMOST_ALL = 1 + 1e-15  # Keeps a class's share of a huge count from rounding to 1.


@inline
def _weigh(tables: Tables, message: Message, chunk: TokenChunk, alpha: float, out: Floats) -> None:
    """Weigh each token by one over its term's count in all classes."""
    sum_rows(tables, message, tables.counts, chunk, out)
    for block in each_block(length_of(chunk)):
        share = vectors_from(message.shares, chunk[0])[block]
        vectors(out)[block] = share / (vectors(out)[block] * share * _ALMOST_ALL + _ALPHA * alpha)


@inline
def _score(tables: Tables, message: Message, part: Record, scale: float, out: Floats) -> bool:
    """Take off what a class of its size would get by chance."""
    classes, field, known = tables.state[0].classes, tables.fields[part.field], 0.0
    for index in tokens_of(part):
        known += known_value(message.tokens[index])
    masses, aged = tables.totals[part.field, MASS], remaining(tables, field, field.stamp)
    per_mass = known * aged / (sum_of(masses, classes) * aged + 1)
    for block in each_block(classes):
        vectors(out)[block] = -scale * (vectors(out)[block] + vectors(masses)[block] * per_mass)
    return True


_TERMS = TermSum(
    values="counts",
    weigh_tokens=_weigh,
    evidence=inline(lambda count, per_count, _: 1 - count * per_count),
    is_product=True,
)
VIEWS = [View("complement", {TEXT: 0.3}, _score, _TERMS)]
