"""Complement likelihood: a class scores by how badly all the other classes explain a term."""

import numpy as np

from streamnb.kernels.cells import PRIOR
from streamnb.kernels.compiler import inline
from streamnb.kernels.hashing import Record
from streamnb.kernels.message import Message
from streamnb.kernels.priors import add_prior
from streamnb.kernels.products import multiply, reset
from streamnb.kernels.tables import LEARNED_PRIOR, Tables, remaining


@inline
def score_part(tables: Tables, message: Message, part: Record, alpha: float) -> None:
    if part.kind == PRIOR:
        if tables.state[0].prior != LEARNED_PRIOR:
            add_prior(tables)
        return
    classes, field, products = tables.state[0].classes, tables.fields[part.field], tables.work[0]
    reset(products, classes)
    known = 0.0
    for index in range(part.first, part.last):
        token = message.tokens[index]
        if token.term < 0 or tables.terms[token.term].size == 0:
            continue
        term, value = tables.terms[token.term], token.value
        known += value
        scale = remaining(tables, field, term.stamp) * (1 / alpha)
        everywhere = 0.0
        for at in range(term.row, term.row + term.size):
            everywhere += tables.pairs[at].count
        for at in range(term.row, term.row + term.size):
            pair = tables.pairs[at]
            factor = (1 + everywhere * scale) / (1 + (everywhere - pair.count) * scale)
            multiply(products, tables.scores, pair.label, factor, value)
    if known:
        totals, scale = tables.totals[part.field], remaining(tables, field, field.stamp) / alpha
        mass = 0.0
        for label in range(classes):
            mass += totals[label].mass
        for label in range(classes):
            others = (mass - totals[label].mass) * scale + field.terms
            tables.scores[label] += np.log(products[label]) + known * np.log(others)
