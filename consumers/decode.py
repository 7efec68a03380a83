"""Record values as the MessagePack that kernels read."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from streamnb.consumers.batch import TOMBSTONE
from streamnb.messages import MAX_DEPTH, pack

MAX_MESSAGE_BYTES = 8 * 2**20

decode_json = msgspec.json.Decoder().decode


def decode_values(
    values: Sequence[bytes | None], decode: Callable[[bytes], Any] = decode_json
) -> tuple[bytes, dict[int, str]]:
    """A batch's `messages` and `problems`. `decode` raises ValueError for a bad value."""
    messages: list[Any] = [None] * len(values)
    problems = {}
    for row, value in enumerate(values):
        if value is None:
            problems[row] = TOMBSTONE
        elif len(value) > MAX_MESSAGE_BYTES:
            problems[row] = f"too large: {len(value):,} bytes, over {MAX_MESSAGE_BYTES:,}"
        else:
            try:
                messages[row] = decode(value)
            except RecursionError:
                problems[row] = f"nested more than {MAX_DEPTH} levels deep"
            except (ValueError, msgspec.DecodeError) as error:
                problems[row] = str(error)
    return pack(messages), problems
