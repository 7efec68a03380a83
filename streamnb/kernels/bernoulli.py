"""Bernoulli likelihood, at a cost that does not grow with the vocabulary.

Every absent term counts, so a class needs Σ log(1 - n / (N + α)) over all terms, where n of its
N messages hold a term. For the many rare terms this is a power series in n / N, whose sums are
kept as messages arrive. The few common ones are listed and taken exactly.
"""

import numpy as np

from streamnb.kernels.cells import PRIOR
from streamnb.kernels.compiler import Box, inline, kernel
from streamnb.kernels.counting import count_part
from streamnb.kernels.hashing import Record
from streamnb.kernels.message import Message
from streamnb.kernels.priors import add_prior
from streamnb.kernels.products import multiply, reset
from streamnb.kernels.tables import Floats, Tables, find_pair, remaining

_POWERS = 24
_RARE = 0.25
_MAX_SHRINKAGE = 4 / 3
"""Unlearning raises every n / N. Up to here the series is still good to 1e-13."""

# What follows the power sums in `derived`. The list runs through the pairs' `extra`: term `t` is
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
def _enlist(sums: Floats, pair: Record, term: int) -> None:
    pair.extra = sums[_LIST] if sums[_LIST] else _END
    sums[_LIST] = -2 - term


@inline
def _follow(tables: Tables, field: Record, link: float, label: int) -> tuple[int, float]:
    """The pair that `link` names, and its count as of now."""
    term = tables.terms[int(-2 - link)]
    at = find_pair(tables, term, label)
    return at, tables.pairs[at].count * remaining(tables, field, term.stamp)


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
            link = tables.pairs[at].extra
        sums[_CACHED_SUM], sums[_CACHED_ALPHA], sums[_CACHED_COUNT] = result, alpha, count
    return float(sums[_CACHED_SUM])


@inline
def score_part(tables: Tables, message: Message, part: Record, alpha: float) -> None:
    if part.kind == PRIOR:
        add_prior(tables)
        return
    classes, field, products = tables.state[0].classes, tables.fields[part.field], tables.work[0]
    totals, aged = tables.totals[part.field], remaining(tables, field, field.stamp)
    reset(products, classes)
    known = 0
    for index in range(part.first, part.last):
        token = message.tokens[index]
        if token.term < 0 or tables.terms[token.term].size == 0:
            continue
        term = tables.terms[token.term]
        known += 1
        share = remaining(tables, field, term.stamp)
        for at in range(term.row, term.row + term.size):
            pair = tables.pairs[at]
            count, holding = totals[pair.label].weight * aged, pair.count * share
            factor = (1 + holding / alpha) * (count + alpha) / (max(count - holding, 0.0) + alpha)
            multiply(products, tables.scores, pair.label, factor, 1.0)
    for label in range(classes):
        count = totals[label].weight * aged
        tables.scores[label] += (
            np.log(products[label])
            - known * np.log1p(count / alpha)
            - field.terms * np.log1p(alpha / (count + alpha))
            + _all_absent(tables, part.field, label, count, alpha)
        )


@inline
def learn_part(tables: Tables, message: Message, part: Record, step: Record, weight: float) -> None:
    label = step.label
    total, sums = tables.totals[part.field, label], tables.derived[part.field, label]
    before = total.weight
    for index in range(part.first, part.last):
        token = message.tokens[index]
        if token.pair >= 0 and tables.pairs[token.pair].extra == 0:
            pair = tables.pairs[token.pair]
            _add_powers(sums, pair.count / before if before else 0.0, -1.0)
            _enlist(sums, pair, token.term)
    count_part(tables, message, part, step, weight)

    ratio = before / total.weight if total.weight else np.inf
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
        term, link = int(-2 - link), tables.pairs[at].extra
        _file(sums, tables.pairs[at], term, holding, total.weight)


@inline
def _file(sums: Floats, pair: Record, term: int, holding: float, count: float) -> None:
    """Put a pair on the list if it is common, and otherwise into the power sums."""
    pair.extra = 0.0
    if holding > _RARE * count:
        _enlist(sums, pair, term)
    elif holding:
        _add_powers(sums, holding / count, 1.0)


@kernel
def refresh(box: Box[Tables]) -> None:
    """Work the sums out from the counts, into a `derived` that is all zeros."""
    tables = box.value
    for index in range(tables.state[0].terms):
        term = tables.terms[index]
        field = tables.fields[term.field]
        share, aged = remaining(tables, field, term.stamp), remaining(tables, field, field.stamp)
        for at in range(term.row, term.row + term.size):
            pair = tables.pairs[at]
            count = tables.totals[term.field, pair.label].weight * aged
            _file(tables.derived[term.field, pair.label], pair, index, pair.count * share, count)
