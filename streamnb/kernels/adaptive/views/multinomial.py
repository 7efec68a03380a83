"""The multinomial view: how much more often than never each class has had the field's terms."""

from streamnb.kernels.adaptive.view import TermSum, View
from streamnb.kernels.parsing.cells import CATEGORY, TEXT
from streamnb.kernels.runtime.compiler import Floats, Record, inline
from streamnb.kernels.runtime.simd import each_block, sum_of, vectors, vectors_from
from streamnb.kernels.scoring.gathering import TokenChunk, length_of
from streamnb.kernels.tables.layout import MASS, Tables, remaining
from streamnb.kernels.tables.message import Message

_ALPHA = 0.05


@inline
def _weigh_classes(tables: Tables, part: Record, alpha: float, out: Floats) -> None:
    """Smooth in proportion to a class's size, or unseen terms would favour the small ones."""
    classes, field = tables.state[0].classes, tables.fields[part.field]
    masses, aged = tables.totals[part.field, MASS], remaining(tables, field, field.stamp)
    per_alpha = (sum_of(masses, classes) * aged / classes + 1) / (_ALPHA * alpha)
    for block in each_block(classes):
        vectors(out)[block] = per_alpha / (vectors(masses)[block] * aged + 1)


@inline
def _weigh_tokens(_: Tables, message: Message, chunk: TokenChunk, __: float, out: Floats) -> None:
    for block in each_block(length_of(chunk)):
        vectors(out)[block] = vectors_from(message.shares, chunk[0])[block]


_TERMS = TermSum(
    values="counts",
    weigh_tokens=_weigh_tokens,
    weigh_classes=_weigh_classes,
    evidence=inline(lambda count, share, per_alpha: 1 + count * share * per_alpha),
    is_product=True,
)
VIEWS = [View("multinomial", {TEXT: 0.1, CATEGORY: 0.5}, terms=_TERMS)]
