"""Bernoulli likelihood, at a cost that does not grow with the vocabulary.

Every absent term counts, so a class needs Σ log(1 - n / (N + α)) over all terms, where n of its
N messages hold a term. For the many rare terms this is a power series in n / N, whose sums are
kept as messages arrive. The few common ones are listed and taken exactly.
"""

from typing import Any

import numpy as np

from streamnb.kernels.parsing.cells import PRIOR
from streamnb.kernels.runtime.compiler import inline, kernel
from streamnb.kernels.runtime.hashing import Record
from streamnb.kernels.runtime.vectors import blocks, higher, log, vectors
from streamnb.kernels.scoring.gathering import compile_gather
from streamnb.kernels.scoring.priors import add_prior
from streamnb.kernels.scoring.products import scale_scores
from streamnb.kernels.tables.counting import count_part
from streamnb.kernels.tables.layout import WEIGHT, Floats, Tables, remaining
from streamnb.kernels.tables.message import Message, tokens_of
from streamnb.kernels.tables.rows import find_pair

_POWERS = 24
_RARE = 0.25
_MAX_SHRINKAGE = 4 / 3
"""Unlearning raises every n / N. Up to here the series is still good to 1e-13."""

# What follows the power sums in `derived`. The list runs through `extras`: term `t` is
# written -2 - t, so that 0 means unlisted and -1 ends it.
_LIST, _SHRINKAGE, _CACHED_SUM, _CACHED_ALPHA, _CACHED_COUNT = range(_POWERS, _POWERS + 5)
WIDTH = _POWERS + 5
_END = -1.0


@inline
def _add_powers(sums: Floats, share: float, sign: float) -> None:
    power = sign
    for k in range(_POWERS):
        power *= share
        sums[k] += power
        if abs(power) < 1e-20:
            break


@inline
def _enlist(tables: Tables, sums: Floats, pair: int, term: int) -> None:
    tables.extras[pair] = sums[_LIST] if sums[_LIST] else _END
    sums[_LIST] = -2 - term


@inline
def _follow(tables: Tables, field: Record, link: float, label: int) -> tuple[int, float]:
    """The pair that `link` names, and its count as of now."""
    term = tables.terms[int(-2 - link)]
    at = find_pair(tables, term, label)
    return at, tables.counts[at] * remaining(tables, field, term.stamp)


@inline
def _all_absent(tables: Tables, index: int, label: int, count: float, alpha: float) -> float:
    """Σ log(1 - n / (N + α)) for a class with N = `count`."""
    sums = tables.derived[index, label]
    if sums[_CACHED_ALPHA] != alpha or sums[_CACHED_COUNT] != count:
        result, ratio = 0.0, count / (count + alpha)
        for k in range(_POWERS, 0, -1):
            result = (result - sums[k - 1] / k) * ratio
        link = sums[_LIST]
        while link < _END:
            at, holding = _follow(tables, tables.fields[index], link, label)
            result += np.log((max(count - holding, 0.0) + alpha) / (count + alpha))
            link = tables.extras[at]
        sums[_CACHED_SUM], sums[_CACHED_ALPHA], sums[_CACHED_COUNT] = result, alpha, count
    return float(sums[_CACHED_SUM])


@inline
def _factor(holding: Any, total: float, count: Any, per_alpha: float) -> Any:
    lacking = higher(count - holding, 0.0)
    return (1 + holding * per_alpha) * (1 + count * per_alpha) / (1 + lacking * per_alpha)


_gather = compile_gather(_factor)


@inline
def score_part(tables: Tables, message: Message, part: Record, alpha: float) -> None:
    if part.kind == PRIOR:
        add_prior(tables)
        return
    classes, field = tables.state[0].classes, tables.fields[part.field]
    weights, aged = tables.totals[part.field, WEIGHT], remaining(tables, field, field.stamp)
    messages, scores = tables.work[0], vectors(tables.scores)
    for label in range(classes):
        tables.scores[label] += _all_absent(tables, part.field, label, weights[label] * aged, alpha)
    for block in range(blocks(classes)):
        vectors(messages)[block] = vectors(weights)[block] * aged
    largest = (1 + tables.pooled[part.field, 0].weight / alpha) ** 2
    known = _gather(tables, message, part, messages, 1 / alpha, largest)
    for block in range(blocks(classes)):
        counts = vectors(messages)[block]
        scale_scores(tables, block, 1.0)
        scores[block] -= known * log(1 + counts / alpha)
        scores[block] -= field.terms * log(1 + alpha / (counts + alpha))


@inline
def learn_part(tables: Tables, message: Message, part: Record, step: Record, weight: float) -> None:
    label = step.label
    sums, before = tables.derived[part.field, label], tables.totals[part.field, WEIGHT, label]
    for index in tokens_of(part):
        token = message.tokens[index]
        if token.pair >= 0 and tables.extras[token.pair] == 0:
            _add_powers(sums, tables.counts[token.pair] / before if before else 0.0, -1.0)
            _enlist(tables, sums, token.pair, token.term)
    count_part(tables, message, part, step, weight)

    after = tables.totals[part.field, WEIGHT, label]
    ratio = before / after if after else np.inf
    sums[_SHRINKAGE] = max(sums[_SHRINKAGE], 1.0) * ratio
    if sums[_SHRINKAGE] > _MAX_SHRINKAGE and part.kind != PRIOR:
        tables.state[0].stale = True
    power = 1.0
    for k in range(_POWERS):
        power *= ratio
        sums[k] *= power

    link, sums[_LIST], sums[_CACHED_ALPHA] = sums[_LIST], 0.0, 0.0
    while link < _END:
        at, holding = _follow(tables, tables.fields[part.field], link, label)
        term, link = int(-2 - link), tables.extras[at]
        _file(tables, sums, at, term, holding, after)


@inline
def _file(tables: Tables, sums: Floats, pair: int, term: int, holding: float, count: float) -> None:
    """Put a pair on the list if it is common, and otherwise into the power sums."""
    tables.extras[pair] = 0.0
    if holding > _RARE * count:
        _enlist(tables, sums, pair, term)
    elif holding:
        _add_powers(sums, holding / count, 1.0)


@kernel
def refresh(tables: Tables) -> None:
    """Work the sums out from the counts, into a `derived` that is all zeros."""
    for index in range(tables.state[0].terms):
        term, number = tables.terms[index], tables.term_fields[index]
        field = tables.fields[number]
        share, aged = remaining(tables, field, term.stamp), remaining(tables, field, field.stamp)
        for at in range(term.row, term.row + term.size):
            label = tables.labels[at]
            count, sums = (
                tables.totals[number, WEIGHT, label] * aged,
                tables.derived[number, label],
            )
            _file(tables, sums, at, index, tables.counts[at] * share, count)
