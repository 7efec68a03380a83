"""Questions about what a model holds: what a term is worth, and what can be unlearned."""

from streamnb.kernels.compiler import kernel
from streamnb.kernels.message import Message
from streamnb.kernels.rows import find_pair
from streamnb.kernels.tables import Floats, Tables, now, remaining


@kernel
def term_worth(tables: Tables, worth: Floats) -> None:
    """Each term's count over the time since it was last seen, where no time is under `horizon`.

    The horizon is the mean of those times, so the ranking does not depend on the clock's unit.
    """
    horizon = 1e-9
    for index in range(len(worth)):
        term = tables.terms[index]
        if term.size:
            idle = now(tables, tables.fields[tables.term_fields[index]]) - term.stamp
            horizon += max(idle, 0.0) / tables.state[0].live_terms
    for index in range(len(worth)):
        term = tables.terms[index]
        field = tables.fields[tables.term_fields[index]]
        count = 0.0
        for at in range(term.row, term.row + term.size):
            count += tables.counts[at]
        idle = max(now(tables, field) - term.stamp, 0.0)
        worth[index] = count * remaining(tables, field, term.stamp) / (idle + horizon)
        if not term.size:
            worth[index] = -1.0


@kernel
def held_counts(tables: Tables, message: Message, label: int, out: Floats) -> None:
    """A class's count for each token of the message just predicted."""
    for index in range(message.state[0].parts):
        part = message.parts[index]
        for at in range(part.first, part.last):
            term = message.tokens[at].term
            pair = find_pair(tables, tables.terms[term], label) if term >= 0 else -1
            out[at] = tables.counts[pair] if pair >= 0 else 0.0
