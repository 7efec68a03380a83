"""Scores are given a prior, which is learned, uniform or fixed, and become probabilities."""

import numpy as np

from streamnb.kernels.runtime import simd
from streamnb.kernels.runtime.compiler import Floats, inline
from streamnb.kernels.runtime.simd import each_block, higher, vectors, where
from streamnb.kernels.scoring.products import clear_scores, scale_scores, take_logs
from streamnb.kernels.tables import layout
from streamnb.kernels.tables.layout import CLASS_FIELD, WEIGHT, Tables, class_blocks

NEARLY_ZERO = 1e-30  # Stands in for an α of 0.


@inline
def add_prior(tables: Tables) -> None:
    """Add the log prior, up to a constant. Classes with no fixed share split what is left."""
    state, weights = tables.state[0], tables.totals[CLASS_FIELD, WEIGHT]
    if state.prior == layout.UNIFORM_PRIOR:
        return
    if state.prior != layout.FIXED_PRIOR:
        for block in class_blocks(tables):
            scale_scores(tables, block, vectors(weights)[block])
        return
    fixed = unfixed = 0.0
    for label in range(state.classes):
        if np.isnan(tables.classes[label].fixed_prior):
            unfixed += weights[label]
        elif weights[label] > 0:
            fixed += tables.classes[label].fixed_prior
    for label in range(state.classes):
        given = tables.classes[label].fixed_prior
        share = max(1 - fixed, 0.0) * weights[label] / unfixed if np.isnan(given) else given
        tables.scores[label] += np.log(share)


@inline
def best_score(tables: Tables, classes: int) -> float:
    """Return the highest score, after giving minus infinity to each class that the model lacks."""
    scores, weights = vectors(tables.scores), vectors(tables.totals[CLASS_FIELD, WEIGHT])
    best = simd.spread(-np.inf)
    for block in each_block(classes):
        scores[block] = where(weights[block] > 0, higher(scores[block], -np.inf), -np.inf)
        best = higher(scores[block], best)
    return simd.largest(best)


@inline
def softmax(scores: Floats, classes: int, best: float, out: Floats) -> None:
    chances, sums = vectors(out), simd.spread(0.0)
    for block in each_block(classes):
        chances[block] = simd.exp(vectors(scores)[block] - best)
        sums += chances[block]
    whole = max(simd.total(sums), 1.0)
    for block in each_block(classes):
        chances[block] /= whole


@inline
def mark_absent(tables: Tables, chances: Floats) -> None:
    """Leave `chances` in `scores`, with -1 for each class that the model lacks."""
    weights = vectors(tables.totals[CLASS_FIELD, WEIGHT])
    for block in class_blocks(tables):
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
