"""What each part of a message adds to the log-odds between the two likeliest classes.

Scores are sums, so a token's share is what the model's own scoring gives for that token alone.
"""

import numpy as np

from streamnb.kernels.runtime.compiler import Floats, Record, inline, kernel
from streamnb.kernels.scoring.memo import ROWS
from streamnb.kernels.scoring.products import clear_scores, take_logs
from streamnb.kernels.scoring.softmax import NEARLY_ZERO
from streamnb.kernels.tables.layout import Tables
from streamnb.kernels.tables.message import Message


@inline
def _margin(tables: Tables, message: Message, part: Record, best: int, rival: int) -> float:
    clear_scores(tables)
    tables.memo[ROWS] = 0
    tables.variant.score_part(tables, message, part, max(tables.state[0].alpha, NEARLY_ZERO))
    take_logs(tables)
    difference = tables.scores[best] - tables.scores[rival]
    return 0.0 if np.isnan(difference) else difference


@kernel
def attribute(
    tables: Tables, message: Message, best: int, rival: int, by_part: Floats, by_token: Floats
) -> None:
    """Share out the last prediction's log-odds. `by_part` gets each part's without its tokens."""
    for index in range(message.state[0].parts):
        part = message.parts[index]
        first, middle, last = part.first, part.middle, part.last
        for at in range(first - 1, last if part.field >= 0 else first - 1):
            part.first, part.last = max(at, first), at + 1
            part.middle = min(max(middle, part.first), part.last)
            share = _margin(tables, message, part, best, rival)
            if at < first:
                by_part[index] = share
            else:
                by_token[at] = share - by_part[index]
        part.first, part.middle, part.last = first, middle, last
