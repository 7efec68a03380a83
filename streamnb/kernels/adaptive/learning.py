"""How AdaptiveNB keeps the counts and moments that its views share."""

import math

import numpy as np

from streamnb.kernels.adaptive.state import AdaptiveTables
from streamnb.kernels.parsing.cells import NUMBER, PRIOR
from streamnb.kernels.parsing.features import BINARY
from streamnb.kernels.runtime.compiler import Record, inline
from streamnb.kernels.scoring.steps import REPEAT
from streamnb.kernels.scoring.variant import Hook
from streamnb.kernels.tables import moments
from streamnb.kernels.tables.counting import count_message, count_tokens
from streamnb.kernels.tables.inliers import moments_of
from streamnb.kernels.tables.layout import M2, MEAN, WEIGHT, Tables
from streamnb.kernels.tables.message import Message, tokens_of

MEMORIES = {"long": math.inf, "medium": 200.0, "short": 10.0}  # Each has a half-life in messages.

_OUTLIER = 8.0  # Standard deviations at which a number farther out is learned.
_MOSTLY_GONE = 1e-3


@inline
def is_consulted(tables: AdaptiveTables, memory: int) -> bool:
    """Return whether a memory may be scored. After sorted labels, short ones know only the last."""
    return not (memory and tables.tuning[0].sorted_runs)


@inline
def prepare(tables: Tables, message: Message) -> None:
    """Pull outliers in, and give each part's token values a root mean square of 1."""
    for index in range(message.state[0].parts):
        part = message.parts[index]
        if part.kind == NUMBER and part.field >= 0:
            weight, mean, variance = moments.pooled(tables, part.field)
            if variance and weight >= 10 and (part.number - mean) ** 2 > _OUTLIER**2 * variance:
                part.number = mean + np.copysign(_OUTLIER * np.sqrt(variance), part.number - mean)
        elif message.state[0].weighting != BINARY:
            squares = 0.0
            for at in tokens_of(part):
                squares += message.tokens[at].value ** 2
            for at in tokens_of(part):
                message.tokens[at].value /= np.sqrt(squares / (part.last - part.first))


@inline
def _was_learned_as_given(tables: Tables, part: Record, label: int, weight: float) -> bool:
    """Return whether a number makes all of its class's M2, as a field's first outlier may."""
    held, mean, m2 = moments_of(tables.totals[part.field], label)
    spread = (part.given_number - mean) ** 2 * weight * held / (held - weight)
    return bool(abs(spread - m2) < _MOSTLY_GONE * m2)


@inline
def _follow_long_memory(tables: Tables, field: int, memory: int, label: int) -> None:
    """Give a short memory the mean and variance of the long one, from which an outlier has gone."""
    weight, mean, m2 = moments_of(tables.totals[field], label)
    short = tables.totals[field, 3 * memory :]
    if weight and short[WEIGHT, label]:
        short[MEAN, label] = mean
        short[M2, label] = m2 / weight * short[WEIGHT, label]
        moments.sum_pool(tables, field, memory)


def compile_learning(teach_views: Hook) -> Hook:
    """Return the `learn_part` hook, given one that calls each view's `learn`."""

    @inline
    def learn(tables: Tables, message: Message, part: Record, step: Record, weight: float) -> None:
        label, m2 = step.label, 0.0
        if weight < 0 and part.kind == NUMBER:
            m2 = tables.totals[part.field, M2, label]
            if not step.action & REPEAT and _was_learned_as_given(tables, part, label, -weight):
                part.number = part.given_number
        count_message(tables, message, part, label, weight)
        if part.kind in (PRIOR, NUMBER):
            moments.age_short_memories(tables, part.field)
            for memory in range(1, len(tables.variant.half_lives)):
                since = tables.state[0].age - step.age - 1
                recent = step.weight * moments.recalled(tables, memory, since)
                moments.add_sample(tables, part.field, memory, label, recent, part.number)
                if m2 and tables.totals[part.field, M2, label] < _MOSTLY_GONE * m2:
                    _follow_long_memory(tables, part.field, memory, label)
        amount = weight / np.sqrt(max(part.last - part.first, 1))  # A long message is not many.
        teach_views(tables, message, part, step, amount)
        if part.last > part.first:
            count_tokens(tables, message, part, label, amount)

    return learn
