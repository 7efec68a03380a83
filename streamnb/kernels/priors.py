"""Class priors: learned, uniform or fixed."""

import numpy as np

from streamnb.kernels.compiler import inline
from streamnb.kernels.counting import is_live
from streamnb.kernels.tables import CLASS_FIELD, FIXED_PRIOR, UNIFORM_PRIOR, Tables


@inline
def add_prior(tables: Tables) -> None:
    """Add the log prior, up to a constant. Classes with no fixed share split what is left."""
    state, weights = tables.state[0], tables.totals[CLASS_FIELD]
    if state.prior == UNIFORM_PRIOR:
        return
    fixed = unfixed = 0.0
    if state.prior == FIXED_PRIOR:
        for label in range(state.classes):
            if np.isnan(tables.classes[label].fixed_prior):
                unfixed += weights[label].weight
            elif is_live(tables, label):
                fixed += tables.classes[label].fixed_prior
    for label in range(state.classes):
        share = weights[label].weight
        if fixed or unfixed:
            given = tables.classes[label].fixed_prior
            share = max(1 - fixed, 0.0) * share / unfixed if np.isnan(given) else given
        tables.scores[label] += np.log(share)
