"""The layout of a model's statistics, and the steps that find, add, age and remove entries.

A term has a sparse row of (class, count) pairs, sorted by class, in a block of a pool,
whose size is the next power of two. Each field and term is stamped with the time up to which it
has been aged, so forgetting never visits the rest of the model.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels import status
from streamnb.kernels.characters import copy_text
from streamnb.kernels.compiler import inline
from streamnb.kernels.hashing import Bytes, Record, Records, Slots, find, insert, mix
from streamnb.kernels.machine import copy_bytes, shorts_at_least, signed, trailing_zeros

Floats = NDArray[np.float64]

MAX_FIELDS = 50_000
MAX_CLASSES = 10_000
LEARNED_PRIOR, UNIFORM_PRIOR, FIXED_PRIOR = range(3)
CLASS_FIELD = 0
"""The field whose totals are the class weights."""

VIEWS = 4
"""The most that AdaptiveNB takes of one field."""

_SPARE_PAIRS = 32
"""Rows are read a vector at a time, which may reach past the last one."""
_DUST = 1e-9
_FORGOTTEN = -300.0

STATE = np.dtype(
    [
        ("alpha", "f8"),
        ("var_smoothing", "f8"),
        ("shared_floor", "i8"),
        ("prior", "i8"),
        ("rate", "f8"),  # halvings per message or per second
        ("in_seconds", "i8"),
        ("max_terms", "i8"),
        ("blends", "i8"),
        ("may_restart", "i8"),
        ("salt", "i8"),
        ("age", "f8"),  # messages ever learned
        ("time", "f8"),
        ("unconfirmed_time", "f8"),
        ("times_agreed", "i8"),
        ("learned", "i8"),
        ("judged", "i8"),  # predictions counted in `mistakes`
        ("errors", "i8"),
        ("alarm", "i8"),
        ("pause_at", "f8"),
        ("restarted", "f8"),  # the age at which the statistics last began afresh
        ("sharpness", "f8"),
        ("log_margin", "f8"),
        ("reported_fields", "i8"),
        ("stale", "i8"),
        ("largest_variance", "f8"),
        ("classes", "i8"),
        ("fields", "i8"),
        ("field_names", "i8"),
        ("text_fields", "i8"),
        ("last_text_field", "i8"),
        ("terms", "i8"),
        ("live_terms", "i8"),
        ("pairs", "i8"),
    ]
)
FIELD = np.dtype(
    [
        ("hash", "i8"),
        ("kind", "i8"),
        ("name_start", "i8"),
        ("name_end", "i8"),
        ("terms", "i8"),
        ("mass", "f8"),  # no count is larger
        ("stamp", "f8"),
        ("rate", "f8"),
        ("in_seconds", "i8"),
        ("recent_stamp", "f8"),
    ]
)
MASS, WEIGHT, MEAN, M2 = range(4)
"""The rows of a field's totals. The last three repeat for each of AdaptiveNB's short memories."""
MOMENTS = np.dtype([("weight", "f8"), ("mean", "f8"), ("m2", "f8")])
TERM = np.dtype(
    [
        ("hash", "i8"),
        ("stamp", "f8"),
        ("missed", "f8"),
        ("row", "u4"),
        ("size", "u2"),
        ("field", "u2"),
    ]
)
BLEND = np.dtype([("weight", "f8"), ("squares", "f8")])
TUNING = np.dtype(
    [
        (name, "f8")
        for name in (
            *("steps", "all_steps", "fast_error", "slow_error", "wobble"),
            *("run_label", "run_share", "run_chance", "run_length", "last_run_length"),
            *("suspect_runs", "sorted_runs", "cycle_label", "cycles"),
            *("round", "last_round", "round_opened", "halvings", "held", "held_floats"),
        )
    ]
)
CLASS = np.dtype([("messages", "i8"), ("fixed_prior", "f8")])


class Tables(NamedTuple):
    state: Records
    classes: Records
    fields: Records
    field_slots: Slots
    field_names: Bytes
    totals: Floats
    """(fields, rows, classes)"""
    pooled: Records
    """(fields, memories): the moments over all classes."""
    derived: Floats
    """(fields, classes, width): what a variant works out from the counts. Never saved."""
    terms: Records
    documents: Floats
    """For TF-IDF: the weight of the messages that hold each term. Otherwise empty."""
    term_slots: Slots
    term_ends: NDArray[np.int64]
    """Term `i` is spelled by `term_text[term_ends[i]:term_ends[i + 1]]`."""
    term_text: Bytes
    labels: NDArray[np.uint16]
    """This and the next two are the pool of pairs."""
    counts: Floats
    extras: Floats
    """AdaptiveNB's surprise, or Bernoulli's links. Otherwise empty."""
    free_blocks: NDArray[np.int64]
    """For each power of two, the first free block of pairs; its first count leads to the next."""
    mistakes: Floats
    """Per block of predictions, until the drift detector takes them."""
    scores: Floats
    work: Floats
    """(rows, classes) of scratch space."""
    memo: Floats

    # The rest is AdaptiveNB's.
    blend: Records
    """(fields, VIEWS). A view's `squares` of 0 means that it still has its starting weight."""
    tuning: Records
    held: Floats
    """Late labels with their memos, until their round closes."""
    held_order: NDArray[np.int64]


@inline
def now(tables: Tables, field: Record) -> float:
    state = tables.state[0]
    clock: float = state.time if field.in_seconds else state.age
    return clock


@inline
def remaining(tables: Tables, field: Record, stamp: float) -> float:
    """The share of a weight from `stamp` that `field` still remembers."""
    if field.rate == 0:
        return 1.0
    halvings = min((stamp - now(tables, field)) * field.rate, 0.0)
    return float(np.exp2(halvings)) if halvings > _FORGOTTEN else 0.0


@inline
def shifted(count: float, change: float) -> float:
    """`count + change`, where taking away stops at zero and leaves no rounding dust."""
    result = count + change
    return result if result > -_DUST * change else 0.0


@inline
def field_key(tables: Tables, name_hash: int, kind: int) -> int:
    return mix(name_hash, tables.state[0].salt + kind)


@inline
def term_key(field_hash: int, text_hash: int) -> int:
    return mix(text_hash, field_hash)


@inline
def find_field(tables: Tables, key: int) -> int:
    return find(tables.field_slots, tables.fields, key)


@inline
def find_term(tables: Tables, key: int) -> int:
    return find(tables.term_slots, tables.terms, key)


@inline
def lacks_room(tables: Tables, fields: int, names: int, terms: int, text: int, pairs: int) -> int:
    """Which array, if any, cannot take this much more."""
    state = tables.state[0]
    if min(state.fields + fields, MAX_FIELDS) > len(tables.fields):
        return status.FIELDS_FULL
    if state.field_names + names > len(tables.field_names):
        return status.FIELD_NAMES_FULL
    if state.terms + terms > len(tables.terms):
        return status.TERMS_FULL
    if tables.term_ends[state.terms] + text + 16 > len(tables.term_text):
        return status.TERM_TEXT_FULL
    if state.pairs + pairs + _SPARE_PAIRS > len(tables.counts):
        return status.PAIRS_FULL
    return status.DONE


@inline
def add_field(tables: Tables, key: int, kind: int, names: Bytes, start: int, end: int) -> int:
    """The new field's number, or -1 if the model has all the fields it may."""
    state = tables.state[0]
    index: int = state.fields
    if index == MAX_FIELDS:
        return -1
    field = tables.fields[index]
    field.hash, field.kind, field.terms, field.mass = key, kind, 0, 0.0
    field.rate, field.in_seconds = state.rate, state.in_seconds
    field.stamp, field.recent_stamp = now(tables, field), state.age
    field.name_start, field.name_end = state.field_names, state.field_names + end - start
    copy_bytes(tables.field_names, field.name_start, names, start, end - start)
    insert(tables.field_slots, key, index)
    state.fields, state.field_names = index + 1, field.name_end
    return index


@inline
def add_term(tables: Tables, key: int, field: int, text: Bytes, start: int, end: int) -> int:
    state = tables.state[0]
    index: int = state.terms
    term = tables.terms[index]
    term.hash, term.field, term.size, term.row, term.missed = key, field, 0, 0, 0.0
    term.stamp = now(tables, tables.fields[field])
    copy_text(tables.term_text, tables.term_ends[index], text, start, end - start)
    tables.term_ends[index + 1] = tables.term_ends[index] + end - start
    insert(tables.term_slots, key, index)
    state.terms += 1
    return index


@inline
def row_of(holder: Record) -> range:
    """Where the pairs of a term, or of a token's term, are. Unsigned indices are the faster."""
    return range(np.uint64(holder.row), np.uint64(holder.row) + np.uint64(holder.size))


@inline
def tokens_of(part: Record) -> range:
    return range(np.uint64(part.first), np.uint64(part.last))


@inline
def place_in_row(tables: Tables, term: Record, label: int) -> int:
    """Where the first pair with a class of at least `label` is, or the row ends."""
    row, size = signed(term.row), signed(term.size)
    # Classes are sorted and distinct, which leaves little to search in a nearly full row.
    low, high = row + max(0, label + size - tables.state[0].classes), row + min(size, label)
    while high - low > 16:
        middle = (low + high) >> 1
        below = tables.labels[np.uint64(middle)] < label
        low, high = middle + 1 if below else low, high if below else middle
    return min(low + int(trailing_zeros(shorts_at_least(tables.labels, low, label))), high)


@inline
def find_pair(tables: Tables, term: Record, label: int) -> int:
    at = place_in_row(tables, term, label)
    return at if at < term.row + term.size and tables.labels[np.uint64(at)] == label else -1


@inline
def _power(size: int) -> int:
    power = 0
    while 1 << power < size:
        power += 1
    return power


@inline
def _move_pair(tables: Tables, to: int, source: int) -> None:
    at, of = np.uint64(to), np.uint64(source)
    tables.labels[at], tables.counts[at] = tables.labels[of], tables.counts[of]
    if len(tables.extras):
        tables.extras[at] = tables.extras[of]


@inline
def _free_block(tables: Tables, row: int, power: int) -> None:
    tables.counts[row] = tables.free_blocks[power]
    tables.free_blocks[power] = row


@inline
def _absent_surprise(tables: Tables, term: Record) -> float:
    """A term's surprise sums to zero over all classes; those not in its row share the balance."""
    balance = 0.0
    for at in row_of(term):
        balance -= tables.extras[at]
    return balance / int(max(tables.state[0].classes - term.size, 1))


@inline
def open_pair(tables: Tables, term: Record, label: int) -> int:
    """The pair for `label` in a term's row, added with a count of zero if it is new."""
    state = tables.state[0]
    row, size = signed(term.row), signed(term.size)
    at = place_in_row(tables, term, label)
    if at < row + size and tables.labels[np.uint64(at)] == label:
        return at
    extra = _absent_surprise(tables, term) if state.blends and size else 0.0
    if size & (size - 1) == 0:
        power = _power(size + 1)
        block = tables.free_blocks[power]
        if block >= 0:
            tables.free_blocks[power] = int(tables.counts[block])
        else:
            block, state.pairs = state.pairs, state.pairs + (1 << power)
        for offset in range(size):
            _move_pair(tables, block + offset, row + offset)
        if size:
            _free_block(tables, row, power - 1)
        else:
            tables.fields[term.field].terms += 1
            state.live_terms += 1
        at, row, term.row = at - row + block, block, block
    for position in range(row + size, at, -1):
        _move_pair(tables, position, position - 1)
    tables.labels[at], tables.counts[at], term.size = label, 0.0, size + 1
    if len(tables.extras):
        tables.extras[at] = extra
    return at


@inline
def drop_if_empty(tables: Tables, term: Record, label: int) -> None:
    """Remove a pair that has reached zero. A term with no pairs is no longer known."""
    at = find_pair(tables, term, label)
    if at < 0 or tables.counts[at] > 0:
        return
    term.size -= 1
    size = signed(term.size)
    for position in range(at, term.row + size):
        _move_pair(tables, position, position + 1)
    if size & (size - 1) == 0:
        _free_block(tables, term.row + size, _power(size))
    if size == 0:
        term.missed = 0.0
        tables.fields[term.field].terms -= 1
        tables.state[0].live_terms -= 1


@inline
def age_term(tables: Tables, field: Record, index: int) -> None:
    term = tables.terms[index]
    share = remaining(tables, field, term.stamp)
    term.stamp = now(tables, field)
    if share != 1:
        term.missed *= share
        if len(tables.documents):
            tables.documents[index] *= share
        for at in row_of(term):
            tables.counts[at] *= share
            if tables.state[0].blends:
                tables.extras[at] *= share
