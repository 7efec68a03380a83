"""Class priors: learned, uniform or fixed."""

import numpy as np

from streamnb.kernels.runtime.compiler import inline
from streamnb.kernels.runtime.vectors import blocks, vectors
from streamnb.kernels.scoring.products import scale_scores
from streamnb.kernels.tables.layout import CLASS_FIELD, FIXED_PRIOR, UNIFORM_PRIOR, WEIGHT, Tables


@inline
def add_prior(tables: Tables) -> None:
    """Add the log prior, up to a constant. Classes with no fixed share split what is left."""
    state, weights = tables.state[0], tables.totals[CLASS_FIELD, WEIGHT]
    if state.prior == UNIFORM_PRIOR:
        return
    if state.prior != FIXED_PRIOR:
        for block in range(blocks(state.classes)):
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
