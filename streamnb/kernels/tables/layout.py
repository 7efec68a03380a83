"""The layout of a model's statistics, and the steps that find and add fields and terms.

Each field and term is stamped with the time up to which it has been aged, so forgetting never
visits the rest of the model. `rows.py` has the counts of a term.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels.parsing.characters import copy_text
from streamnb.kernels.runtime import status
from streamnb.kernels.runtime.compiler import Bytes, Floats, Record, RecordArray, dtype_of, inline
from streamnb.kernels.runtime.hashing import Slots, find, insert, mix
from streamnb.kernels.runtime.machine import copy_bytes, unsigned
from streamnb.kernels.runtime.simd import WIDTH, each_block
from streamnb.kernels.tables import arrays
from streamnb.kernels.tables.arrays import PER_CLASS, PER_FIELD, PER_PAIR, PER_TERM, Bounds, array

MAX_FIELDS = 50_000
MAX_CLASSES = 10_000
FIELD_BUDGET = 1_000_000
"""Totals are dense, so a model stops taking new fields when fields × classes reaches this."""
LEARNED_PRIOR, UNIFORM_PRIOR, FIXED_PRIOR = range(3)
CLASS_FIELD = 0  # The field whose totals are the class weights.

RISE, LEAP = 1, 2  # The alarms that a variant may raise, when its errors have risen or leapt.
DRIFT_BLOCK, DRIFT_BLOCKS = 50, 64
"""Mistakes are counted in blocks of this many predictions, and this many blocks are kept."""

FIRST_TERMS = 1024  # New tables have room for this many terms.
PER_MEMORY, PER_TOTAL, PER_LISTED = "memories", "totals", "listed"
CHUNK = 128  # The most tokens that are scored together.

_SPARE_PAIRS = 32  # Rows are read a vector at a time, which may reach past the last one.
_ROUNDING = 1e-9
_EXACT = 2.0**53  # Whole numbers up to this are added without rounding.
_FORGOTTEN = -300.0

STATE = dtype_of(
    alpha="f8",
    var_smoothing="f8",
    shared_floor="i8",
    prior="i8",
    rate="f8",  # halvings per message or per second
    in_seconds="i8",
    max_terms="i8",
    max_fields="i8",  # the class field included
    may_restart="i8",
    salt="i8",
    age="f8",  # messages ever learned
    time="f8",
    unconfirmed_time="f8",
    times_agreed="i8",
    learned="i8",
    judged="i8",  # predictions counted in `mistakes`
    errors="i8",
    alarm="i8",
    pause_at="f8",
    restarted="f8",  # the age at which the statistics last began afresh
    reported_fields="i8",
    stale="i8",
    classes="i8",
    fields="i8",
    field_names="i8",
    text_fields="i8",
    last_text_field="i8",
    unused_text_fields="i8",
    estimated_field="i8",  # one whose moments unlearning has just lost, or 0
    terms="i8",
    live_terms="i8",
    pairs="i8",
    needed="i8",  # items, in the array that was last found full
)
SAVED_STATE = {
    "age": arrays.AGE,
    "time": arrays.FINITE,
    "unconfirmed_time": arrays.FINITE._replace(nan=True),
    "times_agreed": arrays.FLAG,
    "restarted": arrays.AGE,
    "judged": Bounds(0, DRIFT_BLOCK * DRIFT_BLOCKS, whole=True),
    "errors": arrays.TALLY,
    "pause_at": Bounds(-arrays.MAX_AGE, np.inf),
    "reported_fields": arrays.FLAG,
    "classes": Bounds(0, MAX_CLASSES, whole=True),
}
"""The members of the state that a snapshot keeps, and what a file may hold for each."""
FIELD = dtype_of(
    hash="i8",
    kind="i8",
    name_start="i8",
    name_end="i8",
    terms="i8",
    mass="f8",  # no count is larger
    stamp="f8",
    rate="f8",
    in_seconds="i8",
    recent_stamp="f8",
    is_unused="i4",  # a text field of which everything has been unlearned
    has_inliers="i4",
)
MASS, WEIGHT, MEAN, M2 = range(4)
"""The rows of a field's totals. The last three repeat for each short memory."""
MOMENTS = dtype_of(weight="f8", mean="f8", m2="f8")
MOMENT_BOUNDS = {"weight": arrays.AMOUNT, "mean": Bounds(-1e130, 1e130), "m2": Bounds(0, 1e300)}
"""Saved moments must lie within these bounds, so that weighted squares cannot overflow."""
INLIERS = dtype_of(field="i4", label="i4", weight="f8", mean="f8", m2="f8")
INLIER_SLOTS = 512
TERM = dtype_of(
    hash="i8",
    stamp="f8",
    row="u4",
    size="u2",
    classes="u2",  # that have it
)
LISTED = dtype_of(pair="u4", token="u4")
CLASS = dtype_of(messages="i8", fixed_prior="f8")


class Tables(tuple[Any, ...]):
    """Declares the arrays that every model has. A variant declares its own in subclasses.

    Their first axis says what they belong to: a field, a class, a term, a pair or else the model.
    Shared code grows, copies, evicts and saves them, and the hooks of `Variant` do the rest.
    A variant's value for a term is kept in the term's entry, and read as `term.NAME`.
    Saved values for a field are taken to be parameters, which a delta carries whole.
    An array with an axis of classes cannot be saved.
    """

    _asdict: Callable[[], dict[str, NDArray[Any]]]
    _replace: Callable[..., "Tables"]
    """At run time, tables are a named tuple of all that is declared for their variant."""

    variant: Any  # The `Variant`. Kernels read its fields as constants.
    pair_values: tuple[Floats, ...]
    """Kernels get all arrays indexed by (term, class) pair as one tuple, with `counts` first."""

    state: RecordArray = array(1, dtype=STATE, scratch=True)
    classes: RecordArray = array(PER_CLASS, dtype=CLASS)
    fields: RecordArray = array(PER_FIELD, dtype=FIELD)
    field_slots: Slots = array(16, dtype=np.uint32)
    field_names: Bytes = array(4096, dtype=np.uint8)
    totals: Floats = array(PER_FIELD, PER_TOTAL, PER_CLASS)
    pooled: RecordArray = array(PER_FIELD, PER_MEMORY, dtype=MOMENTS)
    """The moments over all classes."""
    inliers: RecordArray = array(INLIER_SLOTS, dtype=INLIERS)
    """Some classes' moments without their outliers. See `inliers.py`."""
    mistakes: Floats = array(DRIFT_BLOCKS)
    """A count for each block of predictions, until the drift detector takes them."""

    terms: RecordArray = array(PER_TERM, dtype=TERM)
    term_fields: NDArray[np.uint16] = array(PER_TERM, dtype=np.uint16)
    documents: Floats = array(PER_TERM)
    """`documents` has each term's weighted document frequency. It is empty without TF-IDF."""
    term_slots: Slots = array(2 * FIRST_TERMS, dtype=np.uint32)
    term_ends: NDArray[np.int64] = array(FIRST_TERMS + 1, dtype=np.int64)
    """Term `i` is spelled by `term_text[term_ends[i]:term_ends[i + 1]]`."""
    term_text: Bytes = array(16 * FIRST_TERMS, dtype=np.uint8)
    labels: NDArray[np.uint16] = array(PER_PAIR, dtype=np.uint16)
    counts: Floats = array(PER_PAIR)
    free_blocks: NDArray[np.int64] = array(16, dtype=np.int64)
    """Unused blocks of (term, class) pairs form a linked list for each size, a power of two.

    `free_blocks` has the head of each list, and a block's first count is the index of the next.
    """

    scores: Floats = array(PER_CLASS, scratch=True)
    products: Floats = array(PER_CLASS, scratch=True)
    exponents: Floats = array(PER_CLASS, scratch=True)
    first_scores: Floats = array(PER_CLASS, scratch=True)
    """Unsmoothed scores are a limit, found with two tiny α. `first_scores` keeps the first try."""
    unranked: Floats = array(PER_CLASS, scratch=True)
    """The probabilities that are left as the likeliest classes are picked out."""
    listed: RecordArray = array(PER_LISTED, dtype=LISTED, scratch=True)
    """The pairs of a chunk of tokens."""
    term_totals: Floats = array(CHUNK + WIDTH, scratch=True)
    """`term_totals` has the count, summed over classes, of each term that is being scored."""
    memo: Floats = array(256, scratch=True)


@inline
def class_blocks(tables: Tables) -> range:
    """Return the blocks of an array that is indexed by class, a vector's width at a time."""
    return each_block(tables.state[0].classes)


@inline
def now(tables: Tables, field: Record) -> float:
    state = tables.state[0]
    return float(state.time if field.in_seconds else state.age)


@inline
def remaining(tables: Tables, field: Record, stamp: float) -> float:
    """Return the share of a weight from `stamp` that `field` still remembers."""
    if field.rate == 0:
        return 1.0
    halvings = min((stamp - now(tables, field)) * field.rate, 0.0)
    return float(np.exp2(halvings)) if halvings > _FORGOTTEN else 0.0


@inline
def shifted(count: float, change: float) -> float:
    """Return `count + change`, where taking away stops at zero and leaves no rounding error."""
    result = count + change
    if result > -_ROUNDING * change:
        return result
    return result if result >= 1 and count <= _EXACT and result == np.floor(result) else 0.0


@inline
def field_key(tables: Tables, name_hash: int, kind: int) -> int:
    """Return a field's hash. It is odd, so that multiplying by it loses nothing."""
    return mix(name_hash, tables.state[0].salt + kind) | 1


@inline
def term_key(field_hash: int, text_hash: int) -> int:
    return text_hash * field_hash


@inline
def find_field(tables: Tables, key: int) -> int:
    return find(tables.field_slots, tables.fields, key)


@inline
def find_term(tables: Tables, key: int) -> int:
    return find(tables.term_slots, tables.terms, key)


@inline
def needs(tables: Tables, outcome: int, needed: int) -> int:
    """Return the status of a full array, and note how many items it must have."""
    tables.state[0].needed = needed
    return outcome


@inline
def lacks_room(tables: Tables, fields: int, names: int, terms: int, text: int, pairs: int) -> int:
    """Return the status of an array that cannot take this much more, or else DONE."""
    state = tables.state[0]
    fields += state.fields
    if fields > len(tables.fields):
        return needs(tables, status.FIELDS_FULL, fields)
    names += state.field_names
    if names > len(tables.field_names):
        return needs(tables, status.FIELD_NAMES_FULL, names)
    terms += state.terms
    if terms > len(tables.term_slots) >> 1:
        return needs(tables, status.TERMS_FULL, terms)
    text += tables.term_ends[state.terms] + 16
    if text > len(tables.term_text):
        return needs(tables, status.TERM_TEXT_FULL, text)
    pairs += state.pairs + _SPARE_PAIRS
    if pairs > len(tables.counts):
        return needs(tables, status.PAIRS_FULL, pairs)
    return status.DONE


@inline
def add_field(tables: Tables, key: int, kind: int, names: Bytes, start: int, end: int) -> int:
    """Add a field and return its number, or -1 if the model has all the fields it may."""
    state = tables.state[0]
    index: int = state.fields
    if index >= state.max_fields:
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
def open_term(tables: Tables, key: int, field: int, text: Bytes, start: int, end: int) -> int:
    """Return a term's number. If it is new, add it with no counts."""
    found = find_term(tables, key)
    if found >= 0:
        return found
    state = tables.state[0]
    index: int = state.terms
    term, used = tables.terms[unsigned(index)], tables.term_ends[unsigned(index)]
    term.hash, term.classes, term.size, term.row = key, 0, 0, 0
    term.stamp = now(tables, tables.fields[unsigned(field)])
    tables.term_fields[unsigned(index)] = field
    if len(tables.documents):
        tables.documents[unsigned(index)] = 0.0
    copy_text(tables.term_text, used, text, start, end - start)
    tables.term_ends[unsigned(index + 1)] = used + end - start
    insert(tables.term_slots, key, index)
    state.terms += 1
    return index
