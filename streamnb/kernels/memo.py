"""A memo is what a prediction leaves for the label, which may come much later.

It is the number of classes C, then rows of a tag and C values. The first row's tag counts the
rows after it, and its values are the probabilities, with -1 for a class that the model lacked.
AdaptiveNB adds a row for its probabilities before any fixed prior, and then one for each view.
"""

from streamnb.kernels.compiler import inline
from streamnb.kernels.tables import Floats

CLASSES, ROWS, PROBABILITIES = range(3)
BELIEFS, FIRST_VIEW = 1, 2


@inline
def row_at(memo: Floats, row: int) -> int:
    """Where a row's tag is."""
    return 1 + row * (int(memo[CLASSES]) + 1)


@inline
def memo_size(memo: Floats) -> int:
    return row_at(memo, int(memo[ROWS]) + 1)


@inline
def add_row(memo: Floats, tag: int) -> int:
    """Returns where its values go."""
    at = memo_size(memo)
    memo[ROWS] += 1
    memo[at] = tag
    return at + 1


@inline
def copy_floats(target: Floats, at: int, source: Floats, start: int, count: int) -> None:
    to, of = target[at:], source[start:]
    for offset in range(count):
        to[offset] = of[offset]
