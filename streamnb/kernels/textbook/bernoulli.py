"""Bernoulli likelihood, at a cost that does not grow with the vocabulary.

Every absent term counts, so a class needs Σ log(1 - n / (N + α)) over all terms, where n of its
N messages hold a term. For the many rare terms this is a power series in n / N, whose sums are
kept as messages arrive. The few common ones are listed and taken exactly.
"""

from typing import Any

import numpy as np

from streamnb.kernels.parsing.cells import PRIOR
from streamnb.kernels.runtime.compiler import Floats, Record, RecordArray, dtype_of, inline, kernel
from streamnb.kernels.runtime.simd import each_block, higher, log, vectors
from streamnb.kernels.scoring.gathering import compile_gather
from streamnb.kernels.scoring.products import scale_scores
from streamnb.kernels.scoring.softmax import add_prior
from streamnb.kernels.scoring.variant import Variant
from streamnb.kernels.tables.arrays import PER_CLASS, PER_FIELD, PER_PAIR, array
from streamnb.kernels.tables.counting import count_part
from streamnb.kernels.tables.layout import WEIGHT, Tables, remaining
from streamnb.kernels.tables.message import Message, tokens_of
from streamnb.kernels.tables.rows import find_pair, row_of

_POWERS = 24
_RARE = 0.25
_MAX_SHRINKAGE = 4 / 3
"""Unlearning raises every n / N. Up to here the series is still good to 1e-13."""

_UNLISTED, _END = 0.0, -1.0  # These links lead to no term. Term `t` is written -2 - t.

_SUMS = dtype_of(
    powers=("f8", _POWERS),  # of n / N, over the rare terms
    first_link="f8",  # of the list of common terms
    shrinkage="f8",  # of N, since the terms were last sorted into rare and common
    cached_sum="f8",
    cached_alpha="f8",
    cached_count="f8",
)


class BernoulliTables(Tables):
    """Declares what is derived from the counts. None of it is saved."""

    absence: RecordArray = array(PER_FIELD, PER_CLASS, dtype=_SUMS, scratch=True)
    """What each class needs to score all the terms of a field as absent."""
    links: Floats = array(PER_PAIR)  # For a common term, this leads to the next of its class.
    class_messages: Floats = array(PER_CLASS, scratch=True)
    """Each class's N for the field being scored."""


@inline
def _add_powers(sums: Record, share: float, sign: float) -> None:
    power = sign
    for k in range(_POWERS):
        power *= share
        sums.powers[k] += power
        if abs(power) < 1e-20:
            break


@inline
def _enlist(tables: BernoulliTables, sums: Record, pair: int, term: int) -> None:
    tables.links[pair] = sums.first_link if sums.first_link else _END
    sums.first_link = -2 - term


@inline
def _follow(tables: BernoulliTables, field: Record, link: float, label: int) -> tuple[int, float]:
    """Return the pair that `link` names, and its count as of now."""
    term = tables.terms[int(-2 - link)]
    at = find_pair(tables, term, label)
    return at, tables.counts[at] * remaining(tables, field, term.stamp)


@inline
def _all_absent(
    tables: BernoulliTables, index: int, label: int, count: float, alpha: float
) -> float:
    """Return Σ log(1 - n / (N + α)) for a class with N = `count`."""
    sums = tables.absence[index, label]
    if sums.cached_alpha != alpha or sums.cached_count != count:
        result, ratio = 0.0, count / (count + alpha)
        for k in range(_POWERS, 0, -1):
            result = (result - sums.powers[k - 1] / k) * ratio
        link = sums.first_link
        while link < _END:
            at, holding = _follow(tables, tables.fields[index], link, label)
            result += np.log((max(count - holding, 0.0) + alpha) / (count + alpha))
            link = tables.links[at]
        sums.cached_sum, sums.cached_alpha, sums.cached_count = result, alpha, count
    return float(sums.cached_sum)


@inline
def _factor(holding: Any, total: float, count: Any, per_alpha: float) -> Any:
    lacking = higher(count - holding, 0.0)
    return (1 + holding * per_alpha) * (1 + count * per_alpha) / (1 + lacking * per_alpha)


_gather = compile_gather(_factor)


@inline
def _score_part(tables: BernoulliTables, message: Message, part: Record, alpha: float) -> None:
    if part.kind == PRIOR:
        add_prior(tables)
        return
    classes, field = tables.state[0].classes, tables.fields[part.field]
    weights, aged = tables.totals[part.field, WEIGHT], remaining(tables, field, field.stamp)
    messages, scores = tables.class_messages, vectors(tables.scores)
    for label in range(classes):
        tables.scores[label] += _all_absent(tables, part.field, label, weights[label] * aged, alpha)
    for block in each_block(classes):
        vectors(messages)[block] = vectors(weights)[block] * aged
    largest = (1 + tables.pooled[part.field, 0].weight / alpha) ** 2
    known = _gather(tables, message, part, messages, 1 / alpha, largest)
    for block in each_block(classes):
        counts = vectors(messages)[block]
        scale_scores(tables, block, 1.0)
        scores[block] -= known * log(1 + counts / alpha)
        scores[block] -= field.terms * log(1 + alpha / (counts + alpha))


@inline
def _learn_part(
    tables: BernoulliTables, message: Message, part: Record, step: Record, weight: float
) -> None:
    label = step.label
    sums, before = tables.absence[part.field, label], tables.totals[part.field, WEIGHT, label]
    for index in tokens_of(part):
        token = message.tokens[index]
        if token.pair >= 0 and tables.links[token.pair] == _UNLISTED:
            _add_powers(sums, tables.counts[token.pair] / before if before else 0.0, -1.0)
            _enlist(tables, sums, token.pair, token.term)
    count_part(tables, message, part, step, weight)

    after = tables.totals[part.field, WEIGHT, label]
    ratio = before / after if after else np.inf
    sums.shrinkage = max(sums.shrinkage, 1.0) * ratio
    if sums.shrinkage > _MAX_SHRINKAGE and part.kind != PRIOR:
        tables.state[0].stale = True
    power = 1.0
    for k in range(_POWERS):
        power *= ratio
        sums.powers[k] *= power

    link, sums.first_link, sums.cached_alpha = sums.first_link, 0.0, 0.0
    while link < _END:
        at, holding = _follow(tables, tables.fields[part.field], link, label)
        term, link = int(-2 - link), tables.links[at]
        _file(tables, sums, at, term, holding, after)


@inline
def _file(
    tables: BernoulliTables, sums: Record, pair: int, term: int, holding: float, count: float
) -> None:
    """Put a pair on the list if it is common, and otherwise into the power sums."""
    tables.links[pair] = _UNLISTED
    if holding > _RARE * count:
        _enlist(tables, sums, pair, term)
    elif holding:
        _add_powers(sums, holding / count, 1.0)


@kernel
def _refresh(tables: BernoulliTables) -> None:
    """Work the sums out from the counts afresh."""
    for number in range(tables.state[0].fields):
        for sums in tables.absence[number]:
            sums.powers[:] = sums.first_link = sums.shrinkage = sums.cached_alpha = 0.0
    for index in range(tables.state[0].terms):
        term, number = tables.terms[index], tables.term_fields[index]
        field = tables.fields[number]
        share, aged = remaining(tables, field, term.stamp), remaining(tables, field, field.stamp)
        for at in row_of(term):
            label = tables.labels[at]
            count, sums = tables.totals[number, WEIGHT, label] * aged, tables.absence[number, label]
            _file(tables, sums, at, index, tables.counts[at] * share, count)


BERNOULLI = Variant(
    name="bernoulli",
    tables=(BernoulliTables,),
    score_part=_score_part,
    learn_part=_learn_part,
    refresh=_refresh,
)
