"""JSON Lines, decoded a block at a time."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec
import numpy as np

from streamnb.consumers.batch import Batch
from streamnb.consumers.decode import MAX_MESSAGE_BYTES, decode_values
from streamnb.consumers.logs.origins import Lines
from streamnb.messages import pack

NOT_UTF8 = "invalid UTF-8; if the file is in another encoding, give --encoding"

_decode_lines = msgspec.json.Decoder().decode_lines


def read_json_lines(name: str, chunks: Iterator[bytes]) -> Iterator[Batch]:
    line = 1
    for block in _blocks(chunks):
        origin = Lines(name, line, block)
        if batch := _decode_whole(origin):
            line += batch.size
        else:
            batch = _decode_each(origin)
            line += len(block.splitlines())
        if batch.size:
            yield batch


def _blocks(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Whole lines. Of one that is over the size limit, only enough is kept to show that it is."""
    pending = bytearray()
    for chunk in chunks:
        # A final \r may be half of a \r\n.
        end = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1
        if end:
            yield b"".join((pending, memoryview(chunk)[:end]))
            pending = bytearray(chunk[end:])
        elif len(pending) <= MAX_MESSAGE_BYTES:
            pending += chunk
    if pending:
        yield bytes(pending + b"\n")


def _decode_whole(origin: Lines) -> Batch | None:
    """The block in one call, or None unless each line is exactly one object."""
    if len(origin.block) > MAX_MESSAGE_BYTES:
        return None
    # msgspec ignores where lines end. No object can span "}\n{", so the counts then settle it.
    data = np.frombuffer(origin.block, np.uint8)
    ends = np.flatnonzero(data == ord("\n"))
    last = ends - 1 - (data[ends - 1] == ord("\r"))
    if (data[last] == ord("}")).all() and (data[ends[:-1] + 1] == ord("{")).all():
        with suppress(ValueError, RecursionError):
            messages = _decode_lines(origin.block)
            if len(messages) == len(ends):
                return Batch(pack(messages), len(messages), origin)
    return None


def _decode_each(origin: Lines) -> Batch:
    lines = [line for _, line in origin.rows]
    messages, problems = decode_values(lines)
    for row in problems:
        if len(lines[row]) > MAX_MESSAGE_BYTES:
            problems[row] = f"too large: over {MAX_MESSAGE_BYTES:,} bytes"
        elif not is_utf8(lines[row]):
            problems[row] = NOT_UTF8
    return Batch(messages, len(lines), origin, problems)


def is_utf8(data: bytes) -> bool:
    """Whether `data` is text. UTF-16 can pass for UTF-8, but every other byte of it is NUL."""
    try:
        return data.decode().count("\0") * 3 <= len(data)
    except UnicodeDecodeError:
        return False
