"""A JSON array, or indented objects one after another, without holding the whole file."""

from collections.abc import Iterator
from itertools import chain

import ijson

from streamnb.consumers.files.log_file import ItemsOrigin
from streamnb.consumers.formats.decode import MAX_MESSAGE_BYTES
from streamnb.consumers.stream.batch import Batch
from streamnb.errors import StreamnbError
from streamnb.support.packing import pack

_PIECE_BYTES = 2**16


def read_json_values(name: str, head: bytes, chunks: Iterator[bytes]) -> Iterator[Batch]:
    """Yield batches of objects. An error stops the read, for there is no place to resume."""
    messages = ijson.sendable_list()
    prefix = "item" if head.lstrip().startswith(b"[") else ""
    parser = ijson.items_coro(messages, prefix, multiple_values=True)
    pieces = (c[at : at + _PIECE_BYTES] for c in chunks for at in range(0, len(c), _PIECE_BYTES))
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
