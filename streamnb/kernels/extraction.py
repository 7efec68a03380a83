"""A row of cells becomes a `Message`. This never depends on what a model has learned."""

import numpy as np

from streamnb.kernels import status
from streamnb.kernels.cells import (
    COUNT,
    IGNORED,
    MAX_SHORT_BYTES,
    NAMELESS,
    NUMBER,
    PRIOR,
    REWRITTEN,
    SHORT,
    TEXT,
    Cells,
)
from streamnb.kernels.characters import MAX_DIGITS, WINDOW, copy_text, write_integer
from streamnb.kernels.compiler import inline
from streamnb.kernels.hashing import Bytes, Record, mix
from streamnb.kernels.machine import copy_bytes, signed
from streamnb.kernels.message import BINARY, BY_COUNT, Message
from streamnb.kernels.msgpack import BOOLEAN, INTEGER
from streamnb.kernels.tokenizer import (
    add_combinations,
    add_ngrams,
    add_token,
    add_word,
    drop_stop_words,
    put_ascii,
    shorten,
    split_words,
)

_BOOLEANS = np.frombuffer(b"falsetrue", np.uint8)
_LARGEST_CODE = 2**20


@inline
def _add_part(message: Message, kind: int, name_hash: int, name_start: int, name_end: int) -> None:
    state = message.state[0]
    part = message.parts[state.parts]
    part.kind, part.name_hash, part.name_start, part.name_end = (
        kind,
        name_hash,
        name_start,
        name_end,
    )
    part.first = part.last = state.tokens
    part.number = 0.0
    state.parts += 1


@inline
def _spell_whole(table: Cells, cell: Record, data: Bytes, spelling: Bytes, start: int) -> int:
    if cell.kind == COUNT:
        size = cell.name_end - cell.name_start
        copy_text(spelling, start, table.names, cell.name_start, size)
    elif cell.form == INTEGER:
        size = write_integer(cell.start, spelling, start) - start
    elif cell.form == BOOLEAN:
        size = 5 - cell.start
        copy_bytes(spelling, start, _BOOLEANS, 5 * cell.start, size)
    else:
        size = cell.end - cell.start
        copy_text(spelling, start, data, cell.start, size)
    return shorten(spelling, start, start + size)


@inline
def _add_tokens(message: Message, table: Cells, cell: Record, data: Bytes) -> int:
    state = message.state[0]
    is_scalar = cell.form in (INTEGER, BOOLEAN)
    size = MAX_DIGITS if is_scalar else cell.end - cell.start
    size = cell.name_end - cell.name_start if cell.kind == COUNT else size
    is_prose = cell.kind == TEXT and not is_scalar and cell.form != SHORT
    if state.spelling + 2 * size + WINDOW > len(message.spelling):
        return status.SPELLING_FULL
    if state.tokens + (size * state.ngrams if is_prose else 1) > len(message.tokens):
        return status.TOKENS_FULL

    first = state.tokens
    if is_prose:
        split_words(message, table.characters, data, cell.start, cell.end, cell.form == REWRITTEN)
        if len(message.stop_words):
            drop_stop_words(message, first)
        last = state.tokens
        add_ngrams(message, first, last)
        return add_combinations(message, first, last) if state.combines else status.DONE
    if cell.form == SHORT:
        state.spelling = put_ascii(message, first, state.spelling, data, cell.start, size)
        state.tokens += 1
        if cell.kind == TEXT and len(message.stop_words):
            drop_stop_words(message, first)
    elif cell.kind != COUNT or cell.number > 0:
        end = _spell_whole(table, cell, data, message.spelling, state.spelling)
        add_token(message, state.spelling, end, cell.number if cell.kind == COUNT else 1.0)
        state.spelling = end + 1
    return status.DONE


@inline
def _add_number_tokens(message: Message, number: float) -> int:
    """A number's leading bits name a bucket, an eighth of an octave; a whole one is also a code.

    They let AdaptiveNB learn shapes that no mean and variance describe.
    """
    state = message.state[0]
    at = state.spelling
    if at + WINDOW > len(message.spelling):
        return status.SPELLING_FULL
    if state.tokens + 2 > len(message.tokens):
        return status.TOKENS_FULL
    add_word(message, at, int(np.float64(number + 0.0).view(np.int64)) >> 49, 2)
    if number == np.floor(number) and abs(number) < _LARGEST_CODE:
        add_word(message, at + 8, int(number), 3)
    state.spelling = at + 16
    return status.DONE


@inline
def _merge_repeats(message: Message, part: Record) -> None:
    """Leave one token for each term, holding the sum of its values, or 1 if binary."""
    state, tokens, seen = message.state[0], message.tokens, message.seen
    mask = 1
    while mask < 8 * (part.last - part.first):
        mask = 2 * mask + 1
    seen[: mask + 1] = -1
    kept, salt, adds = part.first, state.salt, state.weighting != BINARY
    for index in range(np.uint64(part.first), np.uint64(part.last)):
        token = tokens[index]
        position = np.uint64(mix(token.hash, salt) & mask)
        while seen[position] >= 0 and tokens[seen[position]].hash != token.hash:
            position = np.uint64(signed(position) + 1 & mask)
        if seen[position] < 0:
            seen[position] = kept
            first = tokens[np.uint64(kept)]
            first.hash, first.start, first.end = token.hash, token.start, token.end
            first.value = token.value if adds else 1.0
            kept += 1
        elif adds:
            tokens[seen[position]].value += token.value
    part.last = kept


@inline
def extract(message: Message, table: Cells, data: Bytes, row: int) -> int:
    state = message.state[0]
    first, last = table.rows[row].first, table.rows[row].last
    if 2 * (last - first + 1) > len(message.parts):
        return status.PARTS_FULL
    state.parts = state.tokens = state.spelling = 0
    _add_part(message, PRIOR, 0, NAMELESS, NAMELESS)
    if first == last and state.is_bag and table.state[0].number_kind == COUNT:
        _add_part(message, TEXT, 0, NAMELESS, NAMELESS)  # An empty bag lacks every term.

    for index in range(first, last):
        cell, part = table.cells[index], message.parts[state.parts - 1]
        if cell.kind == IGNORED:
            continue
        if cell.kind == COUNT:
            if part.kind != TEXT or part.name_start != NAMELESS:
                _add_part(message, TEXT, 0, NAMELESS, NAMELESS)
        elif cell.kind == NUMBER or cell.kind != part.kind or cell.name_hash != part.name_hash:
            _add_part(message, cell.kind, cell.name_hash, cell.name_start, cell.name_end)
        part = message.parts[state.parts - 1]
        if cell.kind == NUMBER:
            part.number = cell.number
            outcome = _add_number_tokens(message, cell.number) if state.blends else status.DONE
        else:
            outcome = _add_tokens(message, table, cell, data)
        if outcome:
            return outcome
        part.last = state.tokens

    state.own_parts, state.own_tokens = state.parts, state.tokens
    for index in range(first, last if state.reads_categories_as_text else first):
        cell = table.cells[index]
        if cell.form == SHORT:
            # A one-word message in a text field is a category, but its word may be known as text.
            if state.tokens == len(message.tokens):
                return status.TOKENS_FULL
            if state.spelling + MAX_SHORT_BYTES + WINDOW > len(message.spelling):
                return status.SPELLING_FULL
            _add_part(message, TEXT, cell.name_hash, cell.name_start, cell.name_end)
            size = cell.end - cell.start
            state.spelling = put_ascii(
                message, state.tokens, state.spelling, data, cell.start, size
            )
            state.tokens = message.parts[state.parts - 1].last = state.tokens + 1

    if state.weighting != BY_COUNT:
        if 16 * state.tokens + 2 > len(message.seen):
            return status.SEEN_FULL
        for index in range(state.parts):
            part = message.parts[index]
            if part.last - part.first > 1 and part.kind != NUMBER:
                _merge_repeats(message, part)
            elif part.last > part.first and state.weighting == BINARY:
                message.tokens[part.first].value = 1.0
    return status.DONE
