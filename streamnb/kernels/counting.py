"""Matches a message to a model's tables, and adds it to them."""

import numpy as np

from streamnb.kernels.cells import MAX_NAME_BYTES, NAMELESS, NUMBER, PRIOR, TEXT
from streamnb.kernels.compiler import inline
from streamnb.kernels.hashing import Bytes, Record, hash_bytes
from streamnb.kernels.machine import prefetch
from streamnb.kernels.message import Message
from streamnb.kernels.tables import (
    CLASS_FIELD,
    Tables,
    add_field,
    add_moments,
    add_term,
    age_field,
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
)

_PLAIN_NAME = np.frombuffer(b"text", np.uint8)


@inline
def _key(tables: Tables, part: Record) -> int:
    if part.name_start == NAMELESS and part.kind == TEXT:
        return field_key(tables, hash_bytes(_PLAIN_NAME, 0, len(_PLAIN_NAME)), TEXT)
    return field_key(tables, part.name_hash, part.kind)


@inline
def note_text_field(tables: Tables, index: int) -> None:
    """Plain text belongs to a model's only text field, whatever that is called."""
    if index >= 0 and tables.fields[index].kind == TEXT:
        tables.state[0].text_fields += 1
        tables.state[0].last_text_field = index


@inline
def look_up(tables: Tables, message: Message) -> int:
    """Find each part's field and each token's term. Returns how much of the message is known."""
    state, tokens = tables.state[0], message.tokens
    evidence = 0
    for index in range(message.state[0].parts):
        part = message.parts[index]
        part.known, part.index = 0, index
        if part.kind == TEXT and part.name_start == NAMELESS and state.text_fields == 1:
            part.field = state.last_text_field
        else:
            part.field = find_field(tables, _key(tables, part))
        if part.field < 0:
            for at in range(part.first, part.last):
                tokens[at].term = -1
            continue
        field = tables.fields[part.field]
        # Separate passes let the waits for memory overlap.
        for at in range(part.first, part.last):
            key = term_key(field, tokens[at].hash)
            prefetch(tables.term_slots, key & (len(tables.term_slots) - 1))
        known = 0
        for at in range(part.first, part.last):
            term = tokens[at].term = find_term(tables, term_key(field, tokens[at].hash))
            if term >= 0:
                prefetch(tables.pairs, tables.terms[term].row)
                known += tables.terms[term].size > 0
        part.known = known
        evidence += known + (part.kind == NUMBER and field.weight > 0)
    return evidence


@inline
def weigh_by_rarity(tables: Tables, message: Message) -> None:
    """TF-IDF, with the document frequencies of the messages learned so far."""
    for index in range(message.state[0].parts):
        part = message.parts[index]
        if part.kind != TEXT or part.field < 0:
            continue
        field = tables.fields[part.field]
        documents = field.weight * remaining(tables, field, field.stamp)
        for at in range(part.first, part.last):
            token = message.tokens[at]
            holding = 0.0
            if token.term >= 0:
                term = tables.terms[token.term]
                holding = tables.documents[token.term] * remaining(tables, field, term.stamp)
            token.value *= np.log((1 + documents) / (1 + min(holding, documents))) + 1


@inline
def lacks_room_for(tables: Tables, message: Message) -> int:
    state, size = tables.state[0], message.state[0]
    fields = text = 0
    for index in range(size.own_parts):
        fields += message.parts[index].field < 0
    for at in range(size.tokens):
        text += np.int64(message.tokens[at].end - message.tokens[at].start)  # type: ignore[assignment]
    pairs = min(2 * (state.classes + 1) * size.tokens, 2 * state.pairs + size.tokens)
    return lacks_room(tables, fields, fields * MAX_NAME_BYTES, size.tokens, text, pairs)


@inline
def open_field(tables: Tables, part: Record, names: Bytes) -> None:
    key = _key(tables, part)
    part.field = find_field(tables, key)  # An earlier part may have just added it.
    if part.field >= 0:
        return
    if part.name_start == NAMELESS:
        size = len(_PLAIN_NAME) if part.kind != PRIOR else 0
        part.field = add_field(tables, key, part.kind, _PLAIN_NAME, 0, size)
    else:
        part.field = add_field(tables, key, part.kind, names, part.name_start, part.name_end)
    note_text_field(tables, part.field)


@inline
def open_part(tables: Tables, message: Message, part: Record, label: int, adding: bool) -> None:
    """Bring a part's entries up to now, and point each token at its pair, or at -1."""
    field = tables.fields[part.field]
    age_field(tables, part.field)
    for at in range(part.first, part.last):
        token = message.tokens[at]
        if token.term < 0 and adding:
            key = term_key(field, token.hash)
            token.term = find_term(tables, key)
            if token.term < 0:
                token.term = add_term(
                    tables, key, part.field, message.spelling, token.start, token.end
                )
        if token.term < 0:
            token.pair = -1
            continue
        term = tables.terms[token.term]
        age_term(tables, field, token.term)
        token.pair = open_pair(tables, term, label) if adding else find_pair(tables, term, label)


@inline
def count_tokens(tables: Tables, message: Message, part: Record, label: int, amount: float) -> None:
    mass = 0.0
    for at in range(part.first, part.last):
        token = message.tokens[at]
        if token.pair >= 0:
            pair, change = tables.pairs[token.pair], amount * token.value
            mass += max(change, -pair.count)
            pair.count = shifted(pair.count, change)
    total = tables.totals[part.field, label]
    total.mass = shifted(total.mass, mass)


@inline
def count_message(
    tables: Tables, message: Message, part: Record, label: int, weight: float
) -> None:
    """Everything about a part but its tokens' counts."""
    field, total = tables.fields[part.field], tables.totals[part.field, label]
    field.weight = shifted(field.weight, weight)
    if part.kind == NUMBER:
        add_moments(total, weight, part.number, 0.0)
    else:
        total.weight = shifted(total.weight, weight)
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
    for at in range(part.first, part.last):
        if message.tokens[at].term >= 0:
            drop_if_empty(tables, tables.terms[message.tokens[at].term], label)


@inline
def is_live(tables: Tables, label: int) -> bool:
    return bool(tables.totals[CLASS_FIELD, label].weight > 0)
