"""Views of a number: Gaussians over each length of memory.

All classes share one variance, which makes each score linear in the number.
"""

import numpy as np

from streamnb.kernels.adaptive.learning import MEMORIES, is_consulted
from streamnb.kernels.adaptive.state import AdaptiveTables
from streamnb.kernels.adaptive.view import View
from streamnb.kernels.parsing.cells import NUMBER
from streamnb.kernels.runtime.compiler import Floats, Record, inline
from streamnb.kernels.runtime.simd import higher, vectors, where
from streamnb.kernels.tables.layout import MEAN, WEIGHT, class_blocks, remaining
from streamnb.kernels.tables.moments import pooled, recalled

_FARTHEST = 4.0  # Standard deviations beyond which a number is no more telling.
_LEAST_VARIANCE, _MOST_APART = 1e-250, 1e15
"""Limits on a field's variance, and a class's distance in deviations, that prevent overflow."""


@inline
def _score(tables: AdaptiveTables, part: Record, memory: int, scale: float, out: Floats) -> bool:
    field = tables.fields[part.field]
    overall = pooled(tables, part.field)[2]
    if not (overall > _LEAST_VARIANCE and is_consulted(tables, memory)):
        return False
    if memory:
        share = recalled(tables, memory, tables.state[0].age - field.recent_stamp)
    else:
        share = remaining(tables, field, field.stamp)
    whole, rows = tables.pooled[part.field, memory], tables.totals[part.field, 3 * memory :]
    per_sigma = np.sqrt((whole.weight * share + 0.1) / (whole.m2 * share + 0.1 * overall))
    z = min(max((part.number - whole.mean) * per_sigma, -_FARTHEST), _FARTHEST)
    for block in class_blocks(tables):
        seen = vectors(rows[WEIGHT])[block] * share
        distance = (vectors(rows[MEAN])[block] - whole.mean) * per_sigma * seen / (seen + 1)
        distance = higher(where(distance < _MOST_APART, distance, _MOST_APART), -_MOST_APART)
        vectors(out)[block] = scale * distance * (z - 0.5 * distance)
    return True


def _view(memory: int, name: str) -> View:
    score = inline(lambda tables, _, part, scale, out: _score(tables, part, memory, scale, out))
    return View(f"{name} gaussian", {NUMBER: 0.0 if memory else 0.3}, score)


VIEWS = [_view(memory, name) for memory, name in enumerate(MEMORIES)]
