"""Adds a message to a model's tables, or takes it away."""

import numpy as np

from streamnb.kernels.parsing.cells import MAX_NAME_BYTES, TEXT
from streamnb.kernels.parsing.features import Features
from streamnb.kernels.runtime.compiler import Record, inline
from streamnb.kernels.runtime.machine import signed, unsigned
from streamnb.kernels.tables import layout, rows
from streamnb.kernels.tables.layout import CLASS_FIELD, MASS, WEIGHT, Tables, remaining, shifted
from streamnb.kernels.tables.message import Message, between, tokens_of
from streamnb.kernels.tables.moments import add_sample, age_field, sum_pool

_MAX_LEAP = 8  # Half-lives that the clock moves on the word of one message.
_ROUNDING_LEFT = 1e-4
"""What is left of a class's weight, beside its last message's, is rounding if under this."""
_MANY_TOKENS = 2**14  # Beyond this, it is worth working out how much room a message really needs.


@inline
def _is_unused_text(tables: Tables, index: int) -> bool:
    """Return whether all of a field has been unlearned. One that was forgotten is still in use."""
    state = tables.state[0]
    return tables.pooled[index, 0].weight == 0 and not (state.rate or state.restarted)


@inline
def _note_text_field(tables: Tables, index: int) -> None:
    """Count a field if it is text, for plain text goes to a model's only text field."""
    if index >= 0 and tables.fields[index].kind == TEXT:
        tables.state[0].text_fields += 1
        tables.state[0].last_text_field = index


@inline
def count_text_fields(tables: Tables) -> None:
    """Count afresh, leaving out those of which everything has been unlearned."""
    state = tables.state[0]
    state.text_fields = state.unused_text_fields = 0
    for index in range(state.fields):
        field = tables.fields[index]
        field.is_unused = field.kind == TEXT and _is_unused_text(tables, index)
        state.unused_text_fields += field.is_unused
        if not field.is_unused:
            _note_text_field(tables, index)


@inline
def _recount_text_fields(tables: Tables, message: Message) -> None:
    """Count them afresh if the message just learned or unlearned has filled or emptied one."""
    changed = False
    for index in between(0, message.state[0].own_parts):
        part = message.parts[index]
        if part.kind == TEXT and part.field >= 0:
            changed |= tables.fields[part.field].is_unused != _is_unused_text(tables, part.field)
    if changed:
        count_text_fields(tables)


@inline
def _growth(
    tables: Tables, message: Message, features: Features, classes: int
) -> tuple[int, int, int]:
    """Return the most terms, bytes of terms and pairs that learning the message can add."""
    state = tables.state[0]
    terms = text = for_new = for_known = 0
    for index in between(0, message.state[0].own_tokens):
        token = message.tokens[index]
        source = features.tokens[token.source]
        pairs = rows.most_new_pairs(tables, token.term, 1, classes)
        if token.term < 0:
            terms += 1
            text += signed(source.end - source.start)
            for_new += pairs
        else:
            for_known += pairs
    # A term may come many times.
    return terms, text, for_new + min(for_known, 4 * rows.MAX_FILLING * (state.pairs + state.terms))


@inline
def lacks_room_for(tables: Tables, message: Message, features: Features, step: Record) -> int:
    state, size, ngrams = tables.state[0], message.state[0], features.state[0].ngrams
    fields, classes = 0, max(state.classes, step.label + 1)
    for index in between(0, size.own_parts):
        fields += message.parts[index].field < 0
    fields = min(fields, max(state.max_fields - state.fields, 0))
    if size.tokens > _MANY_TOKENS:
        terms, text, pairs = _growth(tables, message, features, classes)
    else:
        # Runs of words share their bytes, until they become terms.
        text = signed(features.rows[unsigned(step.row)].spelling) * (ngrams * (ngrams + 1) >> 1)
        terms = size.tokens
        pairs = 2 * min((classes + 1) * terms, rows.MAX_FILLING * (state.pairs + terms))
    return layout.lacks_room(tables, fields, fields * MAX_NAME_BYTES, terms, text, pairs)


@inline
def _open_field(tables: Tables, features: Features, part: Record) -> None:
    source = features.parts[part.source]
    key = layout.field_key(tables, source.name_hash, part.kind)
    part.field = layout.find_field(tables, key)  # An earlier part may have just added it.
    if part.field < 0:
        start, end = signed(source.name_start), signed(source.name_end)
        part.field = layout.add_field(tables, key, part.kind, features.spelling, start, end)
        _note_text_field(tables, part.field)


@inline
def _open_term(tables: Tables, features: Features, field: int, token: Record) -> int:
    source = features.tokens[token.source]
    key = layout.term_key(tables.fields[unsigned(field)].hash, source.hash)
    start, end = signed(source.start), signed(source.end)
    return layout.open_term(tables, key, field, features.spelling, start, end)


@inline
def _open_part(
    tables: Tables, message: Message, features: Features, part: Record, label: int, adding: bool
) -> None:
    """Bring a part's entries up to now, and point each token at its pair, or at -1."""
    field = tables.fields[unsigned(part.field)]
    age_field(tables, part.field)
    if part.last == part.first:
        return
    for at in between(part.first, part.last if field.rate else 0):
        if message.tokens[at].term >= 0:
            rows.age_term(tables, field, message.tokens[at].term)

    # Most dense rows have the pair already. Only the others are queued.
    stamp, classes, queued = field.stamp, tables.state[0].classes, 0
    for at in between(part.first, part.middle):
        token = message.tokens[at]
        term = tables.terms[unsigned(token.term)]  # An earlier part may have freed its row.
        term.stamp, token.pair, fits = stamp, signed(term.row) + label, term.size == classes
        message.queue[unsigned(queued)] = at
        count = tables.counts[unsigned(term.row) + unsigned(label * fits)]
        queued += not fits & rows.is_present(count)

    for turn in range(queued + part.last - part.middle):  # Then the rest, in the text's order.
        index = message.queue[unsigned(turn)] if turn < queued else part.last - 1 - turn + queued
        token = message.tokens[unsigned(index)]
        if token.term < 0 and adding:
            token.term = _open_term(tables, features, part.field, token)
        token.pair = -1
        if token.term >= 0:
            term = tables.terms[unsigned(token.term)]
            term.stamp = stamp
            if adding:
                token.pair = rows.open_pair(tables, field, term, label)
            else:
                token.pair = rows.find_pair(tables, term, label)


@inline
def count_tokens(tables: Tables, message: Message, part: Record, label: int, amount: float) -> None:
    mass = 0.0
    if amount > 0:
        for at in tokens_of(part):
            token = message.tokens[at]
            mass += amount * token.value
            tables.counts[unsigned(token.pair)] += amount * token.value
    else:
        for at in tokens_of(part):
            token = message.tokens[at]
            if token.pair >= 0:
                count, change = tables.counts[token.pair], amount * token.value
                mass += max(change, -count)
                tables.counts[token.pair] = shifted(count, change)
    masses = tables.totals[unsigned(part.field), MASS]
    masses[unsigned(label)] = shifted(masses[unsigned(label)], mass)
    tables.fields[unsigned(part.field)].mass += max(mass, 0.0)


@inline
def count_message(
    tables: Tables, message: Message, part: Record, label: int, weight: float
) -> None:
    """Count everything about a part but its tokens."""
    add_sample(tables, part.field, 0, label, weight, part.number)
    for at in range(part.first, part.last if len(tables.documents) else 0):
        token = message.tokens[at]
        if token.pair >= 0:
            tables.documents[token.term] = shifted(tables.documents[token.term], weight)


@inline
def count_part(tables: Tables, message: Message, part: Record, step: Record, weight: float) -> None:
    count_message(tables, message, part, step.label, weight)
    if part.last > part.first:
        count_tokens(tables, message, part, step.label, weight)


@inline
def _reconcile_class(tables: Tables, label: int, weight: float) -> None:
    """Have a class count messages exactly when it has weight, though unlearning `weight` need
    not match what any one message was learned with.
    """
    entry, weights = tables.classes[label], tables.totals[CLASS_FIELD, WEIGHT]
    if not entry.messages and weights[label] < -_ROUNDING_LEFT * weight:
        weights[label] = 0.0
        sum_pool(tables, CLASS_FIELD, 0)
    messages = max(entry.messages, 1) if weights[label] else 0
    tables.state[0].learned += messages - entry.messages
    entry.messages = messages


@inline
def _advance(state: Record, time: float) -> float:
    """Move the clock for a message from `time`. Return the time to learn it at.

    Event time never runs backwards, and no single timestamp can throw it far ahead.
    """
    leap = (time - state.time) * state.rate
    if state.learned == 0 or np.isnan(time):
        state.time = state.time if np.isnan(time) else time
    elif leap > _MAX_LEAP and np.isnan(state.unconfirmed_time):
        state.unconfirmed_time = time
    else:
        if leap > _MAX_LEAP:
            state.time = min(time, state.unconfirmed_time)
            leap = (time - state.time) * state.rate
        state.unconfirmed_time = np.nan
        # Until two timestamps agree, the first may be the stray one.
        if 0 < leap <= _MAX_LEAP or (leap < -_MAX_LEAP and not state.times_agreed):
            state.time = time
        state.times_agreed |= abs(leap) <= _MAX_LEAP
    return time if time < state.time else float(state.time)


@inline
def _tally(tables: Tables, step: Record) -> None:
    """Count the message in or out, and move the clocks."""
    state, entry = tables.state[0], tables.classes[step.label]
    state.classes = max(state.classes, step.label + 1)
    if step.weight > 0:
        if state.in_seconds:
            step.time = _advance(state, step.time)
        state.age += 1
    change = 1 if step.weight > 0 else -min(entry.messages, 1)
    entry.messages += change
    state.learned += change


@inline
def learn(tables: Tables, message: Message, features: Features, step: Record) -> None:
    """Count a matched message in the step's class, by way of the variant's `learn_part`."""
    state, adding = tables.state[0], step.weight > 0
    _tally(tables, step)
    for index in between(0, message.state[0].own_parts):
        part = message.parts[index]
        if part.field < 0 and adding:
            _open_field(tables, features, part)
        if part.field < 0:
            continue
        field = tables.fields[unsigned(part.field)]
        stamp = step.time if field.in_seconds else step.age + 1
        weight = step.weight * remaining(tables, field, stamp)
        if weight:
            _open_part(tables, message, features, part, step.label, adding)
            tables.variant.learn_part(tables, message, part, step, weight)
            for at in between(part.first, 0 if adding else part.last):
                if message.tokens[at].term >= 0:
                    rows.drop_if_empty(tables, field, message.tokens[at].term, step.label)
    if not (adding or state.rate or state.restarted):
        _reconcile_class(tables, step.label, step.weight)
    if state.unused_text_fields or not adding:
        _recount_text_fields(tables, message)
