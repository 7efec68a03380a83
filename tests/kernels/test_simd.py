"""The kernels' own logarithm and exponential, against numpy's."""

import numba
import numpy as np

from streamnb.kernels.runtime.simd import blocks, exp, log, vectors


@numba.njit
def apply(values, logs, exponentials):
    for block in range(blocks(len(values))):
        vectors(logs)[block] = log(vectors(values)[block])
        vectors(exponentials)[block] = exp(0 - vectors(values)[block])


def test_they_are_good_to_the_last_few_bits():
    rng = np.random.default_rng(0)
    values = np.concatenate(
        [10 ** rng.uniform(-300, 300, 4000), rng.uniform(0.5, 699, 3996), [1, 2, 0.5, 1e308]]
    )
    logs, exponentials = np.empty((2, len(values)))
    apply(values, logs, exponentials)
    np.testing.assert_allclose(logs, np.log(values), rtol=1e-15)
    np.testing.assert_allclose(exponentials, np.exp(-values) * (values < 700), rtol=1e-15)
