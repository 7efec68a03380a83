"""Where rows are in a log. Only rejected rows are asked about, so this is worked out late."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamnb.support.packing import unpack


@dataclass
class LinesOrigin:
    """The origin of JSON Lines: each line of `block` that is not blank is a row."""

    file: str
    first_line: int
    block: bytes

    @cached_property
    def rows(self) -> list[tuple[int, bytes]]:
        numbered = enumerate(self.block.splitlines(), self.first_line)
        return [(number, line) for number, line in numbered if line.strip()]

    def position(self, row: int) -> dict[str, Any]:
        return {"file": self.file, "line": self.rows[row][0]}

    def raw(self, row: int) -> bytes:
        return self.rows[row][1]


@dataclass
class TableOrigin:
    """The origin of a table's rows, which may each run over several lines."""

    file: str
    block: bytes
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    lines: NDArray[np.int64]

    def position(self, row: int) -> dict[str, Any]:
        return {"file": self.file, "line": int(self.lines[row])}

    def raw(self, row: int) -> bytes:
        return self.block[self.starts[row] : self.ends[row]]


@dataclass
class ItemsOrigin:
    """The origin of rows in a format without lines. They count from 1, and are shown as JSON."""

    file: str
    first_row: int
    messages: bytes

    @cached_property
    def _items(self) -> list[msgspec.Raw]:
        return split_messages(self.messages)

    def position(self, row: int) -> dict[str, Any]:
        return {"file": self.file, "row": self.first_row + row}

    def raw(self, row: int) -> bytes:
        try:
            return msgspec.json.encode(unpack(self._items[row]))
        except RecursionError:
            return bytes(self._items[row])


split_messages = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode
