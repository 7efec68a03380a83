"""A memo is what a prediction leaves for the label, which may come much later.

It is the number of classes C, then rows of a tag and C values. The first row's tag counts the
rows after it, and its values are the probabilities, with -1 for a class that the model lacked.
A variant may add rows. The first of those is kept even when only the memo's head is.
"""

import numpy as np

from streamnb.kernels.runtime.compiler import Floats, inline

CLASSES, ROWS, PROBABILITIES = range(3)
HEAD_ROWS = 2


@inline
def row_at(memo: Floats, row: int) -> int:
    """Return where a row's tag is."""
    return 1 + row * (int(memo[CLASSES]) + 1)


@inline
def memo_size(memo: Floats) -> int:
    return row_at(memo, int(memo[ROWS]) + 1)


@inline
def add_row(memo: Floats, tag: int) -> None:
    """Add a row, whose values may have been written already."""
    memo[memo_size(memo)] = tag
    memo[ROWS] += 1


def memo_classes(memo: bytes) -> int:
    """Return the number of classes that the model had when it made a memo."""
    return int(np.frombuffer(memo)[:1].sum())


def renumber_memo(memo: bytes, numbers: list[int]) -> bytes:
    """Return a memo in which each of its classes has the next of `numbers`, which may repeat."""
    if not numbers:
        return memo
    old = np.frombuffer(memo)[1:].reshape(-1, len(numbers) + 1)
    new = np.zeros((len(old), max(numbers) + 2))
    new[:, 0], new[:, np.add(numbers, 1)] = old[:, 0], old[:, 1:]
    # Classes since merged add their probabilities; -1 marks one that the model lacked.
    lacked = np.bincount(numbers, old[0, 1:] >= 0) == 0
    new[0, 1:] = np.bincount(numbers, old[0, 1:].clip(0)) - lacked
    return np.append(new.shape[1] - 1, new).tobytes()
