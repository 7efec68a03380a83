"""Multinomial and categorical likelihoods: P(term | class) = (count + α) / (mass + αK)."""

from streamnb.kernels.cells import CATEGORY
from streamnb.kernels.compiler import inline
from streamnb.kernels.hashing import Record
from streamnb.kernels.message import Message
from streamnb.kernels.products import ROOM, doublings, multiply, settle
from streamnb.kernels.tables import MASS, Tables, remaining, row_of, tokens_of
from streamnb.kernels.vectors import blocks, fill, log, vectors, vectors_from, within


@inline
def score_terms(tables: Tables, message: Message, part: Record, alpha: float) -> None:
    """Unknown words are dropped; an unknown category is one more value of its field."""
    classes, field = tables.state[0].classes, tables.fields[part.field]
    scores, products, full_products = tables.scores, tables.work[0], tables.work[1]
    fill(products, classes, 1.0)
    fill(full_products, classes, 1.0)
    per_alpha, forgets = 1 / alpha, field.rate != 0
    step = doublings(1 + field.mass * per_alpha)
    known, unknown, room = 0.0, 0.0, ROOM
    for index in tokens_of(part):
        token = message.tokens[index]
        if not token.size:
            unknown += token.value
            continue
        if room < step:
            settle(products, scores, classes)
            settle(full_products, scores, classes)
            room = ROOM
        known, room, value, scale = known + token.value, room - step, token.value, per_alpha
        if forgets:
            scale *= remaining(tables, field, tables.terms[token.term].stamp)
        if token.size == classes:  # The commonest terms, whose rows need no labels.
            counts, full = vectors_from(tables.counts, token.row), vectors(full_products)
            for block in range(blocks(classes)):
                factor = 1 + within(counts, block, classes) * scale
                if value == 1:
                    full[block] *= factor
                else:
                    vectors(scores)[block] += value * log(factor)
        else:
            for at in row_of(token):
                multiply(products, scores, tables.labels[at], 1 + tables.counts[at] * scale, value)

    scale = remaining(tables, field, field.stamp) * per_alpha
    masses, score = vectors(tables.totals[part.field, MASS]), vectors(scores)
    for block in range(blocks(classes)):
        size = masses[block] * scale + field.terms
        product = vectors(products)[block] * vectors(full_products)[block]
        if known == 1:
            score[block] += log(product / size)
        elif known:
            score[block] += log(product) - known * log(size)
        if unknown and part.kind == CATEGORY:
            score[block] -= unknown * log(size + 1)
