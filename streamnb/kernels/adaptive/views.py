"""AdaptiveNB's views of a message, and the statistics behind them. See docs/adaptive.md."""

import numpy as np

from streamnb.kernels.adaptive.blend import NOT_A_VIEW, open_view, put_view
from streamnb.kernels.adaptive.terms import (
    add_surprise,
    find_misses,
    remove_share_of_surprise,
    score_terms,
)
from streamnb.kernels.parsing.cells import NUMBER, PRIOR
from streamnb.kernels.parsing.features import BINARY
from streamnb.kernels.runtime.compiler import inline
from streamnb.kernels.runtime.hashing import Record
from streamnb.kernels.runtime.vectors import (
    blocks,
    higher,
    log,
    vectors,
    where,
)
from streamnb.kernels.scoring.memo import CLASSES, ROWS, add_row, has_room_for_views
from streamnb.kernels.scoring.steps import REPEAT
from streamnb.kernels.tables.counting import count_message, count_tokens
from streamnb.kernels.tables.layout import (
    M2,
    MEAN,
    WEIGHT,
    Tables,
    remaining,
)
from streamnb.kernels.tables.message import Message, tokens_of
from streamnb.kernels.tables.moments import (
    MEMORIES,
    add_sample,
    age_short_memories,
    follow_long_memory,
    recalled,
)
from streamnb.kernels.textbook.gaussian import pooled

_MANY_FIELDS = 8
_FARTHEST = 4.0
"""Standard deviations beyond which a number is no more telling."""
_OUTLIER = 8.0
"""Standard deviations at which a number farther out is learned."""
_MOSTLY_GONE = 1e-3
_LEAST_VARIANCE, _MOST_APART = 1e-250, 1e15
"""Limits on a field's variance, and a class's distance in deviations, that prevent overflow."""


@inline
def prepare(tables: Tables, message: Message) -> None:
    """Pull outliers in, and give each part's token values a root mean square of 1."""
    for index in range(message.state[0].parts):
        part = message.parts[index]
        if part.kind == NUMBER and part.field >= 0:
            part.unclamped = part.number
            weight, mean, variance = pooled(tables, part.field, 0)
            if variance and weight >= 10 and (part.number - mean) ** 2 > _OUTLIER**2 * variance:
                part.number = mean + np.copysign(_OUTLIER * np.sqrt(variance), part.number - mean)
        elif message.state[0].weighting != BINARY:
            squares = 0.0
            for at in tokens_of(part):
                squares += message.tokens[at].value ** 2
            for at in tokens_of(part):
                message.tokens[at].value /= np.sqrt(squares / (part.last - part.first))


@inline
def _memories(tables: Tables) -> int:
    """After labels sorted by class, the short memories say only which class came last."""
    return 1 if tables.tuning[0].sorted_runs else MEMORIES


@inline
def _score_prior(tables: Tables, part: Record) -> None:
    classes = tables.state[0].classes
    for memory in range(_memories(tables)):
        weights = vectors(tables.totals[part.field, WEIGHT + 3 * memory])
        view, scale = (
            open_view(tables, part, memory),
            4 / (tables.pooled[part.field, memory].weight + 1),
        )
        for block in range(blocks(classes)):
            put_view(
                tables, view, block, weights[block] * scale if memory else log(weights[block] + 1)
            )


@inline
def _score_number(tables: Tables, part: Record, scale: float) -> None:
    """Gaussians with one variance for all classes, which makes each score linear in the number."""
    state, field = tables.state[0], tables.fields[part.field]
    overall = pooled(tables, part.field, 0)[2]
    for memory in range(_memories(tables) if overall > _LEAST_VARIANCE else 0):
        if memory:
            share = recalled(memory, state.age - field.recent_stamp)
        else:
            share = remaining(tables, field, field.stamp)
        whole, rows = tables.pooled[part.field, memory], tables.totals[part.field, 3 * memory :]
        per_sigma = np.sqrt((whole.weight * share + 0.1) / (whole.m2 * share + 0.1 * overall))
        z = min(max((part.number - whole.mean) * per_sigma, -_FARTHEST), _FARTHEST)
        view = open_view(tables, part, memory)
        for block in range(blocks(state.classes)):
            seen = vectors(rows[WEIGHT])[block] * share
            distance = (vectors(rows[MEAN])[block] - whole.mean) * per_sigma * seen / (seen + 1)
            distance = higher(where(distance < _MOST_APART, distance, _MOST_APART), -_MOST_APART)
            put_view(tables, view, block, scale * distance * (z - 0.5 * distance))


@inline
def score_part(tables: Tables, message: Message, part: Record, alpha: float) -> None:
    if part.kind == PRIOR:
        add_row(tables.memo, NOT_A_VIEW)  # The beliefs, filled in at the end.
        _score_prior(tables, part)
        return
    if not has_room_for_views(tables, tables.memo[ROWS]):
        return
    # Many fields mostly repeat each other.
    fields = message.state[0].own_parts - 1
    scale = np.sqrt(_MANY_FIELDS / fields) if fields > _MANY_FIELDS else 1.0
    if part.known:
        score_terms(tables, message, part, alpha, scale)
    if part.kind == NUMBER:
        _score_number(tables, part, scale)


@inline
def _was_learned_unclamped(tables: Tables, part: Record, label: int, weight: float) -> bool:
    """A field's first outlier may be learned as it is, and then makes all of its class's M2."""
    rows = tables.totals[part.field]
    held, m2 = rows[WEIGHT, label], rows[M2, label]
    spread = (part.unclamped - rows[MEAN, label]) ** 2 * weight * held / (held - weight)
    return bool(abs(spread - m2) < _MOSTLY_GONE * m2)


@inline
def learn_part(tables: Tables, message: Message, part: Record, step: Record, weight: float) -> None:
    state, label = tables.state[0], step.label
    m2 = 0.0
    if weight < 0 and part.kind == NUMBER:
        m2 = tables.totals[part.field, M2, label]
        if not step.action & REPEAT and _was_learned_unclamped(tables, part, label, -weight):
            part.number = part.unclamped
    count_message(tables, message, part, label, weight)
    if part.kind in (PRIOR, NUMBER):
        age_short_memories(tables, part.field)
        for memory in range(1, MEMORIES):
            recent = step.weight * recalled(memory, state.age - step.age - 1)
            add_sample(tables, part.field, memory, label, recent, part.number)
            if m2 and tables.totals[part.field, M2, label] < _MOSTLY_GONE * m2:
                follow_long_memory(tables, part.field, memory, label)
    has_memo = step.error_weight and tables.memo[ROWS] and label < tables.memo[CLASSES]
    if has_memo and part.kind == PRIOR:
        find_misses(tables, label)
    if part.last == part.first:
        return
    # A long message is not many messages.
    amount = weight / np.sqrt(part.last - part.first)
    if has_memo:
        add_surprise(tables, message, part, label, amount * step.error_weight)
    elif weight < 0 and not step.action & REPEAT:
        remove_share_of_surprise(tables, message, part, amount)
    count_tokens(tables, message, part, label, amount)
