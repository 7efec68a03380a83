"""What code outside the kernels may do with memos. `kernels/scoring/memo.py` gives their layout."""

import numpy as np
from numpy.typing import NDArray

from streamnb.engine.statistics import Statistics
from streamnb.kernels.scoring.memo import HEAD_ROWS
from streamnb.kernels.scoring.steps import MEMO_HEADS

_FLOAT_BYTES = 8


def most_memo_bytes(
    statistics: Statistics, values: NDArray[np.int64], keeps_memos: int
) -> NDArray[np.int64]:
    """Return an upper bound on the memos of messages that hold these numbers of `values`."""
    each = statistics.variant.memo_rows_per_value * (keeps_memos != MEMO_HEADS)
    rows = np.maximum(each * (1 + values), HEAD_ROWS)
    return np.asarray(rows * (_FLOAT_BYTES * (len(statistics.labels) + 2)))


def memo_classes(memo: bytes) -> int:
    """Return the number of classes that the model had when it made a memo."""
    return int(np.frombuffer(memo)[:1].sum())


def renumber_memo(memo: bytes, numbers: list[int]) -> bytes:
    """Return a memo in which each of its classes has the next of `numbers`, which may repeat."""
    if not numbers:
        return memo
    old = np.frombuffer(memo)[1:].reshape(-1, len(numbers) + 1)
    new = np.zeros((len(old), max(numbers) + 2))
    new[:, 0], new[:, np.add(numbers, 1)] = old[:, 0], old[:, 1:]
    # Classes since merged add their probabilities; -1 marks one that the model lacked.
    lacked = np.bincount(numbers, old[0, 1:] >= 0) == 0
    new[0, 1:] = np.bincount(numbers, old[0, 1:].clip(0)) - lacked
    return np.append(new.shape[1] - 1, new).tobytes()
