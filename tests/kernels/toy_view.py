"""A view as it would stand in streamnb/kernels/adaptive/views/, with saved state of its own.

It keeps a second copy of each count, so a test can tell what shared code did to its array.
"""

from streamnb.kernels.adaptive.view import TermSum, View
from streamnb.kernels.parsing.cells import TEXT
from streamnb.kernels.runtime.compiler import inline
from streamnb.kernels.runtime.simd import fill, where
from streamnb.kernels.scoring.gathering import length_of
from streamnb.kernels.tables.arrays import AMOUNT, PER_PAIR, array
from streamnb.kernels.tables.layout import Tables, shifted
from streamnb.kernels.tables.message import tokens_of
from streamnb.kernels.tables.rows import row_of
from streamnb.kernels.tables.transfer import merged_pair


class ToyTables(Tables):
    sightings = array(PER_PAIR, stored_as="terms.sightings", bounds=AMOUNT)


@inline
def _learn(tables, message, part, step, amount):
    for index in tokens_of(part):
        token = message.tokens[index]
        if token.pair >= 0:
            change = amount * token.value
            tables.sightings[token.pair] = shifted(tables.sightings[token.pair], change)


@inline
def _age_term(tables, term, share):
    for at in row_of(term):
        tables.sightings[at] *= share


@inline
def _merge_term(tables, merge, term, source, pairs, scale, was_known):
    for at in pairs:
        pair = merged_pair(tables, merge, term, at)
        tables.sightings[pair] = shifted(tables.sightings[pair], scale * merge.own.sightings[at])


_TERMS = TermSum(
    values="sightings",
    weigh_tokens=inline(lambda _, __, chunk, alpha, out: fill(out, length_of(chunk), 1.0)),
    evidence=inline(lambda seen, weight, _: where(seen > 0, weight * seen / (seen + 1), 0.0)),
)
VIEWS = [
    View(
        "toy",
        {TEXT: 0.1},
        terms=_TERMS,
        tables=ToyTables,
        learn=_learn,
        age_term=_age_term,
        merge_term=_merge_term,
    )
]
