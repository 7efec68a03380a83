"""AdaptiveNB's probabilities: a weighted sum of views, tempered by its own margin."""

import numpy as np

from streamnb.kernels.runtime.compiler import inline
from streamnb.kernels.runtime.hashing import Record
from streamnb.kernels.runtime.machine import unsigned
from streamnb.kernels.runtime.vectors import (
    Vector,
    blocks,
    higher,
    largest,
    log,
    spread,
    total,
    vectors,
    vectors_from,
    where,
)
from streamnb.kernels.scoring.memo import BELIEFS, ROWS, add_row, copy_floats, row_at
from streamnb.kernels.scoring.priors import add_prior
from streamnb.kernels.scoring.products import take_logs
from streamnb.kernels.scoring.softmax import best_score, mark_absent, normalise, softmax
from streamnb.kernels.tables.layout import CLASS_FIELD, LEARNED_PRIOR, VIEWS, WEIGHT, Tables

NOT_A_VIEW = -1
SQUASH = 3
"""The class field has three views, and this place holds the exponent that tempers the sum."""

# By kind of field (prior, text, category, number) and view.
_STARTING_WEIGHTS = np.array(
    [[0.5, 0.0, 0.0, 0.2], [0.1, 0.3, 0.0, 1.0], [0.5, 0.0, 0.0, 0.5], [0.3, 0.0, 0.0, 0.5]]
)

# The rows of `work` that `temper` leaves for the gradient.
LOGITS, CHANCES = 0, 1


@inline
def weight_of(tables: Tables, field: int, view: int) -> float:
    entry = tables.blend[unsigned(field), unsigned(view)]
    if entry.squares:
        return float(entry.weight)
    return float(_STARTING_WEIGHTS[tables.fields[field].kind, view])


@inline
def open_view(tables: Tables, part: Record, view: int) -> tuple[int, float]:
    """A view's place in the memo, and its weight. Its tag is a part, which any worker can find."""
    return add_row(tables.memo, part.index * VIEWS + view), weight_of(tables, part.field, view)


@inline
def put_view(tables: Tables, view: tuple[int, float], block: int, values: Vector) -> None:
    """Write a view whole before opening the next, because its last block may run over."""
    vectors_from(tables.memo, view[0])[block] = values
    vectors(tables.scores)[block] += view[1] * values


@inline
def temper(tables: Tables, classes: int) -> None:
    """Softmax of `scores` / (1 + margin) ** squash: the surer the sum, the more it is doubted."""
    state, scores, best = tables.state[0], vectors(tables.scores), best_score(tables, classes)
    below, ties = spread(-np.inf), spread(0.0)
    for block in range(blocks(classes)):
        below = higher(where(scores[block] < best, scores[block], -np.inf), below)
        ties += where(scores[block] < best, 0.0, 1.0)
    second = largest(below) if total(ties) == 1 else best
    state.log_margin = np.log(1 + best - second) if second > -np.inf else 0.0
    state.sharpness = np.exp(-weight_of(tables, CLASS_FIELD, SQUASH) * state.log_margin)
    logits = vectors(tables.work[LOGITS])
    for block in range(blocks(classes)):
        logits[block] = higher((scores[block] - best) * state.sharpness, spread(-701.0))
    softmax(tables.work[LOGITS], classes, 0.0, tables.work[CHANCES])


@inline
def conclude(tables: Tables) -> None:
    """A prior other than the learned one is applied last, so that tuning cannot undo it."""
    state, chances = tables.state[0], tables.work[CHANCES]
    temper(tables, state.classes)
    if tables.memo[ROWS]:
        copy_floats(tables.memo, row_at(tables.memo, BELIEFS) + 1, chances, 0, state.classes)
    if state.prior == LEARNED_PRIOR:
        mark_absent(tables, chances)
        return
    weights = vectors(tables.totals[CLASS_FIELD, WEIGHT])
    for block in range(blocks(state.classes)):
        learned = log(higher(weights[block], spread(1e-9)))
        vectors(tables.scores)[block] = vectors(tables.work[LOGITS])[block] - learned
    add_prior(tables)
    take_logs(tables)
    normalise(tables)
