"""What a model holds of a message, and so what can be unlearned."""

from streamnb.kernels.runtime.compiler import kernel
from streamnb.kernels.tables.layout import Floats, Tables
from streamnb.kernels.tables.message import Message
from streamnb.kernels.tables.rows import find_pair


@kernel
def held_counts(tables: Tables, message: Message, label: int, out: Floats) -> None:
    """A class's count for each token of the message just predicted."""
    for index in range(message.state[0].parts):
        part = message.parts[index]
        for at in range(part.first, part.last):
            term = message.tokens[at].term
            pair = find_pair(tables, tables.terms[term], label) if term >= 0 else -1
            out[at] = tables.counts[pair] if pair >= 0 else 0.0
