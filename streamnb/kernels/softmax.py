"""Textbook scores become probabilities."""

import numpy as np

from streamnb.kernels.compiler import inline
from streamnb.kernels.counting import is_live
from streamnb.kernels.priors import add_prior
from streamnb.kernels.tables import Tables

NEARLY_ZERO = 1e-30
"""Stands in for an α of 0."""


@inline
def rule_out_impossible(tables: Tables) -> None:
    """With α = 0: a score that falls further as α nears 0 is on its way to minus infinity."""
    first = tables.work[len(tables.work) - 1]
    for label in range(tables.state[0].classes):
        falls = tables.scores[label] < first[label] - 1e-6
        tables.scores[label] = -np.inf if falls else first[label]


@inline
def normalise(tables: Tables) -> None:
    """Scores become probabilities. If no class is possible, they are the prior."""
    scores, classes = tables.scores, tables.state[0].classes
    best = -np.inf
    for attempt in range(2):
        for label in range(classes):
            if not (is_live(tables, label) and scores[label] > -np.inf):
                scores[label] = -np.inf
            best = max(best, scores[label])
        if best > -np.inf or attempt:
            break
        for label in range(classes):
            scores[label] = 0.0
        add_prior(tables)
    total = 0.0
    for label in range(classes):
        scores[label] = np.exp(scores[label] - best) if scores[label] - best > -700 else 0.0
        total += scores[label]
    for label in range(classes):
        scores[label] = scores[label] / total if total else 0.0
        if not is_live(tables, label):
            scores[label] = -1.0
