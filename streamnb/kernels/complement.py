"""Complement likelihood: a class scores by how badly all the other classes explain a term."""

from streamnb.kernels.cells import PRIOR
from streamnb.kernels.compiler import inline
from streamnb.kernels.hashing import Record
from streamnb.kernels.message import Message
from streamnb.kernels.priors import add_prior
from streamnb.kernels.products import ROOM, doublings, multiply, settle
from streamnb.kernels.tables import LEARNED_PRIOR, MASS, Tables, remaining, row_of, tokens_of
from streamnb.kernels.vectors import blocks, fill, log, sum_of, vectors


@inline
def score_part(tables: Tables, message: Message, part: Record, alpha: float) -> None:
    if part.kind == PRIOR:
        if tables.state[0].prior != LEARNED_PRIOR:
            add_prior(tables)
        return
    classes, field, products = tables.state[0].classes, tables.fields[part.field], tables.work[0]
    fill(products, classes, 1.0)
    known, room, step = 0.0, ROOM, doublings(1 + field.mass / alpha)
    for index in tokens_of(part):
        token = message.tokens[index]
        if not token.size:
            continue
        if room < step:
            settle(products, tables.scores, classes)
            room = ROOM
        known, room, value = known + token.value, room - step, token.value
        scale = remaining(tables, field, tables.terms[token.term].stamp) * (1 / alpha)
        everywhere = 0.0
        for at in row_of(token):
            everywhere += tables.counts[at]
        for at in row_of(token):
            factor = (1 + everywhere * scale) / (1 + (everywhere - tables.counts[at]) * scale)
            multiply(products, tables.scores, tables.labels[at], factor, value)

    masses, scale = tables.totals[part.field, MASS], remaining(tables, field, field.stamp) / alpha
    mass, scores = sum_of(masses, classes), vectors(tables.scores)
    for block in range(blocks(classes) if known else 0):
        others = (mass - vectors(masses)[block]) * scale + field.terms
        scores[block] += log(vectors(products)[block]) + known * log(others)
