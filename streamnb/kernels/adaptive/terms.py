"""AdaptiveNB's three views of a field's terms, and the surprise behind one of them."""

from typing import Any

import numpy as np

from streamnb.kernels.adaptive.blend import open_view, put_view
from streamnb.kernels.parsing.cells import NUMBER, TEXT
from streamnb.kernels.runtime.compiler import inline
from streamnb.kernels.runtime.hashing import Record
from streamnb.kernels.runtime.machine import signed, unsigned
from streamnb.kernels.runtime.vectors import (
    WIDTH,
    Vector,
    blocks,
    fill,
    has_sign,
    log,
    root,
    sum_of,
    vectors,
    vectors_from,
    where,
)
from streamnb.kernels.scoring.gathering import (
    Stretch,
    compile_sums,
    known_value,
    open_stretch,
    stretch_for,
    sum_rows,
)
from streamnb.kernels.scoring.memo import BELIEFS, CLASSES, row_at
from streamnb.kernels.scoring.products import multiply, multiply_block, renormalise
from streamnb.kernels.tables.layout import (
    MASS,
    Floats,
    Tables,
    remaining,
    shifted,
)
from streamnb.kernels.tables.message import Message, between, tokens_of
from streamnb.kernels.tables.rows import dense_block, is_present, row_of

Notes = tuple[float, float, float, float]
"""A token's value and remembered share, and the weights of one count and of its surprise."""
Sums = tuple[Vector, Vector, Vector]

# A field's views. A number has one for each length of memory in place of the first three.
MULTINOMIAL, COMPLEMENT, SURPRISE = 0, 1, 3

# Rows of `work`. A product is followed by a row of logarithms and one of exponents.
_PER_ALPHA, _SURPRISE, _LIKELIHOOD, _UNLIKE_REST, _MISSES = 0, 1, 2, 5, 8

_ALPHA, _COMPLEMENT_ALPHA, _SURPRISE_ALPHA = 0.05, 0.1, 0.3
_DAMPING = 0.5
_LENGTH_POWER = 0.4
_BY_LENGTH = np.arange(256.0).clip(1) ** -_LENGTH_POWER
_ALMOST_ALL = 1 + 1e-15
"""Keeps a class's share of a huge count from rounding to 1."""

_sum_squares = compile_sums(inline(lambda value: value * value))


@inline
def _weigh(
    tables: Tables, message: Message, stretch: Stretch, alpha: float, is_text: bool, known: float
) -> float:
    """Note for each token the weight of one of its counts, and that of its surprise.

    Returns `known` plus the known ones' values.
    """
    start, end, per_count, trust = stretch[0], stretch[2], message.notes[0], message.notes[1]
    sum_rows(tables, message, tables.counts, stretch, per_count)
    _sum_squares(tables, message, tables.extras, stretch, trust)
    for index in between(start, end):
        known += known_value(message.tokens[index])
        at, term = index - unsigned(start), unsigned(max(message.tokens[index].term, 0))
        trust[at] = tables.terms[term].missed + _DAMPING * trust[at] * message.shares[index]
    counts, doubts = vectors(per_count), vectors(trust)
    for block in range(blocks(end - start)):
        share = vectors_from(message.shares, start)[block]
        doubts[block] = share / root(_SURPRISE_ALPHA * alpha + share * doubts[block])
        everywhere = counts[block] * share * _ALMOST_ALL + _COMPLEMENT_ALPHA * alpha
        counts[block] = share * (1.0 if is_text else 0.0) / everywhere
    return known


@inline
def _notes_on(message: Message, index: int, start: int) -> Notes:
    value, at = message.tokens[unsigned(index)].value, unsigned(index - start)
    per_count, trust = message.notes[0, at], message.notes[1, at]
    return value, message.shares[unsigned(index)], per_count, value * trust


@inline
def _evidence(notes: Notes, count: Any, extra: Any, per_alpha: Any) -> tuple[Any, Any, Any]:
    """A token's surprise, and its factors of likelihood and of being unlike the other classes."""
    _, share, per_count, trust = notes
    return extra * trust, 1 + count * share * per_alpha, 1 - count * per_count


@inline
def _load(work: Floats, block: int) -> Sums:
    surprise, likely, unlike = work[_SURPRISE], work[_LIKELIHOOD], work[_UNLIKE_REST]
    return vectors(surprise)[block], vectors(likely)[block], vectors(unlike)[block]


@inline
def _store(work: Floats, block: int, sums: Sums) -> None:
    surprise, likely, unlike = work[_SURPRISE], work[_LIKELIHOOD], work[_UNLIKE_REST]
    vectors(surprise)[block], vectors(likely)[block], vectors(unlike)[block] = sums


@inline
def _add_block(tables: Tables, token: Record, notes: Notes, block: int, sums: Sums) -> Sums:
    work, value = tables.work, notes[0]
    counts = dense_block(tables.counts, token, block)
    extras = dense_block(tables.extras, token, block)
    surprise, likely, unlike = _evidence(notes, counts, extras, vectors(work[_PER_ALPHA])[block])
    return (
        sums[0] + surprise,
        multiply_block(sums[1], work[_LIKELIHOOD + 1], block, likely, value),
        multiply_block(sums[2], work[_UNLIKE_REST + 1], block, unlike, value),
    )


@inline
def _gather(tables: Tables, message: Message, stretch: Stretch) -> None:
    """Add some tokens into the rows of `work`."""
    work, (start, middle, _, pairs) = tables.work, stretch
    first = _load(work, 0)  # Kept out of memory, for there is often no other block.
    for index in range(start, middle):
        token, notes = message.tokens[unsigned(index)], _notes_on(message, index, start)
        first = _add_block(tables, token, notes, 0, first)
        for block in range(1, blocks(signed(token.size))):
            _store(work, block, _add_block(tables, token, notes, block, _load(work, block)))
    _store(work, 0, first)
    for at in between(0, pairs):
        pair = tables.listed[at].pair
        notes = _notes_on(message, signed(tables.listed[at].token), start)
        label, count, extra = tables.labels[pair], tables.counts[pair], tables.extras[pair]
        surprise, likely, unlike = _evidence(notes, count, extra, work[_PER_ALPHA, label])
        work[_SURPRISE, label] += surprise
        multiply(work[_LIKELIHOOD], work[_LIKELIHOOD + 1], label, likely, notes[0])
        multiply(work[_UNLIKE_REST], work[_UNLIKE_REST + 1], label, unlike, notes[0])


@inline
def score_terms(tables: Tables, message: Message, part: Record, alpha: float, scale: float) -> None:
    classes, field, work = tables.state[0].classes, tables.fields[part.field], tables.work
    masses, aged = vectors(tables.totals[part.field, MASS]), remaining(tables, field, field.stamp)
    mass = sum_of(tables.totals[part.field, MASS], classes) * aged
    # Smoothing in proportion to a class's size keeps unseen terms from favouring small ones.
    per_alpha = (mass / classes + 1) / (_ALPHA * alpha)
    for block in range(blocks(classes)):
        vectors(work[_PER_ALPHA])[block] = per_alpha / (masses[block] * aged + 1)
        vectors(work[_SURPRISE])[block] = 0.0
        for row in _LIKELIHOOD, _UNLIKE_REST:
            vectors(work[row])[block], vectors(work[row + 1])[block] = 1.0, 0.0
            vectors(work[row + 2])[block] = 0.0
    size = stretch_for((1 + field.mass) / (_ALPHA * min(alpha, 1.0)))
    end, known = part.first, 0.0
    while end < part.last:
        if end > part.first:
            for row in _LIKELIHOOD, _UNLIKE_REST:
                renormalise(work[row], work[row + 2], classes)
        stretch = open_stretch(tables, message, part, end, size)
        known = _weigh(tables, message, stretch, alpha, part.kind == TEXT, known)
        _gather(tables, message, stretch)
        end = stretch[2]

    scale *= _BY_LENGTH[part.known] if part.known < len(_BY_LENGTH) else part.known**-_LENGTH_POWER
    view = open_view(tables, part, SURPRISE)
    for block in range(blocks(classes)):
        put_view(tables, view, block, scale * vectors(work[_SURPRISE])[block])
    if part.kind != NUMBER:
        view = open_view(tables, part, MULTINOMIAL)
        for block in range(blocks(classes)):
            put_view(tables, view, block, scale * _logged(tables, _LIKELIHOOD, block))
    if part.kind == TEXT:
        view = open_view(tables, part, COMPLEMENT)
        for block in range(blocks(classes)):
            expected = masses[block] * (known * aged / (mass + 1))
            put_view(
                tables, view, block, -scale * (_logged(tables, _UNLIKE_REST, block) + expected)
            )


@inline
def _logged(tables: Tables, row: int, block: int) -> Vector:
    product, exponent = vectors(tables.work[row])[block], vectors(tables.work[row + 2])[block]
    return log(product, exponent) + vectors(tables.work[row + 1])[block]


@inline
def add_surprise(tables: Tables, message: Message, part: Record, label: int, amount: float) -> None:
    """Each term gains what the prediction missed of the true class, and loses its false alarms."""
    classes, misses = tables.state[0].classes, tables.work[_MISSES]
    missed = misses[label]
    for index in tokens_of(part):
        token = message.tokens[index]
        if token.pair < 0:
            continue
        term, change = tables.terms[unsigned(token.term)], amount * token.value
        if term.size == classes >= WIDTH:
            counts = vectors_from(tables.counts, term.row)
            extras = vectors_from(tables.extras, term.row)
            for block in range(blocks(classes)):
                extras[block] += where(
                    has_sign(counts[block]), 0.0, change * vectors(misses)[block]
                )
        else:
            for at in row_of(term):
                other = at - term.row if term.size == classes else tables.labels[at]
                tables.extras[at] += change * misses[other] * is_present(tables.counts[at])
        term.missed = shifted(term.missed, change * missed)


@inline
def find_misses(tables: Tables, label: int) -> None:
    memo, misses = tables.memo, tables.work[_MISSES]
    fill(misses, tables.state[0].classes, 0.0)
    beliefs = memo[row_at(memo, BELIEFS) + 1 :]
    for other in range(min(int(memo[CLASSES]), tables.state[0].classes)):
        misses[other] = (other == label) - beliefs[other]


@inline
def remove_share_of_surprise(tables: Tables, message: Message, part: Record, amount: float) -> None:
    """With no memo of what a message added, each term gives up its share by count."""
    for index in tokens_of(part):
        token = message.tokens[index]
        if token.pair >= 0 and tables.counts[token.pair] > 0:
            kept = 1 + amount * token.value / tables.counts[token.pair]
            tables.extras[token.pair] *= max(kept, 0.0)
