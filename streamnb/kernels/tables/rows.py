"""A term's row: (class, count) pairs sorted by class, in a block whose size is a power of two.

A term that enough of the classes have is *dense*. Its row holds a pair for every class, so it is
read a vector at a time and written without a search. The pairs that only fill it out are ABSENT.
Being dense follows from the counts alone, so a loaded model does the same sums in the same order.
"""

import numpy as np

from streamnb.kernels.runtime import machine
from streamnb.kernels.runtime.compiler import Floats, Record, inline
from streamnb.kernels.runtime.machine import signed, trailing_zeros, unsigned
from streamnb.kernels.runtime.simd import WIDTH, Vector, blocks, vectors_from, within
from streamnb.kernels.tables.layout import Tables, now, remaining

ABSENT = -0.0  # It counts as nothing, and its sign tells it from a count that has been forgotten.
MAX_FILLING = 8  # A dense row is less than this many times as long as it need be.


@inline
def is_present(count: float) -> bool:
    return bool(np.float64(count).view(np.int64) >= 0)


@inline
def least_dense(classes: int) -> int:
    """Return how many classes must have a term for it to be dense. Of up to four, one must."""
    return (classes + 3) // MAX_FILLING + 1


@inline
def row_of(holder: Record) -> range:
    """Return where the pairs of a term, or of a token's term, are."""
    return range(unsigned(holder.row), unsigned(holder.row) + unsigned(holder.size))


@inline
def dense_block(pool: Floats, holder: Record, block: int) -> Vector:
    """Return a block of a dense row. One longer than a block is filled out to a whole number."""
    row = vectors_from(pool, holder.row)
    return row[block] if block else within(row, 0, signed(holder.size))


@inline
def _place_in_row(tables: Tables, term: Record, label: int) -> int:
    """Return where the first pair with a class of at least `label` is, or the row ends."""
    row, size = signed(term.row), signed(term.size)
    # Classes are sorted and distinct, which leaves little to search in a nearly full row.
    low, high = row + max(0, label + size - tables.state[0].classes), row + min(size, label)
    while high - low > 16:
        middle = (low + high) >> 1
        below = tables.labels[unsigned(middle)] < label
        low, high = middle + 1 if below else low, high if below else middle
    return min(low + int(trailing_zeros(machine.shorts_at_least(tables.labels, low, label))), high)


@inline
def _is_place_of(tables: Tables, term: Record, at: int, label: int) -> bool:
    return bool(at < signed(term.row) + signed(term.size) and tables.labels[unsigned(at)] == label)


@inline
def find_pair(tables: Tables, term: Record, label: int) -> int:
    at = signed(term.row) + label  # In a full row. Not searching there halves a merge's time.
    if term.size != tables.state[0].classes or label >= term.size:
        at = _place_in_row(tables, term, label)
    found = _is_place_of(tables, term, at, label) and is_present(tables.counts[unsigned(at)])
    return at if found else -1


@inline
def _power(size: int) -> int:
    """Return the power of two that is the size of the block for a row of this size."""
    return 64 - int(machine.leading_zeros(size - 1))


@inline
def most_new_pairs(tables: Tables, index: int, added: int, classes: int) -> int:
    """Return the most pairs that a term's row, or at -1 a new one, needs for `added` classes."""
    term, enough = tables.terms[unsigned(max(index, 0))], least_dense(classes)
    size, had = (signed(term.size), signed(term.classes)) if index >= 0 else (0, 0)
    if size == classes and had >= enough:
        return 0
    alignment = WIDTH - 1 if enough > 1 else 0  # Blocks of one size stay aligned.
    pairs = (1 << _power(classes)) + alignment if had + added >= enough else 0
    if had + 1 < enough:  # Until it is dense, it moves through blocks of each size, each aligned.
        pairs += (4 << _power(size + min(added, enough))) - 3
    return pairs


@inline
def _blank_pair(tables: Tables, at: int, label: int, count: float) -> None:
    for values in tables.pair_values:
        values[unsigned(at)] = 0.0
    tables.labels[unsigned(at)], tables.counts[unsigned(at)] = label, count


@inline
def _move_pair(tables: Tables, to: int, source: int) -> None:
    tables.labels[unsigned(to)] = tables.labels[unsigned(source)]
    for values in tables.pair_values:
        values[unsigned(to)] = values[unsigned(source)]


@inline
def _new_block(tables: Tables, size: int) -> int:
    state, power = tables.state[0], _power(size)
    block: int = tables.free_blocks[unsigned(power)]
    if block >= 0:
        tables.free_blocks[unsigned(power)] = int(tables.counts[unsigned(block)])
    else:
        block = state.pairs + (-state.pairs & min(1 << power, WIDTH) - 1)  # Within a cache line.
        state.pairs = block + (1 << power)
    return block


@inline
def _move_row(tables: Tables, term: Record, block: int, size: int) -> None:
    """Point a term at a block, and free the one it had."""
    if term.size:
        power = unsigned(_power(signed(term.size)))
        tables.counts[term.row] = tables.free_blocks[power]
        tables.free_blocks[power] = term.row
    term.row, term.size = block, size


@inline
def _fill_out(tables: Tables, term: Record) -> None:
    classes = tables.state[0].classes
    block = _new_block(tables, classes)
    for label in range(classes if classes < WIDTH else WIDTH * blocks(classes)):
        _blank_pair(tables, block + label, label, ABSENT)
    for at in row_of(term):
        _move_pair(tables, block + signed(tables.labels[at]), signed(at))
    _move_row(tables, term, block, classes)


@inline
def _make_gap(tables: Tables, term: Record, at: int) -> int:
    """Lengthen a row by a pair before `at`. Return where that now is."""
    row, size = signed(term.row), signed(term.size)
    block = row if size & (size - 1) else _new_block(tables, size + 1)
    for offset in range(size, at - row, -1):
        _move_pair(tables, block + offset, row + offset - 1)
    if size & (size - 1):
        term.size = size + 1
    else:
        for offset in range(at - row):
            _move_pair(tables, block + offset, row + offset)
        _move_row(tables, term, block, size + 1)
    return at - row + block


@inline
def open_pair(tables: Tables, field: Record, term: Record, label: int) -> int:
    """Return the pair for `label` in a term's row, adding it with a count of zero if it is new."""
    state, at, has_place = tables.state[0], signed(term.row), False
    if term.classes:
        has_place = term.size == state.classes
        at = at + label if has_place else _place_in_row(tables, term, label)
        has_place = has_place or _is_place_of(tables, term, at, label)
        if has_place and is_present(tables.counts[unsigned(at)]):
            return at
    else:
        field.terms += 1
        state.live_terms += 1
    term.classes += 1
    beyond = term.classes - least_dense(state.classes)
    if beyond == 0 or (beyond > 0 and term.size != state.classes):
        _fill_out(tables, term)
        at = signed(term.row) + label
    elif not has_place:
        at = _make_gap(tables, term, at)
    _blank_pair(tables, at, label, 0.0)
    tables.variant.start_pair(tables, term, at)
    return at


@inline
def drop_row(tables: Tables, field: Record, term: Record) -> None:
    _move_row(tables, term, 0, 0)
    term.classes = 0
    field.terms -= 1
    tables.state[0].live_terms -= 1


@inline
def drop_if_empty(tables: Tables, field: Record, index: int, label: int) -> None:
    """Remove a pair that has reached zero. A term with no pairs is no longer known."""
    term = tables.terms[index]
    at = find_pair(tables, term, label)
    if at < 0 or tables.counts[at] > 0:
        return
    _blank_pair(tables, at, label, ABSENT)
    term.classes -= 1
    if not term.classes:
        drop_row(tables, field, term)
        if len(tables.documents):
            tables.documents[index] = 0.0


@inline
def age_term(tables: Tables, field: Record, index: int) -> None:
    term = tables.terms[index]
    share = remaining(tables, field, term.stamp)
    term.stamp = now(tables, field)
    if share != 1:
        if len(tables.documents):
            tables.documents[index] *= share
        for at in row_of(term):
            tables.counts[at] *= share
        tables.variant.age_term(tables, term, share)
