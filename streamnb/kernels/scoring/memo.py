"""A memo is what a prediction leaves for the label, which may come much later.

It is the number of classes C, then rows of a tag and C values. The first row's tag counts the
rows after it, and its values are the probabilities, with -1 for a class that the model lacked.
AdaptiveNB adds a row for its probabilities before any fixed prior, and then one for each view.
"""

from streamnb.kernels.runtime.compiler import inline
from streamnb.kernels.tables.layout import FIELD_BUDGET, VIEWS, Floats, Tables

CLASSES, ROWS, PROBABILITIES = range(3)
BELIEFS, FIRST_VIEW = 1, 2


@inline
def has_room_for_views(tables: Tables, rows: float) -> bool:
    """Whether a memo of this many rows may take another part's views.

    Every field may have two parts. Only a huge array of values makes enough parts to be cut off.
    """
    state = tables.state[0]
    return bool(rows <= 2 * VIEWS * state.fields or rows * state.classes <= VIEWS * FIELD_BUDGET)


@inline
def largest_memo(tables: Tables, parts: int) -> int:
    """The most floats that the memo of a message with this many parts can take."""
    state = tables.state[0]
    rows = VIEWS * parts * state.blends
    if not has_room_for_views(tables, rows):
        rows = VIEWS + max(2 * VIEWS * state.fields, VIEWS * FIELD_BUDGET // state.classes)
    return int(1 + (2 + rows) * (state.classes + 1))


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
