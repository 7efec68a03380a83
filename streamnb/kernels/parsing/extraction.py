"""Rows of cells become `Features`."""

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels.parsing import cells, parts, tokenizer
from streamnb.kernels.parsing.cells import CATEGORY, COUNT, IGNORED, NUMBER, TEXT, CellTable
from streamnb.kernels.parsing.characters import MAX_DIGITS, copy_text, write_integer
from streamnb.kernels.parsing.features import Features, lacks_room
from streamnb.kernels.parsing.msgpack import BOOLEAN, INTEGER
from streamnb.kernels.runtime import status
from streamnb.kernels.runtime.compiler import Bytes, Record, inline, kernel
from streamnb.kernels.runtime.machine import copy_bytes, unsigned

_BOOLEANS = np.frombuffer(b"falsetrue", np.uint8)


@inline
def _spell_whole(table: CellTable, cell: Record, data: Bytes, spelling: Bytes, start: int) -> int:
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
    return tokenizer.shorten(spelling, start, start + size)


@inline
def _add_tokens(features: Features, table: CellTable, cell: Record, data: Bytes) -> int:
    state = features.state[0]
    is_scalar = cell.form in (INTEGER, BOOLEAN)
    size = MAX_DIGITS if is_scalar else cell.end - cell.start
    size = cell.name_end - cell.name_start if cell.kind == COUNT else size
    is_prose = cell.kind == TEXT and not is_scalar and cell.form != cells.SHORT
    outcome = lacks_room(features, 0, 1, 2 * size)
    if outcome:
        return outcome

    first = state.tokens
    if is_prose:
        is_rewritten = cell.form == cells.REWRITTEN
        outcome = tokenizer.split_words(
            features, table.characters, data, cell.start, cell.end, is_rewritten
        )
        if len(features.stop_words) and not outcome:
            tokenizer.drop_stop_words(features, first)
        last = state.tokens
        outcome = outcome or lacks_room(features, 0, (last - first) * (state.ngrams - 1), 0)
        if outcome:
            return outcome
        tokenizer.add_ngrams(features, first, last)
        return tokenizer.add_combinations(features, first, last) if state.combines else status.DONE
    if cell.form == cells.SHORT:
        state.spelling = tokenizer.put_ascii(
            features, first, state.spelling, data, cell.start, size
        )
        state.tokens += 1
        if cell.kind == TEXT and len(features.stop_words):
            tokenizer.drop_stop_words(features, first)
    elif cell.kind != COUNT or cell.number > 0:
        end = _spell_whole(table, cell, data, features.spelling, state.spelling)
        value = cell.number if cell.kind == COUNT else 1.0
        tokenizer.add_token(features, state.spelling, end, value)
        state.spelling = end + 1
    return status.DONE


@inline
def _open_part(features: Features, table: CellTable, cell: Record) -> None:
    if cell.kind == COUNT or cell.name_start == cells.NAMELESS:
        parts.add_plain_part(features)
        return
    state, size = features.state[0], cell.name_end - cell.name_start
    copy_text(features.spelling, state.spelling, table.names, cell.name_start, size)
    parts.add_part(features, cell.kind, cell.name_hash, state.spelling, state.spelling + size)
    state.spelling += size


@inline
def _add_parts(features: Features, table: CellTable, data: Bytes, number: int) -> int:
    row, is_open = table.rows[unsigned(number)], False
    if row.first == row.last and features.state[0].has_bags:
        parts.add_plain_part(features)  # An empty bag lacks every term.
    for index in range(row.first, row.last):
        cell, part = table.cells[unsigned(index)], parts.last_part(features)
        if cell.kind == IGNORED:
            continue
        outcome = lacks_room(features, 1, 2, cell.name_end - cell.name_start + parts.NUMBER_BYTES)
        if cell.kind == COUNT:
            goes_on = part.is_plain
        else:
            goes_on = is_open and cell.kind == part.kind and cell.name_hash == part.name_hash
        if is_open and not (outcome or goes_on):
            outcome = parts.close_part(features)
        if outcome:
            return outcome
        if not goes_on:
            _open_part(features, table, cell)
        is_open = cell.kind != NUMBER
        if not is_open:
            parts.set_number(features, cell.number)
            continue
        if cell.form == cells.SHORT and cell.kind == CATEGORY:
            parts.last_part(features).is_word = True
        outcome = _add_tokens(features, table, cell, data)
        if outcome:
            return outcome
    return parts.close_part(features) if is_open else status.DONE


_extract = parts.compile_extraction(_add_parts)


@kernel
def extract_cells(
    features: Features, table: CellTable, data: bytes, rows: NDArray[np.int32], budget: int
) -> int:
    return _extract(features, table, data, rows, budget)
