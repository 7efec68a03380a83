"""JSON Lines, decoded a block at a time."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec
import numpy as np

from streamnb.consumers.batch import Batch
from streamnb.consumers.decode import MAX_MESSAGE_BYTES, decode_values
from streamnb.consumers.logs.origins import Lines
from streamnb.consumers.logs.source import unreadable, whole_lines
from streamnb.messages import pack

_decode_lines = msgspec.json.Decoder().decode_lines


def read_json_lines(name: str, chunks: Iterator[bytes]) -> Iterator[Batch]:
    line = 1
    for block in whole_lines(chunks):
        origin = Lines(name, line, block)
        if batch := _decode_whole(origin):
            line += batch.size
        else:
            batch = _decode_each(origin)
            line += len(block.splitlines())
        if batch.size:
            yield batch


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
    problems = {row: unreadable(lines[row]) or reason for row, reason in problems.items()}
    return Batch(messages, len(lines), origin, problems)
