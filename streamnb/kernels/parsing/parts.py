"""Builds a row of `Features` a part at a time, from cells or from a matrix."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels.parsing.cells import PRIOR, TEXT
from streamnb.kernels.parsing.features import BINARY, BY_COUNT, Features, lacks_room
from streamnb.kernels.parsing.tokenizer import add_word
from streamnb.kernels.runtime import status
from streamnb.kernels.runtime.compiler import Record, inline
from streamnb.kernels.runtime.hashing import hash_short, mix
from streamnb.kernels.runtime.machine import choose, signed, store_word, unsigned

NUMBER_BYTES = 16  # A number's tokens take this many bytes of spelling.

_PLAIN_NAME = int.from_bytes(b"text", "little")
_LARGEST_CODE = 2**20
_CACHED_SLOTS = 2**18  # A set of tokens that is larger than this gains nothing from being sparse.


@inline
def last_part(features: Features) -> Record:
    return features.parts[unsigned(features.state[0].parts - 1)]


@inline
def add_part(features: Features, kind: int, name_hash: int, start: int, end: int) -> None:
    state = features.state[0]
    part = features.parts[unsigned(state.parts)]
    part.kind, part.name_hash, part.name_start, part.name_end = kind, name_hash, start, end
    part.first = part.last = state.tokens
    part.number, part.is_plain, part.is_word = 0.0, False, False
    state.parts += 1


@inline
def add_plain_part(features: Features) -> None:
    """Add a part for the field "text", which takes text without a name and counts of terms."""
    state = features.state[0]
    store_word(features.spelling, state.spelling, _PLAIN_NAME)
    name_hash = hash_short(_PLAIN_NAME, 4)
    add_part(features, TEXT, name_hash, state.spelling, state.spelling + 4)
    last_part(features).is_plain = True
    state.spelling += 4


@inline
def set_number(features: Features, number: float) -> None:
    """Give the last part its number and, if they are wanted, the number's terms.

    Its leading bits name a bucket, an eighth of an octave wide, and a whole number is also a code.
    They show shapes that no mean and variance describe.
    """
    state = features.state[0]
    part, at = last_part(features), state.spelling
    part.number = number
    if state.buckets_numbers:
        add_word(features, at, int(np.float64(number + 0.0).view(np.int64)) >> 49, 2)
        if number == np.floor(number) and abs(number) < _LARGEST_CODE:
            add_word(features, at + 8, int(number), 3)
        state.spelling, part.last = at + NUMBER_BYTES, state.tokens


@inline
def _merge_repeats(features: Features, first: int, mask: int) -> None:
    """Leave one token for each term, holding the sum of its values, or 1 if binary."""
    state, tokens, seen = features.state[0], features.tokens, features.seen
    seen[: mask + 1] = 0
    kept, salt, adds = first, state.salt, state.weighting != BINARY
    for index in range(unsigned(first), unsigned(state.tokens)):
        token, spare = tokens[index], tokens[unsigned(kept)]
        key, value = token.hash, token.value
        spare.hash, spare.start, spare.end = key, token.start, token.end
        spare.value = 0.0 if adds else 1.0
        position = mix(key, salt) & mask
        while True:
            earlier = signed(seen[unsigned(position)])
            holder = choose(earlier == 0, kept, earlier - 1)
            if tokens[unsigned(holder)].hash == key:
                break
            position = position + 1 & mask
        seen[unsigned(position)] = holder + 1
        kept += earlier == 0
        if adds:
            tokens[unsigned(holder)].value += value
    state.tokens = kept


@inline
def close_part(features: Features) -> int:
    """Give the last part the tokens added since it was opened, and return a status."""
    state = features.state[0]
    part = last_part(features)
    count = state.tokens - signed(part.first)
    if state.weighting != BY_COUNT and count > 1:
        size = 16
        while size < min(8 * count, 2 * count + _CACHED_SLOTS):
            size *= 2
        if size > len(features.seen):
            return status.SEEN_FULL
        _merge_repeats(features, signed(part.first), size - 1)
    elif state.weighting == BINARY and count:
        features.tokens[part.first].value = 1.0
    part.last = state.tokens
    return status.DONE


def compile_extraction(add_parts: Callable[[Features, Any, Any, int], int]) -> Callable[..., int]:
    """Return a helper that extracts rows, given one that adds a row's parts and gives a status."""

    @inline
    def extract(
        features: Features, source: Any, detail: Any, rows: NDArray[np.int32], budget: int
    ) -> int:
        """Extract `rows` in turn, until there are `budget` parts and tokens."""
        state = features.state[0]
        for row in rows:
            entry = features.rows[unsigned(row)]
            parts, tokens, spelling = state.parts, state.tokens, state.spelling
            if parts + tokens >= budget:
                break
            if entry.round == state.round:
                continue
            outcome = lacks_room(features, 2, 0, 0)
            if not outcome:
                # The first part, which has no name, stands for the class itself.
                add_part(features, PRIOR, hash_short(0, 0), 0, 0)
                outcome = add_parts(features, source, detail, row)
            if outcome:
                state.parts, state.tokens, state.spelling = parts, tokens, spelling
                return outcome
            entry.round, entry.first, entry.last = state.round, parts, state.parts
            entry.tokens, entry.spelling = state.tokens - tokens, state.spelling - spelling
        return status.DONE

    return extract
