"""The layout of one message as a model sees it: a part for each field, with tokens or a number."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels.hashing import Bytes, Records, Slots

BY_COUNT, BINARY, TFIDF = range(3)

STATE = np.dtype(
    [
        ("weighting", "i8"),
        ("blends", "i8"),  # AdaptiveNB also takes punctuation, and terms from numbers
        ("ngrams", "i8"),
        ("combines", "i8"),
        ("is_bag", "i8"),
        ("reads_categories_as_text", "i8"),
        ("salt", "i8"),
        ("parts", "i8"),
        ("own_parts", "i8"),  # any after these are scored but not learned
        ("own_tokens", "i8"),
        ("tokens", "i8"),
        ("spelling", "i8"),
    ]
)
PART = np.dtype(
    [
        ("name_hash", "i8"),
        ("name_start", "i8"),
        ("name_end", "i8"),
        ("kind", "i8"),
        ("first", "i8"),
        ("last", "i8"),
        ("number", "f8"),
        ("index", "i8"),
        ("field", "i8"),  # in the model, or -1
        ("known", "i8"),  # tokens that the model has learned
    ]
)
TOKEN = np.dtype(
    [
        ("hash", "i8"),
        ("value", "f8"),
        ("start", "u4"),
        ("end", "u4"),
        ("term", "i4"),  # in the model, or -1
        ("pair", "i4"),
        ("row", "u4"),  # the term's, as of looking it up
        ("size", "u4"),  # 0 if the model does not know it
    ]
)
STOP_WORD = np.dtype([("hash", "i8")])


class Message(NamedTuple):
    state: Records
    parts: Records
    tokens: Records
    spelling: Bytes
    seen: NDArray[np.int32]
    stop_words: Records
    stop_slots: Slots
    patterns: NDArray[np.int64]
    """Each combination, as a bit per place in the window."""
    order: NDArray[np.int64]
    """One per place in the window."""
