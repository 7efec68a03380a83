"""The layout of a batch's features: for each row, a part for each field, with tokens or a number.

They never depend on what a model has learned, so another thread may work them out ahead.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels.parsing.characters import WINDOW
from streamnb.kernels.runtime import status
from streamnb.kernels.runtime.compiler import Bytes, Integers, RecordArray, dtype_of, inline
from streamnb.kernels.runtime.hashing import Slots

BY_COUNT, BINARY, TFIDF = range(3)

AHEAD = 32
"""Tokens by which each request to memory leads the next. Three times this many are kept spare."""

STATE = dtype_of(
    weighting="i8",
    keeps_punctuation="i8",
    buckets_numbers="i8",  # a number also gives terms
    ngrams="i8",
    combines="i8",
    has_bags="i8",  # a message with nothing in it is an empty bag of terms
    salt="i8",
    round="i8",  # rows extracted in an earlier one are gone
    parts="i8",
    tokens="i8",
    spelling="i8",
)
ROW = dtype_of(
    round="i8",
    first="u4",  # part
    last="u4",
    tokens="u4",
    spelling="u4",  # bytes
)
PART = dtype_of(
    name_hash="i8",
    number="f8",
    name_start="u4",  # in `spelling`
    name_end="u4",
    first="u4",  # token
    last="u4",
    kind="u1",
    is_plain="?",  # text that came without a name
    is_word="?",  # a category only because it is short
    align=True,
)
TOKEN = dtype_of(hash="i8", value="f8", start="u4", end="u4")
STOP_WORD = dtype_of(hash="i8")


class Features(NamedTuple):
    """Holds the parts and tokens of some rows, and the settings that say how they are made."""

    state: RecordArray
    rows: RecordArray
    parts: RecordArray
    tokens: RecordArray
    spelling: Bytes
    seen: NDArray[np.uint32]
    stop_words: RecordArray
    stop_slots: Slots
    patterns: Integers  # Each combination, as a bit per place in the window.
    order: Integers  # This is scratch for sorting the words in the window.


@inline
def lacks_room(features: Features, parts: int, tokens: int, spelling: int) -> int:
    """Return the status of an array that cannot take this much more, or else DONE."""
    state = features.state[0]
    if state.parts + parts > len(features.parts):
        return status.PARTS_FULL
    if state.tokens + tokens + 3 * AHEAD > len(features.tokens):
        return status.TOKENS_FULL
    if state.spelling + spelling + WINDOW > len(features.spelling):
        return status.SPELLING_FULL
    return status.DONE
