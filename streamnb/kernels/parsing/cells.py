"""Messages become cells: one for each value, with its dotted name and how it will be used.

Everything that can be wrong with a message is found here, before a model is touched.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels.parsing import characters, msgpack
from streamnb.kernels.parsing.characters import MAX_DIGITS, WINDOW, Characters, copy_text
from streamnb.kernels.runtime import status
from streamnb.kernels.runtime.compiler import Bytes, Record, RecordArray, dtype_of, inline, kernel
from streamnb.kernels.runtime.hashing import Slots, find, hash_bytes, mix
from streamnb.kernels.runtime.machine import bytes_between, copy_bytes, trailing_zeros
from streamnb.support.packing import MAX_DEPTH

# The kinds of field, as saved in model files; then the other things a name can be.
KINDS = ("prior", "text", "category", "number")
PRIOR, TEXT, CATEGORY, NUMBER = range(4)
COUNT, IGNORED, BY_VALUE = range(4, 7)

# Forms of a cell beyond MessagePack's: text that Python rewrote, and a short string kept whole.
REWRITTEN, SHORT = 8, 9

# Which text Python's tokenizer must see.
NO_TEXT, NON_ASCII_TEXT, ALL_TEXT = range(3)

NOT_AN_OBJECT, TOO_DEEP, BAD_NAME, LONG_NAME, MANY_VALUES = range(1, 6)
BAD_NUMBER, BAD_COUNT, LONG_TEXT = range(6, 9)

MAX_NAME_BYTES = 256
MAX_VALUES = 2**20
MAX_NAMES_BYTES = 2**26
"""The most values in a message, and the most bytes in all of its dotted names."""
MAX_SHORT_BYTES = 40
MAX_NUMBER = 1e100
MAX_COUNT = 1e18
MAX_WHOLE = 2**53  # Beyond this, a float is not taken for a whole number.

STATE = dtype_of(
    string_kind="i8",
    number_kind="i8",
    boolean_kind="i8",
    declared_number_kind="i8",
    undeclared_kind="i8",
    short_string_kind="i8",
    accepts_plain_text="i8",
    python_sees="i8",
    max_text_bytes="i8",
    rows="i8",
    row="i8",
    needs_review="i8",
    cells="i8",
    names="i8",
    text_bytes="i8",
)
RULE = dtype_of(hash="i8", kind="i8", pick="i8")
FRAME = dtype_of(
    remaining="i8", is_map="i8", kind="i8", name_hash="i8", name_start="i8", name_end="i8"
)
ROW = dtype_of(start="i8", end="i8", first="i8", last="i8", problem="i8")
CELL = dtype_of(
    name_hash="i8",
    name_start="i8",
    name_end="i8",
    start="i8",  # or the value of an integer
    end="i8",
    number="f8",
    kind="u1",
    form="u1",
    needs_python="?",
    align=True,
)
NAMELESS = -1  # The `name_start` of plain text.


class CellTable(NamedTuple):
    """Holds a batch's rows and cells, and the rules that say how each name is used."""

    state: RecordArray
    rules: RecordArray
    rule_slots: Slots
    characters: Characters
    frames: RecordArray
    rows: RecordArray
    picks: NDArray[np.int64]  # (rows, picked names): where each value starts, or -1.
    cells: RecordArray
    names: Bytes


@inline
def _is_short(data: Bytes, start: int, end: int) -> bool:
    visible = trailing_zeros(~bytes_between(data, start, 0x21, 0x7E))
    return bool(0 < end - start <= min(visible, MAX_SHORT_BYTES))


@inline
def _fill(table: CellTable, cell: Record, data: Bytes, declared: int) -> int:
    """Decide how a cell is used. Return its problem or a status, if any."""
    state = table.state[0]
    form, kind = cell.form, declared
    if declared == BY_VALUE:
        kind = state.boolean_kind if form == msgpack.BOOLEAN else state.number_kind
        kind = state.string_kind if form == msgpack.STRING else kind
    elif declared == NUMBER:
        kind = state.declared_number_kind
    cell.kind = kind
    cell.needs_python = False

    if kind == IGNORED:
        return 0
    if kind != COUNT and cell.name_end - cell.name_start > MAX_NAME_BYTES:
        return LONG_NAME
    if kind in (NUMBER, COUNT) and form == msgpack.STRING:
        cell.needs_python = True
    elif kind == COUNT:
        return 0 if 0 <= cell.number <= MAX_COUNT else BAD_COUNT
    elif form == msgpack.FLOAT:
        if np.isnan(cell.number):
            cell.kind = IGNORED
        elif abs(cell.number) > MAX_NUMBER:
            return BAD_NUMBER
        elif kind != NUMBER:
            cell.needs_python = cell.number != np.floor(cell.number) or abs(cell.number) > MAX_WHOLE
            if not cell.needs_python:
                cell.form, cell.start = msgpack.INTEGER, int(cell.number)
    elif kind == TEXT and form == msgpack.STRING:
        state.text_bytes += cell.end - cell.start
        if state.text_bytes > state.max_text_bytes:
            return LONG_TEXT
        if (
            declared == BY_VALUE
            and state.short_string_kind != IGNORED
            and (state.short_string_kind == TEXT or cell.name_start != NAMELESS)
            and _is_short(data, cell.start, cell.end)
        ):
            cell.form, cell.kind = SHORT, state.short_string_kind
        else:
            verdict = characters.survey(table.characters, data, cell.start, cell.end)
            if verdict == characters.UNDESCRIBED:
                return status.NEW_CHARACTER
            is_seen = state.python_sees > (verdict == characters.ASCII)
            cell.needs_python = verdict == characters.NEEDS_PYTHON or is_seen
    return 0


@inline
def _read_name(table: CellTable, parent: Record, frame: Record, data: Bytes, at: int) -> int:
    """Spell the dotted name for the key at `at`. Return where its value is, or minus a status."""
    state, names = table.state[0], table.names
    form, size, _, at = msgpack.header(data, at)
    prefix = parent.name_end - parent.name_start
    used = frame.name_start = frame.name_end = state.names
    if form != msgpack.STRING and form != msgpack.INTEGER:
        return -BAD_NAME
    if prefix > MAX_NAME_BYTES:
        return -LONG_NAME
    if used + prefix + MAX_DIGITS + WINDOW + (size if form == msgpack.STRING else 0) > len(names):
        return -status.NAMES_FULL
    if parent.name_start != NAMELESS:
        copy_bytes(names, used, names, parent.name_start, prefix)
        names[used + prefix] = ord(".")
        used += prefix + 1
    if form == msgpack.STRING:
        copy_text(names, used, data, at, size)
        used += size
        at += size
    else:
        used = characters.write_integer(size, names, used)
    state.names = frame.name_end = used
    if form == msgpack.STRING and parent.name_start == NAMELESS:
        frame.name_hash = hash_bytes(data, at - size, at)  # Bytes just written are slow to read.
    else:
        frame.name_hash = hash_bytes(names, frame.name_start, used)
    return at


@inline
def _read_row(table: CellTable, data: Bytes, row: int, at: int) -> int:
    """Read one message. Return where it ends, or minus a problem or status."""
    state, frames = table.state[0], table.frames
    form = msgpack.header(data, at)[0]
    if form != msgpack.MAP and not (form == msgpack.STRING and state.accepts_plain_text):
        return -NOT_AN_OBJECT
    root = frames[0]
    root.remaining, root.is_map, root.name_hash = 1, False, 0
    root.kind = state.undeclared_kind if form == msgpack.MAP else BY_VALUE
    root.name_start = root.name_end = NAMELESS
    state.text_bytes = 0
    depth, last_cell, last_name = 0, state.cells + MAX_VALUES, state.names + MAX_NAMES_BYTES
    while depth >= 0:
        parent, frame = frames[depth], frames[depth + 1]
        if parent.remaining == 0:
            depth -= 1
            continue
        parent.remaining -= 1
        if (state.cells > last_cell) | (state.names > last_name):
            return -MANY_VALUES
        if state.cells == len(table.cells):
            return -status.CELLS_FULL
        cell = table.cells[state.cells]
        frame.kind, frame.name_hash = parent.kind, parent.name_hash
        frame.name_start, frame.name_end = parent.name_start, parent.name_end
        if parent.is_map:
            at = _read_name(table, parent, frame, data, at)
            if at < 0:
                return at
            rule = find(table.rule_slots, table.rules, frame.name_hash)
            if rule >= 0:
                if table.rules[rule].kind != BY_VALUE:
                    frame.kind = table.rules[rule].kind
                if table.rules[rule].pick >= 0:
                    table.picks[row, table.rules[rule].pick] = at

        form, size, cell.number, at = msgpack.header(data, at)
        if form == msgpack.OPAQUE:
            at += size
        elif form >= msgpack.ARRAY:
            if depth == MAX_DEPTH:
                return -TOO_DEEP
            frame.remaining, frame.is_map = size, form == msgpack.MAP
            depth += 1
        elif form != msgpack.NIL:
            cell.form, cell.start, cell.name_hash = form, size, frame.name_hash
            cell.name_start, cell.name_end = frame.name_start, frame.name_end
            if form == msgpack.STRING:
                cell.start, cell.end = at, at + size
                at += size
            problem = _fill(table, cell, data, frame.kind)
            if problem:
                return -problem
            state.cells += cell.kind != IGNORED
            state.needs_review |= cell.needs_python
    return at if state.cells <= last_cell else -MANY_VALUES


@kernel
def read_cells(table: CellTable, data: bytes, first: int) -> int:
    """Read an array of messages from row `first`. A bad row's first cell is the one at fault.

    Short of DONE or NEEDS_REVIEW, go on from the state's `row`.
    """
    state = table.state[0]
    _, state.rows, _, at = msgpack.header(data, 0)
    if first:
        at, state.cells = table.rows[first].start, table.rows[first].first
    else:
        state.row = state.cells = state.names = state.needs_review = 0
    if state.rows > len(table.rows):
        return status.ROWS_FULL
    for index in range(first, state.rows):
        row, state.row = table.rows[index], index
        row.start, row.first, row.problem = at, state.cells, 0
        for pick in range(table.picks.shape[1]):
            table.picks[index, pick] = -1
        names = state.names
        at = _read_row(table, data, index, at)
        if at < 0:
            row.end = msgpack.skip(data, row.start)
            if -at >= status.NEW_CHARACTER:
                state.names = names
                return -at
            if -at == MANY_VALUES:
                state.cells, state.names = row.first, names
            row.problem, row.first, at = -at, state.cells, row.end
            state.cells += row.problem >= BAD_NUMBER
            state.needs_review = True
        row.end, row.last = at, row.first if row.problem else state.cells
    return status.NEEDS_REVIEW if state.needs_review else status.DONE


@kernel
def count_fields(
    table: CellTable, first: int, last: int, salt: int, seen: NDArray[np.int64]
) -> int:
    """Count the distinct fields of some cells, or return -1 if they would fill half of `seen`.

    `seen` is all zeros, and its length is a power of two. All counts of terms are one field.
    """
    count, mask = 0, len(seen) - 1
    for cell in table.cells[first:last]:
        if cell.kind == IGNORED:
            continue
        key = mix(0 if cell.kind == COUNT else cell.name_hash, salt + cell.kind) | 1
        at = key >> 1 & mask
        while seen[at] and seen[at] != key:
            at = at + 1 & mask
        count += seen[at] == 0
        seen[at] = key
        if 2 * count > mask:
            return -1
    return count
