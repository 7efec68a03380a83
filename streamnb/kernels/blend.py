"""AdaptiveNB's probabilities: a weighted sum of views, tempered by its own margin."""

import numpy as np

from streamnb.kernels.compiler import inline
from streamnb.kernels.counting import is_live
from streamnb.kernels.hashing import Record
from streamnb.kernels.memo import BELIEFS, ROWS, add_row, copy_floats, row_at
from streamnb.kernels.priors import add_prior
from streamnb.kernels.tables import CLASS_FIELD, LEARNED_PRIOR, VIEWS, Floats, Tables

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
    entry = tables.blend[field, view]
    weight: float = (
        entry.weight if entry.squares else _STARTING_WEIGHTS[tables.fields[field].kind, view]
    )
    return weight


@inline
def open_view(tables: Tables, part: Record, view: int) -> int:
    """A row of the memo for a view's scores. It is tagged by part, which any worker can find."""
    return add_row(tables.memo, part.index * VIEWS + view)


@inline
def add_view(tables: Tables, part: Record, view: int, values: Floats) -> None:
    weight, scores = weight_of(tables, part.field, view), tables.scores
    for label in range(tables.state[0].classes):
        scores[label] += weight * values[label]


@inline
def temper(tables: Tables, classes: int) -> None:
    """Softmax of `scores` / (1 + margin) ** squash: the surer the sum, the more it is doubted."""
    state, scores = tables.state[0], tables.scores
    logits, chances = tables.work[LOGITS], tables.work[CHANCES]
    best = second = -np.inf
    for label in range(classes):
        score = scores[label] if is_live(tables, label) else -np.inf
        best, second = max(best, score), max(second, min(best, score))
    state.log_margin = np.log(1 + best - second) if second > -np.inf else 0.0
    state.sharpness = np.exp(-weight_of(tables, CLASS_FIELD, SQUASH) * state.log_margin)
    total = 0.0
    for label in range(classes):
        live = is_live(tables, label)
        logits[label] = max((scores[label] - best) * state.sharpness, -700.0) if live else 0.0
        chances[label] = np.exp(logits[label]) if live else 0.0
        total += chances[label]
    for label in range(classes if total else 0):
        chances[label] *= 1 / total


@inline
def conclude(tables: Tables) -> None:
    """A prior other than the learned one is applied last, so that tuning cannot undo it."""
    state, scores, chances = tables.state[0], tables.scores, tables.work[CHANCES]
    temper(tables, state.classes)
    if tables.memo[ROWS]:
        copy_floats(tables.memo, row_at(tables.memo, BELIEFS) + 1, chances, 0, state.classes)
    total = 1.0
    if state.prior != LEARNED_PRIOR:
        scores[: state.classes] = 0.0
        add_prior(tables)
        total = 0.0
        for label in range(state.classes):
            if is_live(tables, label):
                learned = max(tables.totals[CLASS_FIELD, label].weight, 1e-9)
                chances[label] *= np.exp(scores[label]) / learned
                total += chances[label]
    for label in range(state.classes):
        scores[label] = chances[label] / total if is_live(tables, label) else -1.0
