"""Matches a message to a model's tables, and adds it to them."""

import numpy as np

from streamnb.kernels.cells import MAX_NAME_BYTES, NAMELESS, NUMBER, PRIOR, TEXT
from streamnb.kernels.compiler import inline
from streamnb.kernels.hashing import PADDING, Bytes, Record, hash_bytes
from streamnb.kernels.machine import prefetch, signed
from streamnb.kernels.message import Message
from streamnb.kernels.moments import add_sample, age_field
from streamnb.kernels.tables import (
    MASS,
    Tables,
    add_field,
    add_term,
    age_term,
    drop_if_empty,
    field_key,
    find_field,
    find_pair,
    find_term,
    lacks_room,
    open_pair,
    remaining,
    shifted,
    term_key,
    tokens_of,
)

_PLAIN_NAME = np.frombuffer(b"text" + PADDING, np.uint8)
_FITS_IN_CACHE = 25_000
"""Terms."""


@inline
def _plain_size(part: Record) -> int:
    """Plain text goes to the field "text", and the class field has no name."""
    return 0 if part.kind == PRIOR else 4


@inline
def _key(tables: Tables, part: Record) -> int:
    if part.name_start == NAMELESS:
        return field_key(tables, hash_bytes(_PLAIN_NAME, 0, _plain_size(part)), part.kind)
    return field_key(tables, part.name_hash, part.kind)


@inline
def note_text_field(tables: Tables, index: int) -> None:
    """Plain text belongs to a model's only text field, whatever that is called."""
    if index >= 0 and tables.fields[index].kind == TEXT:
        tables.state[0].text_fields += 1
        tables.state[0].last_text_field = index


@inline
def _prefetch_row(tables: Tables, term: Record) -> None:
    prefetch(tables.labels, term.row)
    prefetch(tables.labels, term.row + 16)
    for line in range(3):
        at = signed(term.row) + min(signed(term.size), 8 * line)
        prefetch(tables.counts, at)
        if tables.state[0].blends:
            prefetch(tables.extras, at)


@inline
def look_up(tables: Tables, message: Message) -> int:
    """Find each part's field and each token's term. Returns how much of the message is known."""
    state, tokens = tables.state[0], message.tokens
    evidence, slots, is_large = 0, tables.term_slots, state.terms > _FITS_IN_CACHE
    for index in range(message.state[0].parts):
        part = message.parts[index]
        part.known, part.index = 0, index
        if part.kind == TEXT and part.name_start == NAMELESS and state.text_fields == 1:
            part.field = state.last_text_field
        else:
            part.field = find_field(tables, _key(tables, part))
        if part.field < 0:
            for at in tokens_of(part):
                tokens[at].term, tokens[at].size = -1, 0
            continue
        field_hash, known = tables.fields[part.field].hash, 0
        # In a large model, separate passes let the waits for memory overlap.
        for at in tokens_of(part) if is_large else range(np.uint64(0)):
            prefetch(slots, term_key(field_hash, tokens[at].hash) & (len(slots) - 1))
        for at in tokens_of(part) if is_large else range(np.uint64(0)):
            likely = slots[np.uint64(term_key(field_hash, tokens[at].hash) & (len(slots) - 1))]
            prefetch(tables.terms, (likely & 0xFFFFFFFF) - 1)
        for at in tokens_of(part):
            token = tokens[at]
            token.term, token.size = find_term(tables, term_key(field_hash, token.hash)), 0
            if token.term >= 0:
                term = tables.terms[token.term]
                token.row, token.size, known = term.row, term.size, known + (term.size > 0)
                if is_large:
                    _prefetch_row(tables, term)
        part.known = known
        evidence += known + (part.kind == NUMBER and tables.pooled[part.field, 0].weight > 0)
    return evidence


@inline
def weigh_by_rarity(tables: Tables, message: Message) -> None:
    """TF-IDF, with the document frequencies of the messages learned so far."""
    for index in range(message.state[0].parts):
        part = message.parts[index]
        if part.kind != TEXT or part.field < 0:
            continue
        field = tables.fields[part.field]
        documents = tables.pooled[part.field, 0].weight * remaining(tables, field, field.stamp)
        for at in tokens_of(part):
            token = message.tokens[at]
            holding = 0.0
            if token.term >= 0:
                term = tables.terms[token.term]
                holding = tables.documents[token.term] * remaining(tables, field, term.stamp)
            token.value *= np.log((1 + documents) / (1 + min(holding, documents))) + 1


@inline
def lacks_room_for(tables: Tables, message: Message) -> int:
    state, size = tables.state[0], message.state[0]
    fields = 0
    for index in range(size.own_parts):
        fields += message.parts[index].field < 0
    text = size.spelling * (size.ngrams * (size.ngrams + 1) // 2)  # Runs share their words' bytes.
    pairs = min(2 * (state.classes + 1) * size.tokens, 2 * state.pairs + size.tokens)
    return lacks_room(tables, fields, fields * MAX_NAME_BYTES, size.tokens, text, pairs)


@inline
def open_field(tables: Tables, part: Record, names: Bytes) -> None:
    key = _key(tables, part)
    part.field = find_field(tables, key)  # An earlier part may have just added it.
    if part.field >= 0:
        return
    if part.name_start == NAMELESS:
        part.field = add_field(tables, key, part.kind, _PLAIN_NAME, 0, _plain_size(part))
    else:
        part.field = add_field(tables, key, part.kind, names, part.name_start, part.name_end)
    note_text_field(tables, part.field)


@inline
def open_part(tables: Tables, message: Message, part: Record, label: int, adding: bool) -> None:
    """Bring a part's entries up to now, and point each token at its pair, or at -1."""
    field = tables.fields[part.field]
    age_field(tables, part.field)
    forgets, stamp, classes = field.rate != 0, field.stamp, tables.state[0].classes
    for at in tokens_of(part):
        token = message.tokens[at]
        if token.term < 0 and adding:
            key = term_key(field.hash, token.hash)
            token.term = find_term(tables, key)
            if token.term < 0:
                start, end = signed(token.start), signed(token.end)
                token.term = add_term(tables, key, part.field, message.spelling, start, end)
        if token.term < 0:
            token.pair = -1
            continue
        term = tables.terms[token.term]
        if forgets:
            age_term(tables, field, token.term)
        term.stamp = stamp
        if term.size == classes:
            token.pair = term.row + label
        else:
            token.pair = (
                open_pair(tables, term, label) if adding else find_pair(tables, term, label)
            )


@inline
def count_tokens(tables: Tables, message: Message, part: Record, label: int, amount: float) -> None:
    mass = 0.0
    for at in tokens_of(part):
        token = message.tokens[at]
        if token.pair >= 0:
            count, change = tables.counts[token.pair], amount * token.value
            mass += max(change, -count)
            tables.counts[token.pair] = shifted(count, change)
    masses = tables.totals[part.field, MASS]
    masses[label] = shifted(masses[label], mass)
    tables.fields[part.field].mass += max(mass, 0.0)


@inline
def count_message(
    tables: Tables, message: Message, part: Record, label: int, weight: float
) -> None:
    """Everything about a part but its tokens' counts."""
    add_sample(tables, part.field, 0, label, weight, part.number)
    for at in range(part.first, part.last if len(tables.documents) else 0):
        token = message.tokens[at]
        if token.pair >= 0:
            tables.documents[token.term] = shifted(tables.documents[token.term], weight)


@inline
def count_part(tables: Tables, message: Message, part: Record, step: Record, weight: float) -> None:
    count_message(tables, message, part, step.label, weight)
    count_tokens(tables, message, part, step.label, weight)


@inline
def drop_empty_pairs(tables: Tables, message: Message, part: Record, label: int) -> None:
    for at in tokens_of(part):
        if message.tokens[at].term >= 0:
            drop_if_empty(tables, tables.terms[message.tokens[at].term], label)
