"""AdaptiveNB's views of a message, and the statistics behind them. See docs/adaptive.md."""

import numpy as np

from streamnb.kernels.blend import NOT_A_VIEW, add_view, open_view
from streamnb.kernels.cells import NUMBER, PRIOR, TEXT
from streamnb.kernels.compiler import inline
from streamnb.kernels.counting import count_message, count_tokens
from streamnb.kernels.gaussian import pooled
from streamnb.kernels.hashing import Record
from streamnb.kernels.memo import BELIEFS, CLASSES, ROWS, add_row, row_at
from streamnb.kernels.memories import HALF_LIVES, age_recent, recalled
from streamnb.kernels.message import BINARY, Message
from streamnb.kernels.products import multiply, reset
from streamnb.kernels.steps import REPEAT
from streamnb.kernels.tables import Tables, add_moments, remaining, shifted

# A field's views. Those of a number, and of the prior, are one for each length of memory.
MULTINOMIAL, COMPLEMENT, SURPRISE = 0, 1, 3

_ALPHA, _COMPLEMENT_ALPHA, _SURPRISE_ALPHA = 0.05, 0.1, 0.3
_DAMPING = 0.5
_LENGTH_POWER = 0.4
_MANY_FIELDS = 8
_FARTHEST = 4.0
"""Standard deviations beyond which a number is no more telling."""
_OUTLIER = 8.0
"""Standard deviations at which a number farther out is learned."""


@inline
def prepare(tables: Tables, message: Message) -> None:
    """Pull outliers in, and give each part's token values a root mean square of 1."""
    for index in range(message.state[0].parts):
        part = message.parts[index]
        if part.kind == NUMBER and part.field >= 0:
            weight, mean, variance = pooled(tables.totals[part.field], tables.state[0].classes)
            if variance and weight >= 10 and (part.number - mean) ** 2 > _OUTLIER**2 * variance:
                part.number = mean + np.copysign(_OUTLIER * np.sqrt(variance), part.number - mean)
        elif message.state[0].weighting != BINARY:
            squares = 0.0
            for at in range(part.first, part.last):
                squares += message.tokens[at].value ** 2
            for at in range(part.first, part.last):
                message.tokens[at].value /= np.sqrt(squares / (part.last - part.first))


@inline
def _score_prior(tables: Tables, part: Record) -> None:
    classes, totals = tables.state[0].classes, tables.totals[part.field]
    view = tables.memo[open_view(tables, part, 0) :]
    for label in range(classes):
        view[label] = np.log(totals[label].weight + 1)
    add_view(tables, part, 0, view)
    for memory in range(len(HALF_LIVES)):
        totals, view, weight = (
            tables.recent[part.field, memory],
            tables.memo[open_view(tables, part, 1 + memory) :],
            1.0,
        )
        for label in range(classes):
            weight += totals[label].weight
        for label in range(classes):
            view[label] = totals[label].weight * (4 / weight)
        add_view(tables, part, 1 + memory, view)


@inline
def _score_number(tables: Tables, part: Record, scale: float) -> None:
    """Gaussians with one variance for all classes, which makes each score linear in the number."""
    state, field = tables.state[0], tables.fields[part.field]
    overall = 0.0
    for lane in range(1 + len(HALF_LIVES)):
        if lane:
            totals = tables.recent[part.field, lane - 1]
            share = recalled(lane - 1, state.age - field.recent_stamp)
        else:
            totals, share = tables.totals[part.field], remaining(tables, field, field.stamp)
        weight, mean, variance = pooled(totals, state.classes)
        overall = overall if lane else variance
        if overall == 0:
            return
        weight *= share
        per_sigma = np.sqrt((weight + 0.1) / (variance * weight + 0.1 * overall))
        z = min(max((part.number - mean) * per_sigma, -_FARTHEST), _FARTHEST)
        view = tables.memo[open_view(tables, part, lane) :]
        for label in range(state.classes):
            seen = totals[label].weight * share
            distance = (totals[label].mean - mean) * per_sigma * seen / (seen + 1)
            view[label] = scale * distance * (z - distance / 2)
        add_view(tables, part, lane, view)


@inline
def _score_terms(
    tables: Tables, message: Message, part: Record, alpha: float, scale: float
) -> None:
    classes, field, work = tables.state[0].classes, tables.fields[part.field], tables.work
    totals, aged = tables.totals[part.field], remaining(tables, field, field.stamp)
    per_alpha, surprise = work[0], work[1]
    likelihood, log_likelihood, unlike_rest, log_unlike_rest = work[2], work[3], work[4], work[5]
    mass = 0.0
    for label in range(classes):
        mass += totals[label].mass * aged
    for label in range(classes):
        # Smoothing in proportion to a class's size keeps unseen terms from favouring small ones.
        per_alpha[label] = (mass / classes + 1) / (_ALPHA * alpha * (totals[label].mass * aged + 1))
        surprise[label] = log_likelihood[label] = log_unlike_rest[label] = 0.0
    reset(likelihood, classes)
    reset(unlike_rest, classes)

    known, is_text, is_number = 0.0, part.kind == TEXT, part.kind == NUMBER
    for index in range(part.first, part.last):
        token = message.tokens[index]
        if token.term < 0 or tables.terms[token.term].size == 0:
            continue
        term, value = tables.terms[token.term], token.value
        share = remaining(tables, field, term.stamp)
        known += value
        count = squares = 0.0
        for at in range(term.row, term.row + term.size):
            count += tables.pairs[at].count
            squares += tables.pairs[at].extra ** 2
        doubt = _SURPRISE_ALPHA * alpha + share * (term.missed + _DAMPING * squares * share)
        trust = value * share / np.sqrt(doubt)
        per_count = share / (count * share + _COMPLEMENT_ALPHA * alpha)
        for at in range(term.row, term.row + term.size):
            pair = tables.pairs[at]
            label = pair.label
            surprise[label] += pair.extra * trust
            multiply(
                likelihood, log_likelihood, label, 1 + pair.count * share * per_alpha[label], value
            )
            if is_text:
                multiply(
                    unlike_rest,
                    log_unlike_rest,
                    label,
                    max(1 - pair.count * per_count, 1e-20),
                    value,
                )

    scale *= part.known**-_LENGTH_POWER if part.known > 1 else 1.0
    view = tables.memo[open_view(tables, part, SURPRISE) :]
    for label in range(classes):
        view[label] = scale * surprise[label]
    add_view(tables, part, SURPRISE, view)
    if not is_number:
        view = tables.memo[open_view(tables, part, MULTINOMIAL) :]
        for label in range(classes):
            view[label] = scale * (log_likelihood[label] + np.log(likelihood[label]))
        add_view(tables, part, MULTINOMIAL, view)
    if is_text:
        view = tables.memo[open_view(tables, part, COMPLEMENT) :]
        for label in range(classes):
            size = known * totals[label].mass * aged / (mass + 1)
            view[label] = -scale * (log_unlike_rest[label] + np.log(unlike_rest[label]) + size)
        add_view(tables, part, COMPLEMENT, view)


@inline
def score_part(tables: Tables, message: Message, part: Record, alpha: float) -> None:
    if part.kind == PRIOR:
        add_row(tables.memo, NOT_A_VIEW)  # The beliefs, filled in at the end.
        _score_prior(tables, part)
        return
    # Many fields mostly repeat each other.
    fields = message.state[0].own_parts - 1
    scale = np.sqrt(_MANY_FIELDS / fields) if fields > _MANY_FIELDS else 1.0
    if part.known:
        _score_terms(tables, message, part, alpha, scale)
    if part.kind == NUMBER:
        _score_number(tables, part, scale)


@inline
def _add_surprise(
    tables: Tables, message: Message, part: Record, label: int, amount: float
) -> None:
    """Each term gains what the prediction missed of the true class, and loses its false alarms."""
    memo = tables.memo
    classes, beliefs = int(memo[CLASSES]), memo[row_at(memo, BELIEFS) + 1 :]
    for index in range(part.first, part.last):
        token = message.tokens[index]
        if token.pair < 0:
            continue
        term, change = tables.terms[token.term], amount * token.value
        for at in range(term.row, term.row + term.size):
            pair = tables.pairs[at]
            if pair.label < classes:
                pair.extra -= change * beliefs[pair.label]
        tables.pairs[token.pair].extra += change
        term.missed = shifted(term.missed, change * (1 - beliefs[label]))


@inline
def _remove_share_of_surprise(
    tables: Tables, message: Message, part: Record, amount: float
) -> None:
    """With no memo of what a message added, each term gives up its share by count."""
    for index in range(part.first, part.last):
        token = message.tokens[index]
        if token.pair >= 0 and tables.pairs[token.pair].count > 0:
            pair = tables.pairs[token.pair]
            pair.extra *= max(1 + amount * token.value / pair.count, 0.0)


@inline
def learn_part(tables: Tables, message: Message, part: Record, step: Record, weight: float) -> None:
    state, label = tables.state[0], step.label
    count_message(tables, message, part, label, weight)
    if part.kind in (PRIOR, NUMBER):
        age_recent(tables, part.field)
        for memory in range(len(HALF_LIVES)):
            recent = step.weight * recalled(memory, state.age - step.age - 1)
            add_moments(tables.recent[part.field, memory, label], recent, part.number, 0.0)
    if part.last == part.first:
        return
    # A long message is not many messages.
    amount = weight / np.sqrt(part.last - part.first)
    if step.faith and tables.memo[ROWS] and label < tables.memo[CLASSES]:
        _add_surprise(tables, message, part, label, amount * step.faith)
    elif weight < 0 and not step.action & REPEAT:
        _remove_share_of_surprise(tables, message, part, amount)
    count_tokens(tables, message, part, label, amount)
