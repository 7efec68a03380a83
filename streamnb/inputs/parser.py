"""Reads batches of messages into cells, doing in Python the little that kernels cannot."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamnb.inputs.extractor import MAX_TERMS, MAX_TERMS_BYTES, Extractor
from streamnb.inputs.limits import field_limit
from streamnb.kernels.parsing import cells, values
from streamnb.kernels.parsing.cells import BY_VALUE, IGNORED, CellTable
from streamnb.kernels.parsing.extraction import extract_cells
from streamnb.kernels.parsing.msgpack import FLOAT, STRING
from streamnb.kernels.runtime import status
from streamnb.kernels.runtime.compiler import Integers, bind
from streamnb.kernels.runtime.hashing import PADDING, Slots, hash_of, index_of
from streamnb.kernels.runtime.workspace import Workspace, record
from streamnb.support.missing import spells_missing
from streamnb.support.packing import MAX_DEPTH, array_header, pack_strictly, unpack
from streamnb.text.folding import CHARACTERS, add_characters
from streamnb.text.segmenter import rewriter
from streamnb.text.settings import TextSettings

MAX_EXPANDED_BYTES = 64 * 2**20  # A message's text times the terms made for each word.
MAX_REWRITTEN_BYTES = 8 * 2**20  # Of text that Python folds or splits, which takes far more memory.

_FIRST_ROW = np.zeros(1, np.int32)

_ROWS, _ROW, CELLS = map((cells.STATE.names or ()).index, ("rows", "row", "cells"))
_GROWS = {status.CELLS_FULL: "cells", status.NAMES_FULL: "names"}
_PROBLEMS = {
    cells.NOT_AN_OBJECT: "not an object of fields",
    cells.TOO_DEEP: f"nested more than {MAX_DEPTH} levels deep",
    cells.LONG_NAME: f"a field's name is over {cells.MAX_NAME_BYTES} bytes",
    cells.MANY_VALUES: (
        f"more than {cells.MAX_VALUES:,} values, or {cells.MAX_NAMES_BYTES:,} bytes of their names"
    ),
    cells.BAD_NUMBER: f"{{name!r}} is {{number}}: a number must be within ±{cells.MAX_NUMBER}",
    cells.BAD_COUNT: f"{{name!r}} is {{number}}: a count must be from 0 to {cells.MAX_COUNT}",
    cells.LONG_TEXT: "{name!r} takes the message over {limit:,} bytes of text",
}
_MANY_TERMS = f"its text makes more than {MAX_TERMS:,} terms, or {MAX_TERMS_BYTES:,} bytes of them"
_SLOW_TEXT = (
    f"more than {MAX_REWRITTEN_BYTES:,} bytes of text for a tokenizer, or with combining marks"
)


class Routing(NamedTuple):
    """The kind of field that each type of value makes, unless a field is declared."""

    string_kind: int
    number_kind: int
    boolean_kind: int
    declared_number_kind: int = cells.NUMBER
    short_string_kind: int = IGNORED  # Keeps short ASCII without spaces whole, unless IGNORED.


class Values(NamedTuple):
    """A value for each row, decoded only on request."""

    data: bytes
    starts: Integers  # -1 where a row has none.

    def packed(self, rows: Any = slice(None)) -> bytes:
        """Return the values as MessagePack items, one after another, with nil for none."""
        starts = np.ascontiguousarray(self.starts[rows])
        out = np.empty(len(self.data) + len(starts), np.uint8)
        return out[: values.gather(self.data, starts, out)].tobytes()

    def decoded(self, rows: Any = slice(None)) -> list[Any]:
        """Return the values as Python objects. `rows` must not repeat."""
        decoded: list[Any] = unpack(array_header(len(self.starts[rows])) + self.packed(rows))
        return decoded

    def numbered(self, known: NDArray[Any], slots: Slots) -> tuple[NDArray[np.int32], NDArray[Any]]:
        """Return each value's number among the `known` spellings, or -1.

        Also return the rows whose values are not among them, with their hashes.
        """
        numbers = np.empty(len(self.starts), np.int32)
        new = np.empty(len(self.starts), values.KNOWN)
        return numbers, new[: values.number(self.data, self.starts, known, slots, numbers, new)]


class TooMuchToRead(Exception):
    """A batch must be read in two parts: the `items` before `row`, and those from it on."""

    def __init__(self, row: int, items: tuple[bytes, bytes]) -> None:
        self.row, self.items = row, items


class MessageParser(Workspace[CellTable]):
    """Checks batches of MessagePack messages, and hands their values to an `Extractor`.

    `picks` names the values, such as the label, that the caller wants for itself.
    """

    def __init__(
        self,
        routing: Routing,
        text: TextSettings,
        kinds: Mapping[str, int],
        features: Extractor,
        *,
        only: bool = False,
        plain_text: bool = False,
        picks: Sequence[str] = (),
    ) -> None:
        self._rewrite, python_sees = rewriter(text)
        terms_per_word = text.ngrams + len(features.arrays.patterns)
        self._safe_bytes = MAX_TERMS // 2 // terms_per_word  # Less text cannot make too many terms.
        self._picks = {name: index for index, name in enumerate(dict.fromkeys(picks))}
        if routing.short_string_kind == cells.CATEGORY and not only:
            kinds = {"text": cells.TEXT, **kinds}  # Plain strings go to this field too.
        rules = np.array(
            [
                (hash_of(name.encode()), kinds.get(name, BY_VALUE), self._picks.get(name, -1))
                for name in {*kinds, *picks}
            ],
            cells.RULE,
        )
        self.routing, self.only, self.declared = routing, only, frozenset(kinds)
        state = record(
            cells.STATE,
            **routing._asdict(),
            undeclared_kind=IGNORED if only else BY_VALUE,
            accepts_plain_text=plain_text,
            python_sees=python_sees,
            max_text_bytes=MAX_EXPANDED_BYTES // terms_per_word,
        )
        if callable(text.tokenizer):
            state["short_string_kind"] = IGNORED
        super().__init__(
            CellTable(
                state=state,
                rules=rules,
                rule_slots=index_of(rules),
                characters=CHARACTERS,
                frames=np.zeros(MAX_DEPTH + 2, cells.FRAME),
                rows=np.zeros(1, cells.ROW),
                picks=np.zeros((1, len(self._picks)), np.int64),
                cells=np.zeros(1024, cells.CELL),
                names=np.zeros(16384, np.uint8),
            )
        )
        self._read_cells = bind(cells.read_cells, self.box, b"", 0)
        self._extract = bind(extract_cells, features.box, self.box, b"", _FIRST_ROW, 0)
        self.features = features
        self.counters = state.view(np.int64).data  # Much faster to read than the numpy record.
        self._last_single = b""
        self.data = PADDING  # The batch just read, followed by any rewritten text.

    def reserve(self, rows: int) -> None:
        """Claim memory for a batch of this many short messages."""
        self.claim(rows=rows, picks=rows, cells=2 * rows, names=16 * rows)
        self.features.reserve(rows)

    def read(self, data: bytes, memory: float = math.inf) -> dict[int, str]:
        """Read a MessagePack array of messages. Return what is wrong with each bad row.

        Raises TooMuchToRead if a row after the first needs an array of over `memory` bytes to grow.
        """
        self._last_single = b""
        self.data = data = data + PADDING
        problems, row = {}, 0
        while outcome := self._read_cells(self.box, data, row):
            if outcome == status.NEEDS_REVIEW:
                problems = self._review()
                break
            row = self.counters[_ROW]
            if outcome == status.NEW_CHARACTER:
                start, end = self.arrays.rows[row].item()[:2]
                add_characters(data[start:end].decode(errors="ignore"))
            elif outcome == status.ROWS_FULL:
                self.grow("rows", "picks", at_least=self.size, factor=2, keep=0)
            elif row and getattr(self.arrays, _GROWS[outcome]).nbytes > memory:
                first, at = self.arrays.rows["start"][[0, row]].tolist()
                raise TooMuchToRead(row, (data[first:at], data[at : -len(PADDING)]))
            else:
                self.grow(_GROWS[outcome], at_least=self.size)
        self.features.take(self.counters[_ROWS], self._extract, self.box, self.data)
        if len(self.data) > self._safe_bytes:
            for row in self._rows_with_text_over(self._safe_bytes):
                if not self.features.fits(row):
                    problems[row] = self._refuse(row, _MANY_TERMS)
        return problems

    def _rows_with_text_over(self, size: int, needs_python: bool = False) -> list[int]:
        """Find the rows with more than `size` bytes of text, or of text that `needs_python`."""
        rows, table = self.arrays.rows[: self.size], self.arrays.cells[: self.counters[CELLS]]
        if not len(rows):
            return []
        rewritten = len(self.data) - rows["end"][-1]
        if (rows["end"] - rows["start"]).max() + rewritten <= size:
            return []
        is_text = (table["kind"] == cells.TEXT) & np.isin(table["form"], (STRING, cells.REWRITTEN))
        is_text &= table["needs_python"] | (not needs_python)
        ends = np.append(0, np.cumsum(np.where(is_text, table["end"] - table["start"], 0)))
        found: list[int] = np.flatnonzero(ends[rows["last"]] - ends[rows["first"]] > size).tolist()
        return found

    def _refuse(self, row: int, reason: str) -> str:
        """Empty a row, so that nothing more is done with it. Return the reason."""
        entry = self.arrays.rows[row]
        refused = self.arrays.cells[entry["first"] : entry["last"]]
        refused["kind"], refused["needs_python"], entry["last"] = IGNORED, False, entry["first"]
        self.features.arrays.rows["round"][row : row + 1] = 0
        return reason

    def read_one(self, data: bytes) -> Extractor:
        """Return the features of an array of one message. Raises ValueError if it is bad."""
        if data != self._last_single:  # It is the same when one is predicted and then learned.
            if problems := self.read(data):
                raise ValueError(problems[0])
            self.features.extract(_FIRST_ROW)
            self._last_single = data
        return self.features

    def forget_last(self) -> None:
        """Have `read_one` read its next message afresh, as the last one's features will change."""
        self._last_single = b""

    def let_go(self) -> None:
        """Drop all references to the last batch, which may be the caller's own matrix."""
        self.read(array_header(0))

    @property
    def size(self) -> int:
        return self.counters[_ROWS]

    def too_wide(self, classes: int) -> dict[int, str]:
        """Say which rows of the batch have more fields than a model with `classes` takes."""
        limit = field_limit(classes)
        if self.counters[CELLS] <= limit:
            return {}
        rows, problems = self.arrays.rows[: self.size], {}
        for row in np.flatnonzero(rows["last"] - rows["first"] > limit).tolist():
            if (fields := self._count_fields(rows["first"][row], rows["last"][row])) > limit:
                problems[row] = (
                    f"the message has {fields:,} fields, and a model with {classes:,} "
                    f"class{'es' * (classes != 1)} takes at most {limit:,}"
                )
        return problems

    def distinct_fields(self) -> int:
        """Return an upper bound on the number of distinct fields in the whole batch."""
        has_bags = int(self.features.arrays.state["has_bags"][0])  # An empty bag is a field too.
        return self._count_fields(0, self.counters[CELLS]) + has_bags

    def _count_fields(self, first: int, last: int) -> int:
        salt, seen = int(self.features.arrays.state["salt"][0]), np.zeros(1024, np.int64)
        while (count := cells.count_fields(self.box, int(first), int(last), salt, seen)) < 0:
            seen = np.zeros(8 * len(seen), np.int64)
        return count

    def _name(self, entry: Any) -> str:
        if entry["name_start"] == cells.NAMELESS:
            return "text"
        return bytes(self.arrays.names[entry["name_start"] : entry["name_end"]]).decode()

    def extend(self, messages: bytes, count: int) -> None:
        """Read the batch again, with `count` more messages after it that are known to be good."""
        rows = self.arrays.rows[: self.size]
        body = self.data[rows["start"][0] : rows["end"][-1]] if self.size else b""
        self.read(b"".join((array_header(self.size + count), body, messages)))

    def picked(self, name: str) -> Values:
        """Return the value of a picked name in each row."""
        return Values(self.data, self.arrays.picks[: self.size, self._picks[name]].copy())

    def messages(self) -> Values:
        return Values(self.data, self.arrays.rows["start"][: self.size].copy())

    def _review(self) -> dict[int, str]:
        rows = self.arrays.rows[: self.size]
        if cells.BAD_NAME in rows["problem"]:
            return self.read(pack_strictly(self.messages().decoded()))
        table = self.arrays.cells[: self.counters[CELLS]]
        problems = {
            row: self._describe(rows["problem"][row], self.arrays.cells[rows["first"][row] :])
            for row in np.flatnonzero(rows["problem"]).tolist()
        }
        if len(self.data) > MAX_REWRITTEN_BYTES:
            for row in self._rows_with_text_over(MAX_REWRITTEN_BYTES, needs_python=True):
                problems[row] = self._refuse(row, _SLOW_TEXT)
        waiting = np.flatnonzero(table["needs_python"])
        is_text = (table["kind"][waiting] == cells.TEXT) & (table["form"][waiting] == STRING)
        if is_text.any():
            self._rewrite_text(waiting[is_text])
        spelled = {}
        for index in waiting[~is_text].tolist():
            cell = table[index]
            if cell["form"] == FLOAT:
                spelled[index] = repr(float(cell["number"]))
            elif problem := self._parse_number(index):
                problems.setdefault(int(np.searchsorted(rows["last"], index, "right")), problem)
        if spelled:
            self._append(np.array(list(spelled)), list(spelled.values()))
        return problems

    def _describe(self, problem: int, at_fault: NDArray[Any]) -> str:
        if problem < cells.BAD_NUMBER:
            return _PROBLEMS[problem]
        return _PROBLEMS[problem].format(
            name=self._name(at_fault[0])[:80],
            number=at_fault[0]["number"],
            limit=int(self.arrays.state["max_text_bytes"][0]),
        )

    def _parse_number(self, index: int) -> str | None:
        """Read a string in a field declared numeric. Return what is wrong with it."""
        cell = self.arrays.cells[index]
        text = self.data[cell["start"] : cell["end"]].decode().strip()
        if spells_missing(text):
            cell["kind"] = IGNORED
            return None
        try:
            number = cell["number"] = float(text)
        except ValueError:
            return f"{self._name(cell)!r} is declared numeric, but is {text[:40]!r}"
        if cell["kind"] == cells.COUNT and not 0 <= number <= cells.MAX_COUNT:
            return self._describe(cells.BAD_COUNT, self.arrays.cells[index:])
        if not abs(number) <= cells.MAX_NUMBER:
            return self._describe(cells.BAD_NUMBER, self.arrays.cells[index:])
        return None

    def _rewrite_text(self, indices: Integers) -> None:
        table, data = self.arrays.cells, self.data
        spans = zip(table["start"][indices].tolist(), table["end"][indices].tolist(), strict=True)
        originals = [data[start:end].decode() for start, end in spans]
        texts = self._rewrite(originals)
        add_characters("".join(originals + texts))
        self._append(indices, texts)

    def _append(self, indices: Integers, texts: list[str]) -> None:
        """Point cells at new text, put after the batch."""
        encoded = [text.encode(errors="replace") for text in texts]
        bounds = np.cumsum([len(self.data), *map(len, encoded)])
        table = self.arrays.cells
        table["start"][indices], table["end"][indices] = bounds[:-1], bounds[1:]
        table["form"][indices] = cells.REWRITTEN
        self.data = b"".join([self.data, *encoded, PADDING])
