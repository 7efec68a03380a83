"""Multinomial and categorical likelihoods: P(term | class) = (count + α) / (mass + αK)."""

import numpy as np

from streamnb.kernels.cells import CATEGORY
from streamnb.kernels.compiler import inline
from streamnb.kernels.hashing import Record
from streamnb.kernels.message import Message
from streamnb.kernels.products import multiply, reset
from streamnb.kernels.tables import Tables, remaining


@inline
def score_terms(tables: Tables, message: Message, part: Record, alpha: float) -> None:
    """Unknown words are dropped; an unknown category is one more value of its field."""
    classes, field, products = tables.state[0].classes, tables.fields[part.field], tables.work[0]
    reset(products, classes)
    known = unknown = 0.0
    for index in range(part.first, part.last):
        token = message.tokens[index]
        if token.term < 0 or tables.terms[token.term].size == 0:
            unknown += token.value
            continue
        term, value = tables.terms[token.term], token.value
        known += value
        scale = remaining(tables, field, term.stamp) * (1 / alpha)
        for at in range(term.row, term.row + term.size):
            pair = tables.pairs[at]
            multiply(products, tables.scores, pair.label, 1 + pair.count * scale, value)

    scale = remaining(tables, field, field.stamp) / alpha
    for label in range(classes):
        size = tables.totals[part.field, label].mass * scale + field.terms
        if known == 1:
            tables.scores[label] += np.log(products[label] / size)
        elif known:
            tables.scores[label] += np.log(products[label]) - known * np.log(size)
        if unknown and part.kind == CATEGORY:
            tables.scores[label] -= unknown * np.log(size + 1)
