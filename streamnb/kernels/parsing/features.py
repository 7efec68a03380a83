"""The layout of a batch's features: for each row, a part for each field, with tokens or a number.

They never depend on what a model has learned, so another thread may work them out ahead.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels.runtime.hashing import Bytes, RecordArray, Slots

BY_COUNT, BINARY, TFIDF = range(3)

AHEAD = 32
"""Tokens by which each request to memory leads the next. Three times this many are kept spare."""

STATE = np.dtype(
    [
        ("weighting", "i8"),
        ("keeps_punctuation", "i8"),
        ("buckets_numbers", "i8"),  # a number also gives terms
        ("ngrams", "i8"),
        ("combines", "i8"),
        ("has_bags", "i8"),  # a message with nothing in it is an empty bag of terms
        ("salt", "i8"),
        ("round", "i8"),  # rows extracted in an earlier one are gone
        ("parts", "i8"),
        ("tokens", "i8"),
        ("spelling", "i8"),
    ]
)
ROW = np.dtype(
    [
        ("round", "i8"),
        ("first", "u4"),  # part
        ("last", "u4"),
        ("tokens", "u4"),
        ("spelling", "u4"),  # bytes
    ]
)
PART = np.dtype(
    [
        ("name_hash", "i8"),
        ("number", "f8"),
        ("name_start", "u4"),  # in `spelling`
        ("name_end", "u4"),
        ("first", "u4"),  # token
        ("last", "u4"),
        ("kind", "u1"),
        ("is_plain", "?"),  # text that came without a name
        ("is_word", "?"),  # a category only because it is short
    ],
    align=True,
)
TOKEN = np.dtype([("hash", "i8"), ("value", "f8"), ("start", "u4"), ("end", "u4")])
STOP_WORD = np.dtype([("hash", "i8")])


class Features(NamedTuple):
    state: RecordArray
    rows: RecordArray
    parts: RecordArray
    tokens: RecordArray
    spelling: Bytes
    seen: NDArray[np.uint32]
    stop_words: RecordArray
    stop_slots: Slots
    patterns: NDArray[np.int64]
    """Each combination, as a bit per place in the window."""
    order: NDArray[np.int64]
    """One per place in the window."""
