"""JSON Lines are decoded a block at a time, and arrays or indented objects as they arrive."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import msgspec

from streamnb.consumers.files.log_file import ItemsOrigin, unreadable, whole_lines
from streamnb.consumers.formats.decode import MAX_MESSAGE_BYTES, decode_values
from streamnb.consumers.stream.batch import Batch
from streamnb.errors import StreamnbError
from streamnb.kernels.parsing.characters import WINDOW
from streamnb.kernels.runtime.compiler import kernel
from streamnb.kernels.runtime.machine import bytes_between, trailing_zeros
from streamnb.support.packing import array_header, pack, pack_items

_PIECE_BYTES = (
    2**14
)  # Decoded at a time, so that Python's objects reuse memory that is in the cache.
_FED_BYTES = 2**16  # Given to ijson at a time.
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


def read_json_values(name: str, head: bytes, chunks: Iterator[bytes]) -> Iterator[Batch]:
    """Yield batches of objects. An error stops the read, for there is no place to resume."""
    import ijson

    messages = ijson.sendable_list()
    prefix = "item" if head.lstrip().startswith(b"[") else ""
    parser = ijson.items_coro(messages, prefix, multiple_values=True)
    pieces = (c[at : at + _FED_BYTES] for c in chunks for at in range(0, len(c), _FED_BYTES))
    row, unfinished = 1, 0
    for piece in chain(pieces, [b""]):
        try:
            parser.send(piece) if piece else parser.close()
        except (ijson.JSONError, ValueError, ArithmeticError) as error:
            raise StreamnbError(f"{name}, row {row + len(messages)}: {_reason(error)}") from None
        unfinished = 0 if messages else unfinished + len(piece)
        if unfinished > MAX_MESSAGE_BYTES:
            raise StreamnbError(f"{name}, row {row}: too large: over {MAX_MESSAGE_BYTES:,} bytes")
        if messages:
            packed = pack(list(messages))
            yield Batch(packed, len(messages), ItemsOrigin(name, row, packed))
            row += len(messages)
            messages.clear()


def _reason(error: Exception) -> str:
    detail = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
    reason = str(detail).splitlines()[0]
    return f"{reason} Check --encoding." if "UTF8" in reason else f"JSON is malformed: {reason}"
