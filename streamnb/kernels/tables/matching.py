"""Matches a row's features to a model's fields and terms, which makes a `Message`."""

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels.parsing.cells import MAX_VALUES, NUMBER, TEXT
from streamnb.kernels.parsing.features import AHEAD, Features
from streamnb.kernels.runtime import status
from streamnb.kernels.runtime.compiler import Floats, Record, inline, kernel
from streamnb.kernels.runtime.hashing import bucket_of, guess
from streamnb.kernels.runtime.machine import choose, prefetch, signed, unsigned
from streamnb.kernels.runtime.simd import WIDTH
from streamnb.kernels.tables import layout
from streamnb.kernels.tables.layout import Tables, remaining, term_key
from streamnb.kernels.tables.message import Message, between, tokens_of
from streamnb.kernels.tables.rows import find_pair, least_dense

_FITS_IN_CACHE = 4_000  # A model with no more terms than this gains nothing from prefetching.


@inline
def lacks_space(tables: Tables, message: Message, features: Features, row: int) -> int:
    """Return why a row cannot be matched yet, or else DONE. Words may be matched twice."""
    entry = features.rows[unsigned(row)]
    if entry.round != features.state[0].round:
        return status.NOT_EXTRACTED
    parts, tokens = 2 * signed(entry.last - entry.first), signed(entry.tokens)
    tokens += min(tokens, MAX_VALUES) + WIDTH
    if parts > len(message.parts):
        return layout.needs(tables, status.PARTS_FULL, parts)
    if tokens > len(message.tokens):
        return layout.needs(tables, status.TOKENS_FULL, tokens)
    return status.DONE


@inline
def _find_field(tables: Tables, source: Record, kind: int, before: int) -> int:
    """Return a part's field, or -1. It is most often the one that had this place `before`."""
    state, key = tables.state[0], layout.field_key(tables, source.name_hash, kind)
    if source.is_plain and state.text_fields == 1:
        return int(state.last_text_field)
    if 0 <= before < state.fields and tables.fields[unsigned(before)].hash == key:
        return before
    return layout.find_field(tables, key)


@inline
def fetch_ahead(tables: Tables, hints: NDArray[np.int32], at: int, near: int, far: int) -> None:
    """Ask memory for a later term's bucket, a nearer one's entry and a still nearer one's row.

    `near` and `far` are the keys two and three times AHEAD of `at`. Many requests at once would
    be dropped, so these go out one term at a time.
    """
    prefetch(tables.term_slots, bucket_of(tables.term_slots, far))
    index = guess(tables.term_slots, near)
    prefetch(tables.terms, index)
    earlier, hints[unsigned(at % AHEAD)] = hints[unsigned(at % AHEAD)], index
    term = tables.terms[unsigned(min(max(earlier, 0), len(tables.terms) - 1))]
    row, size = signed(term.row), signed(term.size)
    for values in tables.pair_values:
        prefetch(values, row)
    if tables.state[0].classes > WIDTH:
        prefetch(tables.labels, row)
        for values in tables.pair_values:
            prefetch(values, row + min(8, size))
            prefetch(values, row + min(16, size))


@inline
def _guess_terms(
    tables: Tables, message: Message, features: Features, field_hash: int, source: Record
) -> None:
    first, is_large = unsigned(source.first), tables.state[0].terms > _FITS_IN_CACHE
    for at in between(source.first, source.last):
        key = term_key(field_hash, features.tokens[at].hash)
        message.queue[at - first] = guess(tables.term_slots, key)
        prefetch(features.tokens, signed(at) + 5 * AHEAD)
        if is_large:  # What comes next, even in the next message, is likely of the same field.
            near = term_key(field_hash, features.tokens[at + unsigned(2 * AHEAD)].hash)
            far = term_key(field_hash, features.tokens[at + unsigned(3 * AHEAD)].hash)
            fetch_ahead(tables, message.hints, signed(at), near, far)


@inline
def _match_tokens(
    tables: Tables, message: Message, features: Features, part: Record, source: Record
) -> None:
    """Put tokens with dense rows at the front and the rest at the back, with no branch on which.

    Short loops, here and in scoring, let the processor work on many tokens at once.
    """
    field_hash = tables.fields[unsigned(part.field)].hash if part.field >= 0 else 1
    _guess_terms(tables, message, features, field_hash, source)
    enough = least_dense(tables.state[0].classes)
    front, back, known, first = part.first, part.last - 1, 0, unsigned(source.first)
    for at in between(source.first, source.last):
        found, index = features.tokens[at], signed(message.queue[at - first])
        key = term_key(field_hash, found.hash)
        # Zero for a right guess and for no term alike, so the branch is easy to foresee.
        if (tables.terms[unsigned(max(index, 0))].hash ^ key) * (index + 1):
            index = layout.find_term(tables, key)
        term, mask = tables.terms[unsigned(max(index, 0))], ~index >> 63
        size, dense = term.size & mask, term.classes & mask >= enough
        token = message.tokens[unsigned(choose(dense, front, back))]
        token.value, token.source, token.term = found.value, at, index
        token.row, token.size = term.row, size
        front += dense
        back = back - 1 + dense
        known += size > 0
    part.middle, part.known = front, known
    if part.field >= 0 and tables.state[0].rate:
        for at in tokens_of(part):
            stamp = tables.terms[max(message.tokens[at].term, 0)].stamp
            message.shares[at] = remaining(tables, tables.fields[unsigned(part.field)], stamp)


@inline
def _fetch_features(features: Features, row: int) -> None:
    """Prefetch a row's features and the next rows', which may be in another core's cache."""
    entry = features.rows[unsigned(row)]
    prefetch(features.rows, row + 8)
    for at in range(entry.first, min(entry.last, entry.first + 64)):
        prefetch(features.parts, at + 16)
    first = features.parts[entry.first + 1 if entry.last > entry.first + 1 else entry.first]
    for at in range(0, min(entry.spelling, 1024) + 64, 64):
        prefetch(features.spelling, first.name_start + 512 + at)


@inline
def look_up(tables: Tables, message: Message, features: Features, row: int) -> int:
    """Match a row to the model, and return how many of its terms and numbers the model knows."""
    size, entry = message.state[0], features.rows[unsigned(row)]
    _fetch_features(features, row)
    first, own = signed(entry.first), signed(entry.last - entry.first)
    size.own_parts, size.own_tokens = own, entry.tokens
    size.first_source = features.parts[unsigned(first)].first
    # A one-word message in a text field is a category, but its word may be known as text.
    rereads = tables.variant.rereads_words and tables.state[0].text_fields
    parts = tokens = evidence = 0
    for turn in range(2 * own if rereads else own):
        at = first + (turn if turn < own else turn - own)
        source, part = features.parts[unsigned(at)], message.parts[unsigned(parts)]
        if turn >= own and not source.is_word:
            continue
        kind = signed(source.kind) if turn < own else TEXT
        part.source, part.index, part.kind = at, parts, kind
        part.number = part.given_number = source.number
        part.field = _find_field(tables, source, kind, part.field)
        part.first = part.middle = tokens
        parts += 1
        tokens += signed(source.last - source.first)
        part.last, part.known = tokens, 0
        if tokens > part.first:
            _match_tokens(tables, message, features, part, source)
        evidence += part.known
        if kind == NUMBER and part.field >= 0:
            evidence += tables.pooled[unsigned(part.field), 0].weight > 0
    size.parts, size.tokens = parts, tokens
    return evidence


@inline
def weigh_by_rarity(tables: Tables, message: Message) -> None:
    """Apply TF-IDF, with the document frequencies of the messages learned so far."""
    for index in range(message.state[0].parts):
        part = message.parts[index]
        if part.kind != TEXT or part.field < 0:
            continue
        field = tables.fields[part.field]
        documents = tables.pooled[part.field, 0].weight * remaining(tables, field, field.stamp)
        for at in tokens_of(part):
            token = message.tokens[at]
            holding = tables.documents[token.term] * message.shares[at] if token.term >= 0 else 0.0
            token.value *= np.log((1 + documents) / (1 + min(holding, documents))) + 1


@kernel
def held_counts(tables: Tables, message: Message, label: int, out: Floats) -> None:
    """Write a class's count for each token of the message just predicted."""
    for at in range(message.state[0].tokens):
        term = message.tokens[at].term
        pair = find_pair(tables, tables.terms[term], label) if term >= 0 else -1
        out[at] = tables.counts[pair] if pair >= 0 else 0.0
