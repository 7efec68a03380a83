"""Sums of logarithms kept as products: a multiplication for each term, a logarithm per class.

Until `take_logs`, the classes' scores are `scores` + log(`products`) + `exponents` × log 2.
Moving a product's exponent out is exact, so results never depend on when that is done.
"""

from typing import Any

import numpy as np

from streamnb.kernels.runtime.compiler import Floats, inline
from streamnb.kernels.runtime.simd import each_block, log, split, vectors
from streamnb.kernels.tables.layout import Tables, class_blocks


@inline
def multiply(products: Floats, logs: Floats, label: int, factor: float, power: float) -> None:
    """Gather `power * log(factor)`."""
    if power == 1:
        products[label] *= factor
    else:
        logs[label] += power * np.log(factor)


@inline
def multiply_block(product: Any, logs: Floats, block: int, factor: Any, power: float) -> Any:
    """Gather `power * log(factor)` for a block of classes, and return their new product."""
    if power == 1:
        return product * factor
    vectors(logs)[block] += power * log(factor)
    return product


@inline
def _renormalise_block(products: Floats, exponents: Floats, block: int, factor: Any) -> None:
    mantissa, exponent = split(vectors(products)[block] * factor)
    vectors(products)[block] = mantissa
    vectors(exponents)[block] += exponent


@inline
def renormalise(products: Floats, exponents: Floats, classes: int) -> None:
    for block in each_block(classes):
        _renormalise_block(products, exponents, block, 1.0)


@inline
def scale_scores(tables: Tables, block: int, factor: Any) -> None:
    """Add log(factor). Each part of a message ends with this, so the next cannot overflow."""
    _renormalise_block(tables.products, tables.exponents, block, factor)


@inline
def clear_scores(tables: Tables) -> None:
    for block in class_blocks(tables):
        vectors(tables.scores)[block] = vectors(tables.exponents)[block] = 0.0
        vectors(tables.products)[block] = 1.0


@inline
def take_logs(tables: Tables) -> None:
    for block in class_blocks(tables):
        gathered = log(vectors(tables.products)[block], vectors(tables.exponents)[block])
        vectors(tables.scores)[block] += gathered
