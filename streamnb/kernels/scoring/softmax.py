"""Scores become probabilities."""

import numpy as np

from streamnb.kernels.runtime.compiler import inline
from streamnb.kernels.runtime.vectors import (
    blocks,
    exp,
    higher,
    largest,
    spread,
    total,
    vectors,
    where,
)
from streamnb.kernels.scoring.priors import add_prior
from streamnb.kernels.scoring.products import clear_scores, take_logs
from streamnb.kernels.tables.layout import CLASS_FIELD, WEIGHT, Floats, Tables

NEARLY_ZERO = 1e-30
"""Stands in for an α of 0."""


@inline
def best_score(tables: Tables, classes: int) -> float:
    """Return the highest score, after giving minus infinity to each class that the model lacks."""
    scores, weights = vectors(tables.scores), vectors(tables.totals[CLASS_FIELD, WEIGHT])
    best = spread(-np.inf)
    for block in range(blocks(classes)):
        scores[block] = where(weights[block] > 0, higher(scores[block], spread(-np.inf)), -np.inf)
        best = higher(scores[block], best)
    result: float = largest(best)
    return result


@inline
def softmax(scores: Floats, classes: int, best: float, out: Floats) -> None:
    chances, sums = vectors(out), spread(0.0)
    for block in range(blocks(classes)):
        chances[block] = exp(vectors(scores)[block] - best)
        sums += chances[block]
    whole = max(total(sums), 1.0)
    for block in range(blocks(classes)):
        chances[block] /= whole


@inline
def mark_absent(tables: Tables, chances: Floats) -> None:
    """Leave `chances` in `scores`, with -1 for each class that the model lacks."""
    weights = vectors(tables.totals[CLASS_FIELD, WEIGHT])
    for block in range(blocks(tables.state[0].classes)):
        vectors(tables.scores)[block] = where(weights[block] > 0, vectors(chances)[block], -1.0)


@inline
def normalise(tables: Tables) -> None:
    """Turn log scores into probabilities. If no class is possible, give the prior."""
    classes = tables.state[0].classes
    best = best_score(tables, classes)
    if best == -np.inf:
        clear_scores(tables)
        add_prior(tables)
        take_logs(tables)
        best = best_score(tables, classes)
    softmax(tables.scores, classes, best, tables.scores)
    mark_absent(tables, tables.scores)


@inline
def conclude(tables: Tables) -> None:
    """Turn the scores into probabilities, as a textbook model does."""
    state, first = tables.state[0], tables.first_scores
    take_logs(tables)
    # With α = 0, a score that falls further as α nears 0 is on its way to minus infinity.
    for label in range(0 if state.alpha else state.classes):
        falls = tables.scores[label] < first[label] - 1e-6
        tables.scores[label] = -np.inf if falls else first[label]
    normalise(tables)
