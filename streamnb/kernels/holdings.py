"""Questions about what a model holds: what a term is worth, and what can be unlearned."""

import numpy as np

from streamnb.kernels.compiler import Box, kernel
from streamnb.kernels.message import Message
from streamnb.kernels.tables import Floats, Tables, find_pair, now, remaining


@kernel
def term_worth(box: Box[Tables], worth: Floats) -> None:
    """How much each term has said about the classes, discounted by how long ago it was seen.

    That is its count times the divergence of its classes from those of its whole field, smoothed
    so that a rare term ranks by its count. One as old as the mean term keeps half its worth.
    """
    tables = box.value
    horizon = 1.0
    for index in range(len(worth)):
        term = tables.terms[index]
        if term.size:
            horizon += (now(tables, tables.fields[term.field]) - term.stamp) / tables.state[
                0
            ].live_terms
    for index in range(len(worth)):
        term = tables.terms[index]
        field = tables.fields[term.field]
        total = 0.0
        for at in range(term.row, term.row + term.size):
            total += tables.pairs[at].count
        divergence = 0.1
        for at in range(term.row, term.row + term.size):
            pair = tables.pairs[at]
            expected = tables.totals[term.field, pair.label].weight / field.weight
            if pair.count > 0 and expected > 0:
                share = pair.count / total
                divergence += (
                    share * np.log(share / expected) * term.documents / (term.documents + 2)
                )
        staleness = (now(tables, field) - term.stamp) / horizon
        recent = term.documents * remaining(tables, field, term.stamp) / (1 + staleness)
        worth[index] = recent * max(divergence, 0.1) if term.size else -1.0


@kernel
def held_counts(
    tables_box: Box[Tables], message_box: Box[Message], label: int, out: Floats
) -> None:
    """A class's count for each token of the message just predicted."""
    tables, message = tables_box.value, message_box.value
    for index in range(message.state[0].parts):
        part = message.parts[index]
        for at in range(part.first, part.last):
            term = message.tokens[at].term
            pair = find_pair(tables, tables.terms[term], label) if term >= 0 else -1
            out[at] = tables.pairs[pair].count if pair >= 0 else 0.0
