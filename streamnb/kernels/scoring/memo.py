"""A memo is what a prediction leaves for the label, which may come much later.

It is the number of classes C, then rows of a tag and C values. The first row's tag counts the
rows after it, and its values are the probabilities, with -1 for a class that the model lacked.
A variant may add rows. The first of those is kept even when only the memo's head is.
"""

from streamnb.kernels.runtime.compiler import inline
from streamnb.kernels.tables.layout import Floats, Tables

CLASSES, ROWS, PROBABILITIES = range(3)
HEAD_ROWS = 2


@inline
def largest_memo(tables: Tables, parts: int) -> int:
    """Return the most floats that the memo of a message with this many parts can take."""
    rows = 1 + tables.variant.most_memo_rows(tables, parts)
    return int(1 + rows * (tables.state[0].classes + 1))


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


@inline
def copy_floats(target: Floats, at: int, source: Floats, start: int, count: int) -> None:
    to, of = target[at:], source[start:]
    for offset in range(count):
        to[offset] = of[offset]
