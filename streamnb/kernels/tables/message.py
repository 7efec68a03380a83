"""The layout of one row's features, once they are matched to a model's fields and terms."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels.runtime.compiler import Floats, Record, RecordArray, dtype_of, inline
from streamnb.kernels.runtime.machine import unsigned

STATE = dtype_of(
    weighting="i8",
    parts="i8",
    own_parts="i8",  # any after these are scored but not learned
    own_tokens="i8",
    tokens="i8",
    first_source="i8",
)
PART = dtype_of(
    source="i8",  # among the features
    kind="i8",
    first="i8",
    middle="i8",  # the tokens before this are those whose terms have dense rows
    last="i8",
    number="f8",
    given_number="f8",  # before the variant adjusted it
    index="i8",
    field="i8",  # in the model, or -1
    known="i8",  # tokens that the model has learned
)
TOKEN = dtype_of(
    value="f8",
    row="u4",  # the term's, as of looking it up
    size="u4",  # 0 if the model does not know it
    term="i4",  # in the model, or -1
    source="u4",
    pair="i8",
)


class Message(NamedTuple):
    """Holds the parts and tokens of the row that a step is working on."""

    state: RecordArray
    parts: RecordArray
    tokens: RecordArray
    shares: Floats
    """Multiply a token's stored counts by its share to age them. With no half-life it is 1."""
    queue: NDArray[np.int32]  # This is scratch, as long as `tokens`.
    hints: NDArray[np.int32]  # The likely terms of the tokens ahead.


@inline
def between(first: int, last: int) -> range:
    return range(unsigned(first), unsigned(last))


@inline
def tokens_of(part: Record) -> range:
    return between(part.first, part.last)
