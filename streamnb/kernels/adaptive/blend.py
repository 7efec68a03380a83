"""AdaptiveNB's probabilities: a weighted sum of views, tempered by its own margin.

Its memos gain a row for the *beliefs*, which are the probabilities before any fixed prior, and then
a row for each view. A view's tag gives its slot and its part, which any worker can find.
"""

import numpy as np

from streamnb.kernels.adaptive.state import AdaptiveTables
from streamnb.kernels.runtime import simd
from streamnb.kernels.runtime.compiler import Floats, inline
from streamnb.kernels.runtime.machine import unsigned
from streamnb.kernels.runtime.simd import copy_floats, each_block, higher, log, vectors, where
from streamnb.kernels.scoring.memo import ROWS, row_at
from streamnb.kernels.scoring.products import take_logs
from streamnb.kernels.scoring.softmax import add_prior, best_score, mark_absent, normalise, softmax
from streamnb.kernels.tables import layout
from streamnb.kernels.tables.layout import CLASS_FIELD, WEIGHT, Tables, class_blocks
from streamnb.kernels.tables.transfer import Merge

TEMPERATURE = 0  # Among the class field's weights, this is the exponent that tempers the sum.
BELIEFS, FIRST_VIEW = 1, 2
NOT_A_VIEW = -1
SLOTS = 4
"""Format 1 has this many slots for a part, in a tag's low bits. Later ones go in its high bits."""

_FULL_SAY = 2000  # Messages after which a model's weights count no more in a merge.


@inline
def tag_for(owner: int, slot: int) -> int:
    """Return the tag of a view of a part or, once the memo is being learned from, of a field."""
    return (slot // SLOTS << 32) + owner * SLOTS + slot % SLOTS


@inline
def read_tag(tag: float) -> tuple[int, int]:
    """Return the owner and the slot. NOT_A_VIEW has an owner of -1."""
    bits = int(tag)
    return (bits & 0xFFFFFFFF) // SLOTS if bits >= 0 else -1, (bits >> 32) * SLOTS + bits % SLOTS


@inline
def beliefs_at(memo: Floats) -> int:
    return row_at(memo, BELIEFS) + 1


@inline
def fits_more_views(tables: Tables, rows: float) -> bool:
    """Return whether a memo of this many rows may take another part's views.

    Every field may have two parts. Only a huge array of values makes enough parts to be cut off.
    """
    state, views = tables.state[0], tables.variant.most_views
    budget = views * layout.FIELD_BUDGET
    return bool(rows <= 2 * views * state.fields or rows * state.classes <= budget)


@inline
def most_memo_rows(tables: Tables, parts: int) -> int:
    state, views = tables.state[0], tables.variant.most_views
    if fits_more_views(tables, views * parts):
        return int(1 + views * parts)
    most = max(2 * views * state.fields, views * layout.FIELD_BUDGET // state.classes)
    return int(1 + views + most)


@inline
def weight_in_slot(tables: Tables, field: int, slot: int) -> int:
    """Return which of a field's weights a slot stands for, or -1 if no view has that slot."""
    weight_at = tables.variant.weight_at
    if field < 0 or slot >= weight_at.shape[1]:
        return -1
    return int(weight_at[unsigned(tables.fields[unsigned(field)].kind), unsigned(slot)])


@inline
def weight_of(tables: AdaptiveTables, field: int, weight: int) -> float:
    entry = tables.weights[unsigned(field), unsigned(weight)]
    if entry.squares:
        return float(entry.weight)
    return float(tables.variant.starting_weights[tables.fields[field].kind, weight])


@inline
def add_view(tables: Tables, weight: float, values: Floats, classes: int) -> None:
    for block in each_block(classes):
        vectors(tables.scores)[block] += weight * vectors(values)[block]


@inline
def merge_weights(tables: AdaptiveTables, merge: Merge, field: int, source: int) -> None:
    """Average the weights, by the messages that each model has learned."""
    own, other = min(merge.our_messages, _FULL_SAY), min(merge.their_messages, _FULL_SAY)
    for slot in range(merge.own.weights.shape[1] if merge.sign > 0 else 0):
        theirs, weight = merge.own.weights[source, slot], weight_in_slot(tables, field, slot)
        if theirs.squares and weight >= 0:
            ours = tables.weights[field, weight]
            share = other / max(own + other, 1) if ours.squares else 1.0
            ours.weight += share * (theirs.weight - ours.weight)
            ours.squares += share * (theirs.squares - ours.squares)


@inline
def temper(tables: AdaptiveTables, classes: int) -> None:
    """Take the softmax of `scores` / (1 + margin) ** temperature, which doubts a sure sum most."""
    state, scores, best = tables.tempering[0], vectors(tables.scores), best_score(tables, classes)
    below, ties = simd.spread(-np.inf), simd.spread(0.0)
    for block in each_block(classes):
        below = higher(where(scores[block] < best, scores[block], -np.inf), below)
        ties += where(scores[block] < best, 0.0, 1.0)
    second = simd.largest(below) if simd.total(ties) == 1 else best
    state.log_margin = np.log(1 + best - second) if second > -np.inf else 0.0
    state.factor = np.exp(-weight_of(tables, CLASS_FIELD, TEMPERATURE) * state.log_margin)
    for block in each_block(classes):
        vectors(tables.logits)[block] = higher((scores[block] - best) * state.factor, -701.0)
    softmax(tables.logits, classes, 0.0, tables.beliefs)


@inline
def conclude(tables: AdaptiveTables) -> None:
    """Temper the scores. Apply any prior but the learned one last, so tuning cannot undo it."""
    state, chances = tables.state[0], tables.beliefs
    temper(tables, state.classes)
    if tables.memo[ROWS]:
        copy_floats(tables.memo, beliefs_at(tables.memo), chances, 0, state.classes)
    if state.prior == layout.LEARNED_PRIOR:
        mark_absent(tables, chances)
        return
    weights = vectors(tables.totals[CLASS_FIELD, WEIGHT])
    for block in class_blocks(tables):
        learned = log(higher(weights[block], 1e-9))
        vectors(tables.scores)[block] = vectors(tables.logits)[block] - learned
    add_prior(tables)
    take_logs(tables)
    normalise(tables)
