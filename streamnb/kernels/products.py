"""Sums of logarithms kept as products: a multiplication for each term, a logarithm per class."""

import numpy as np

from streamnb.kernels.compiler import inline
from streamnb.kernels.tables import Floats

_HUGE, _TINY = 1e150, 1e-150


@inline
def reset(products: Floats, count: int) -> None:
    for label in range(count):
        products[label] = 1.0


@inline
def multiply(products: Floats, logs: Floats, label: int, factor: float, power: float) -> None:
    """Gather `power * log(factor)`."""
    product = products[label] * factor
    if power != 1:
        logs[label] += power * np.log(factor)
    elif _TINY < product < _HUGE:
        products[label] = product
    else:
        logs[label] += np.log(product)
        products[label] = 1.0
