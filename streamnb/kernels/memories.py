"""AdaptiveNB's short memories: class weights and moments that forget within a few messages."""

import numpy as np

from streamnb.kernels.compiler import inline
from streamnb.kernels.tables import Tables

HALF_LIVES = (200.0, 10.0)
_KEPT = tuple(0.5 ** (1 / half_life) for half_life in HALF_LIVES)
_FORGOTTEN = 1e-30


@inline
def recalled(memory: int, messages: float) -> float:
    """The share of a weight that a short memory still has, this many messages later."""
    if messages <= 1:
        return _KEPT[memory] if messages == 1 else 1.0
    share = float(np.exp2(-messages / HALF_LIVES[memory]))
    return share if share > _FORGOTTEN else 0.0


@inline
def age_recent(tables: Tables, index: int) -> None:
    field, state = tables.fields[index], tables.state[0]
    for memory in range(tables.recent.shape[1]):
        share, totals = (
            recalled(memory, state.age - field.recent_stamp),
            tables.recent[index, memory],
        )
        for label in range(state.classes):
            total = totals[label]
            kept = share if total.weight > _FORGOTTEN else 0.0
            total.weight, total.m2 = total.weight * kept, total.m2 * kept
    field.recent_stamp = state.age
