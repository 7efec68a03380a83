"""What each term is worth, and the removal of those that are worth least."""

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels.runtime.compiler import Floats, kernel
from streamnb.kernels.runtime.machine import unsigned
from streamnb.kernels.tables.layout import Tables, now, remaining
from streamnb.kernels.tables.message import between
from streamnb.kernels.tables.rows import drop_row, row_of


@kernel
def term_worth(tables: Tables, worth: Floats) -> None:
    """Write each term's count over the time since it was last seen plus a horizon.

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
        for at in row_of(term):
            count += tables.counts[at]
        idle = max(now(tables, field) - term.stamp, 0.0)
        count *= remaining(tables, field, term.stamp)
        worth[index] = count / (idle + horizon) if term.size else -1.0


@kernel
def keep_terms(tables: Tables, keep: NDArray[np.bool_]) -> None:
    """Close the terms up in place, in their order. They must then be indexed afresh."""
    count = text = end = 0
    for index in between(0, len(keep)):
        term, start, end = tables.terms[index], end, tables.term_ends[index + unsigned(1)]
        if not keep[index]:
            if term.classes:
                drop_row(tables, tables.fields[tables.term_fields[index]], term)
            continue
        place = unsigned(count)
        tables.terms[place], tables.term_fields[place] = term, tables.term_fields[index]
        if len(tables.documents):
            tables.documents[place] = tables.documents[index]
        for offset in range(end - start):  # The two may overlap.
            tables.term_text[unsigned(text + offset)] = tables.term_text[unsigned(start + offset)]
        count, text = count + 1, text + end - start
        tables.term_ends[unsigned(count)] = text
    tables.state[0].terms = count
