"""The surprise view: for a term and a class, what predictions missed less their false alarms.

A term's surprise sums to zero over all classes. Those that lack the term share the balance.
"""

from streamnb.kernels.adaptive.blend import beliefs_at
from streamnb.kernels.adaptive.view import TermSum, View
from streamnb.kernels.parsing.cells import CATEGORY, NUMBER, PRIOR, TEXT
from streamnb.kernels.runtime import simd
from streamnb.kernels.runtime.compiler import Floats, Record, inline
from streamnb.kernels.runtime.machine import signed, unsigned
from streamnb.kernels.runtime.simd import WIDTH, each_block, vectors, vectors_from, where
from streamnb.kernels.scoring.gathering import TokenChunk, compile_sums
from streamnb.kernels.scoring.memo import CLASSES, ROWS
from streamnb.kernels.scoring.steps import REPEAT
from streamnb.kernels.tables.arrays import AMOUNT, PER_CLASS, PER_PAIR, PER_TERM, array
from streamnb.kernels.tables.layout import Tables, shifted
from streamnb.kernels.tables.message import Message, between, tokens_of
from streamnb.kernels.tables.rows import is_present, row_of
from streamnb.kernels.tables.transfer import Merge, merged_pair

_ALPHA = 0.3
_DAMPING = 0.5

_sum_squares = compile_sums(inline(lambda value: value * value))


class SurpriseTables(Tables):
    """Declares the surprise of each pair, and what is needed to scale and to update it."""

    surprise: Floats = array(
        PER_PAIR, stored_as="terms.extras", bounds=AMOUNT._replace(low=-AMOUNT.high)
    )
    missed: Floats = array(PER_TERM, stored_as="terms.missed", bounds=AMOUNT)
    """The probability that predictions have failed to give the true class."""
    errors: Floats = array(PER_CLASS)
    """The label less the prediction, for the message being learned."""


@inline
def _weigh(
    tables: SurpriseTables, message: Message, chunk: TokenChunk, alpha: float, out: Floats
) -> None:
    """Trust a term less, the more predictions with it have erred."""
    start, end = chunk[0], chunk[2]
    _sum_squares(tables, message, tables.surprise, chunk, out)
    for index in between(start, end):
        at, term = index - unsigned(start), unsigned(max(message.tokens[index].term, 0))
        out[at] = tables.terms[term].missed + _DAMPING * out[at] * message.shares[index]
    for block in each_block(end - start):
        share = vectors_from(message.shares, start)[block]
        vectors(out)[block] = share / simd.root(_ALPHA * alpha + share * vectors(out)[block])


@inline
def _find_errors(tables: SurpriseTables, label: int) -> None:
    classes, beliefs = tables.state[0].classes, tables.memo[beliefs_at(tables.memo) :]
    simd.fill(tables.errors, classes, 0.0)
    for other in range(min(int(tables.memo[CLASSES]), classes)):
        tables.errors[other] = (other == label) - beliefs[other]


@inline
def _add(tables: SurpriseTables, message: Message, part: Record, label: int, amount: float) -> None:
    classes, errors = tables.state[0].classes, tables.errors
    missed = errors[label]
    for index in tokens_of(part):
        token = message.tokens[index]
        if token.pair < 0:
            continue
        term, change = tables.terms[unsigned(token.term)], amount * token.value
        if term.size == classes >= WIDTH:
            counts = vectors_from(tables.counts, term.row)
            row = vectors_from(tables.surprise, term.row)
            for block in each_block(classes):
                is_absent = simd.has_sign(counts[block])
                row[block] += where(is_absent, 0.0, change * vectors(errors)[block])
        else:
            for at in row_of(term):
                other = at - term.row if term.size == classes else tables.labels[at]
                tables.surprise[at] += change * errors[other] * is_present(tables.counts[at])
        term.missed = shifted(term.missed, change * missed)


@inline
def _learn(
    tables: SurpriseTables, message: Message, part: Record, step: Record, amount: float
) -> None:
    if step.error_weight and tables.memo[ROWS] and step.label < tables.memo[CLASSES]:
        if part.kind == PRIOR:  # Which is the first part of every message.
            _find_errors(tables, step.label)
        _add(tables, message, part, step.label, amount * step.error_weight)
    elif amount < 0 and not step.action & REPEAT:
        # With no memo of what the message added, each term gives up its share by count.
        for index in tokens_of(part):
            token = message.tokens[index]
            if token.pair >= 0 and tables.counts[token.pair] > 0:
                kept = 1 + amount * token.value / tables.counts[token.pair]
                tables.surprise[token.pair] *= max(kept, 0.0)


@inline
def _start_pair(tables: SurpriseTables, term: Record, pair: int) -> None:
    if term.classes == 1:
        term.missed = 0.0
        return
    balance, lacking = 0.0, tables.state[0].classes - term.classes + 1
    for at in row_of(term):
        balance -= tables.surprise[at]
    tables.surprise[unsigned(pair)] = balance / max(lacking, 1)


@inline
def _age_term(tables: SurpriseTables, term: Record, share: float) -> None:
    term.missed *= share
    for at in row_of(term):
        tables.surprise[at] *= share


@inline
def _merge_term(
    tables: SurpriseTables,
    merge: Merge,
    term: Record,
    source: int,
    pairs: range,
    scale: float,
    was_known: bool,
) -> None:
    theirs, lacking, balance = merge.own.surprise, len(merge.labels) - signed(len(pairs)), 0.0
    term.missed = shifted(term.missed, scale * merge.own.missed[source])
    if was_known and lacking > 0:
        for at in pairs:
            balance -= scale * theirs[at] / lacking
    if balance:
        for at in row_of(term):
            tables.surprise[at] += balance * is_present(tables.counts[at])
    for at in pairs:
        tables.surprise[merged_pair(tables, merge, term, at)] += scale * theirs[at] - balance


_TERMS = TermSum(
    values="surprise",
    weigh_tokens=_weigh,
    evidence=inline(lambda surprise, trust, _: surprise * trust),
)
VIEWS = [
    View(
        "surprise",
        {TEXT: 1.0, CATEGORY: 0.5, NUMBER: 0.5},
        terms=_TERMS,
        tables=SurpriseTables,
        learn=_learn,
        start_pair=_start_pair,
        age_term=_age_term,
        merge_term=_merge_term,
    )
]
