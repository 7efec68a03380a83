"""Rows of a dense or sparse matrix as messages."""

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels.compiler import inline, kernel
from streamnb.kernels.hashing import Bytes
from streamnb.kernels.machine import copy_bytes, store_word, swap_bytes

Integers = NDArray[np.int64]


@inline
def _put(out: Bytes, at: int, tag: int, value: int, width: int) -> int:
    out[at] = tag
    store_word(out, at + 1, swap_bytes(value << (64 - 8 * width)))
    return at + 1 + width


@kernel
def pack_matrix(
    row_ends: Integers,
    columns: Integers,
    values: NDArray[np.float64],
    keys: bytes,
    key_ends: Integers,
    out: Bytes,
) -> int:
    """Write a MessagePack array of maps, and return its size.

    A dense matrix has no `columns`. Without `keys`, a column's name is its number.
    """
    at = _put(out, 0, 0xDD, len(row_ends) - 1, 4)
    for row in range(len(row_ends) - 1):
        first, last = row_ends[row], row_ends[row + 1]
        at = _put(out, at, 0xDF, last - first, 4)
        for index in range(first, last):
            column = columns[index] if len(columns) else index - first
            if len(keys):
                size = key_ends[column + 1] - key_ends[column]
                copy_bytes(out, at, keys, key_ends[column], size)
                at += size
            else:
                at = _put(out, at, 0xCE, column, 4)
            at = _put(out, at, 0xCB, np.float64(values[index]).view(np.int64), 8)  # type: ignore[arg-type]
    return at
