"""Views of the prior: each class's share of the messages, over each length of memory."""

from streamnb.kernels.adaptive.learning import MEMORIES, is_consulted
from streamnb.kernels.adaptive.state import AdaptiveTables
from streamnb.kernels.adaptive.view import View
from streamnb.kernels.parsing.cells import PRIOR
from streamnb.kernels.runtime.compiler import Floats, Record, inline
from streamnb.kernels.runtime.simd import log, vectors
from streamnb.kernels.tables.layout import WEIGHT, class_blocks
from streamnb.kernels.tables.message import Message


def _view(memory: int, name: str) -> View:
    @inline
    def score(
        tables: AdaptiveTables, message: Message, part: Record, _: float, out: Floats
    ) -> bool:
        weights = vectors(tables.totals[part.field, WEIGHT + 3 * memory])
        scale = 4 / (tables.pooled[part.field, memory].weight + 1)
        for block in class_blocks(tables):
            vectors(out)[block] = weights[block] * scale if memory else log(weights[block] + 1)
        return is_consulted(tables, memory)

    return View(f"{name} class shares", {PRIOR: 0.0 if memory else 0.5}, score)


VIEWS = [_view(memory, name) for memory, name in enumerate(MEMORIES)]
