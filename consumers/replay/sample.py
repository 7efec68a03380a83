"""A fair sample of a stream's messages, the same wherever its batches are cut."""

from collections.abc import Container
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamnb.consumers.batch import Batch
from streamnb.consumers.logs.origins import split_messages
from streamnb.messages import MAX_DEPTH, array_header, unpack
from streamnb.reader import Values

_SIZE = 2000
_LARGEST_MESSAGE = 2**14
_PENDING_BYTES = 2**21
# Multiples of the golden ratio spread evenly, and keep step with no cycle of labels.
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Sample:
    """Keeps the messages whose positions have the lowest hashes."""

    def __init__(self) -> None:
        self._kept: dict[int, bytes] = {}
        self._pending: list[tuple[int, NDArray[np.bool_] | None, Values, Container[int]]] = []
        self._pending_bytes = 0
        self._seen = 0

    def add(self, batch: Batch, messages: Values, bad_rows: Container[int] = ()) -> None:
        self._pending.append((batch.size, batch.from_labels, messages, bad_rows))
        self._pending_bytes += len(messages.data)
        if self._pending_bytes > _PENDING_BYTES:
            self._thin()

    def messages(self) -> list[dict[str, Any]]:
        """In the order of the stream, with nested names dotted."""
        self._thin()
        unpacked = (unpack(packed) for packed in self._kept.values() if packed)
        return [flatten(message) for message in unpacked if isinstance(message, dict)]

    def _thin(self) -> None:
        arrived = self._seen + sum(size for size, *_ in self._pending)
        old = np.fromiter(self._kept, np.int64, len(self._kept))
        chosen = np.concatenate([old, np.arange(self._seen, arrived)])
        if len(chosen) > _SIZE:
            hashes = chosen.view(np.uint64) * _GOLDEN
            chosen = chosen[hashes < np.partition(hashes, _SIZE)[_SIZE]]
        for position in np.setdiff1d(old, chosen, assume_unique=True).tolist():
            del self._kept[position]
        for size, from_labels, messages, bad_rows in self._pending:
            first, last = chosen.searchsorted([self._seen, self._seen + size])
            self._kept |= dict.fromkeys(chosen[first:last].tolist(), b"")
            rows = [
                row
                for row in (chosen[first:last] - self._seen).tolist()
                if not (row in bad_rows or (from_labels is not None and from_labels[row]))
            ]
            items = split_messages(array_header(len(rows)) + messages.packed(rows))
            for row, item in zip(rows, items, strict=True):
                if len(item) <= _LARGEST_MESSAGE:
                    self._kept[self._seen + row] = bytes(item)
            self._seen += size
        self._pending, self._pending_bytes = [], 0


def flatten(message: dict[str, Any], prefix: str = "", depth: int = MAX_DEPTH) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in message.items():
        if isinstance(value, dict) and depth:
            flat |= flatten(value, f"{prefix}{name}.", depth - 1)
        elif value is not None:
            flat[f"{prefix}{name}"] = value
    return flat
