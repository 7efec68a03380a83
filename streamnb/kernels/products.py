"""Sums of logarithms kept as products: a multiplication for each term, a logarithm per class."""

import numpy as np

from streamnb.kernels.compiler import inline
from streamnb.kernels.tables import Floats
from streamnb.kernels.vectors import LN2, blocks, split, vectors

ROOM = 900
"""Doublings, or halvings, that a product can take before it must be settled."""


@inline
def doublings(factor: float) -> int:
    """At least log2 of a factor of 1 or more."""
    return (int(np.float64(factor).view(np.int64)) >> 52) - 1022


@inline
def multiply(products: Floats, logs: Floats, label: int, factor: float, power: float) -> None:
    """Gather `power * log(factor)`."""
    if power == 1:
        products[label] *= factor
    else:
        logs[label] += power * np.log(factor)


@inline
def settle(products: Floats, logs: Floats, classes: int) -> None:
    """Move the products' exponents into `logs`."""
    product, logged = vectors(products), vectors(logs)
    for block in range(blocks(classes)):
        mantissa, exponent = split(product[block])
        product[block] = mantissa
        logged[block] += exponent * LN2
