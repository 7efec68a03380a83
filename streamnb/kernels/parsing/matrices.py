"""Rows of a dense or sparse matrix: as features directly, or else as messages."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels.parsing import msgpack, parts
from streamnb.kernels.parsing.cells import COUNT, NUMBER
from streamnb.kernels.parsing.characters import MAX_DIGITS, copy_text, write_integer
from streamnb.kernels.parsing.features import BY_COUNT, Features, lacks_room
from streamnb.kernels.parsing.msgpack import HEADER_BYTES, put_head
from streamnb.kernels.parsing.tokenizer import MAX_WORD_BYTES, add_token
from streamnb.kernels.runtime import status
from streamnb.kernels.runtime.compiler import Bytes, Floats, Integers, inline, kernel
from streamnb.kernels.runtime.hashing import hash_bytes, hash_short
from streamnb.kernels.runtime.machine import signed, store_word, trailing_zeros, unsigned

_EIGHT_DIGITS = 10**8

MAX_REPEATS = 4
"""To be scored, a whole count up to this becomes as many tokens, which saves taking logarithms."""


class Matrix(NamedTuple):
    """Holds some rows of a dense or sparse matrix, with the names of its columns."""

    row_ends: Integers
    columns: NDArray[np.uint32]  # Each value has its column here, unless the matrix is dense.
    values: Floats
    names: Bytes
    name_ends: Integers  # It is just a zero if each column's name is its number.
    name_hashes: Integers


@inline
def _column(matrix: Matrix, index: int, first: int) -> int:
    return signed(matrix.columns[unsigned(index)]) if len(matrix.columns) else index - first


@inline
def _digits(number: int) -> tuple[int, int]:
    """Return a number of up to eight digits as a word of ASCII, and its length, with no branch."""
    high = signed(unsigned(number) // unsigned(10_000))
    word = high | number - 10_000 * high << 32
    high = word * 10486 >> 20 & 0x7F0000007F
    word = high | word - 100 * high << 16
    high = word * 103 >> 10 & 0x000F000F000F000F
    word = high | word - 10 * high << 8
    zeros = trailing_zeros(word | 1 << 56) & 56
    return (word | 0x3030303030303030) >> zeros, 8 - (zeros >> 3)


@inline
def _spell_column(matrix: Matrix, column: int, text: Bytes, at: int) -> tuple[int, int]:
    """Write a column's name at `at`. Return its hash, and where it ends."""
    if len(matrix.name_hashes):
        start = matrix.name_ends[unsigned(column)]
        size = matrix.name_ends[unsigned(column + 1)] - start
        copy_text(text, at, matrix.names, start, size)
        return matrix.name_hashes[unsigned(column)], at + size
    if column >= _EIGHT_DIGITS:
        end = write_integer(column, text, at)
        return hash_bytes(text, at, end), end
    word, size = _digits(column)
    store_word(text, at, word)
    return hash_short(word, size), at + size


@inline
def _add_counts(features: Features, matrix: Matrix, first: int, last: int, most: int) -> int:
    state = features.state[0]
    parts.add_plain_part(features)
    count, used, most = state.tokens, state.spelling, most if state.weighting == BY_COUNT else 1
    for index in range(first, last):
        value = matrix.values[unsigned(index)]
        if value:
            key, end = _spell_column(matrix, _column(matrix, index, first), features.spelling, used)
            repeats = 1
            if most > 1 and 1 < value <= most and value == int(value):
                repeats, value = int(value), 1.0
            while True:
                token = features.tokens[unsigned(count)]
                token.hash, token.start, token.end, token.value = key, used, end, value
                count += 1
                repeats -= 1
                if not repeats:
                    break
            used = end
    state.tokens, state.spelling = count, used
    return parts.close_part(features)


@inline
def _add_fields(features: Features, matrix: Matrix, first: int, last: int, kind: int) -> None:
    state = features.state[0]
    for index in range(first, last):
        value, start = matrix.values[unsigned(index)], state.spelling
        if np.isnan(value):
            continue
        key, end = _spell_column(matrix, _column(matrix, index, first), features.spelling, start)
        parts.add_part(features, kind, key, start, end)
        state.spelling = end
        if kind == NUMBER:
            parts.set_number(features, value)
        else:
            state.spelling = write_integer(int(value), features.spelling, end)
            add_token(features, end, state.spelling, 1.0)
            parts.last_part(features).last = state.tokens


@inline
def _add_parts(features: Features, matrix: Matrix, reading: tuple[int, int], row: int) -> int:
    kind, most_repeats = reading
    first, last = matrix.row_ends[row], matrix.row_ends[row + 1]
    name = MAX_WORD_BYTES if len(matrix.name_hashes) else MAX_DIGITS
    size, spelling = last - first + 1, name + max(parts.NUMBER_BYTES, MAX_DIGITS)
    new_parts = 1 if kind == COUNT else size
    outcome = lacks_room(features, new_parts, most_repeats * size, spelling * size)
    if outcome:
        return outcome
    if kind == COUNT:
        return _add_counts(features, matrix, first, last, most_repeats)
    _add_fields(features, matrix, first, last, kind)
    return status.DONE


_extract = parts.compile_extraction(_add_parts)


@kernel
def extract_matrix(
    features: Features,
    matrix: Matrix,
    kind: int,
    most_repeats: int,
    rows: NDArray[np.int32],
    budget: int,
) -> int:
    """Extract rows as `extract_cells` would, if their values are good and all of one kind."""
    return _extract(features, matrix, (kind, most_repeats), rows, budget)


@kernel
def pack_matrix(matrix: Matrix, out: Bytes) -> int:
    """Write a MessagePack array of maps, and return its size."""
    bits = matrix.values.view(np.int64)
    at = put_head(out, 0, msgpack.ARRAY32, len(matrix.row_ends) - 1)
    for row in range(len(matrix.row_ends) - 1):
        first, last = matrix.row_ends[row], matrix.row_ends[row + 1]
        at = put_head(out, at, msgpack.MAP32, last - first)
        for index in range(first, last):
            end = _spell_column(matrix, _column(matrix, index, first), out, at + HEADER_BYTES)[1]
            put_head(out, at, msgpack.STRING32, end - at - HEADER_BYTES)
            at = put_head(out, end, msgpack.FLOAT64, bits[index], 8)
    return at
