"""JSON Lines, decoded a block at a time."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from streamnb.consumers.files.log_file import unreadable, whole_lines
from streamnb.consumers.formats.decode import MAX_MESSAGE_BYTES, decode_values
from streamnb.consumers.stream.batch import Batch
from streamnb.kernels.parsing.characters import WINDOW
from streamnb.kernels.runtime.compiler import kernel
from streamnb.kernels.runtime.machine import bytes_between, trailing_zeros
from streamnb.support.packing import array_header, pack_items

_PIECE_BYTES = (
    2**14
)  # Decoded at a time, so that Python's objects reuse memory that is in the cache.
_decode_lines = msgspec.json.Decoder().decode_lines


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


def read_json_lines(name: str, chunks: Iterator[bytes]) -> Iterator[Batch]:
    line = 1
    for block in whole_lines(chunks):
        origin = LinesOrigin(name, line, block)
        if batch := _decode_whole(origin):
            line += batch.size
        else:
            batch = _decode_each(origin)
            line += len(block.splitlines())
        if batch.size:
            yield batch


def _decode_whole(origin: LinesOrigin) -> Batch | None:
    """Decode a block in a few calls, or return None unless each line is exactly one object."""
    block, lines = origin.block, count_objects(origin.block)
    if lines < 0 or len(block) > MAX_MESSAGE_BYTES:
        return None
    pieces, count, end = [], 0, 0
    with suppress(ValueError, RecursionError):
        while end < len(block):
            start, end = end, block.find(b"\n", end + _PIECE_BYTES) + 1 or len(block)
            messages = _decode_lines(memoryview(block)[start:end])
            pieces.append(pack_items(messages))
            count += len(messages)
        if count == lines:
            return Batch(b"".join([array_header(count), *pieces]), count, origin)
    return None


@kernel
def count_objects(block: bytes) -> int:
    """Count the lines of a block, or return -1 unless each begins and ends as an object does.

    msgspec ignores where lines end. No object can span such a break, so equal counts suffice.
    """
    lines = 0
    for at in range(0, len(block), WINDOW):
        breaks = 0
        if at + WINDOW <= len(block):
            breaks = bytes_between(block, at, ord("\n"), ord("\n"))
        else:
            for offset in range(len(block) - at):
                breaks |= (block[at + offset] == ord("\n")) << offset
        while breaks:
            end = at + trailing_zeros(breaks)
            if end < 2 or block[end - 1 - (block[end - 1] == ord("\r"))] != ord("}"):
                return -1
            if end + 1 < len(block) and block[end + 1] != ord("{"):
                return -1
            lines, breaks = lines + 1, breaks & breaks - 1
    return lines


def _decode_each(origin: LinesOrigin) -> Batch:
    lines = [line for _, line in origin.rows]
    messages, problems = decode_values(lines)
    problems = {row: unreadable(lines[row]) or reason for row, reason in problems.items()}
    return Batch(messages, len(lines), origin, problems)
