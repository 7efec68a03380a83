"""A fair sample of a stream's messages, the same wherever its batches are cut."""

from collections.abc import Container
from typing import Any

import numpy as np

from streamnb.consumers.batch import Batch
from streamnb.consumers.logs.origins import split_messages
from streamnb.messages import MAX_DEPTH, unpack

_SIZE = 2000
_LARGEST_MESSAGE = 2**14
_PENDING_BYTES = 2**21
# Multiples of the golden ratio spread evenly, and keep step with no cycle of labels.
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Sample:
    """Keeps the messages whose positions have the lowest hashes."""

    def __init__(self) -> None:
        self._kept: dict[int, bytes] = {}
        self._pending: list[tuple[Batch, Container[int]]] = []
        self._pending_bytes = 0
        self._seen = 0

    def add(self, batch: Batch, bad_rows: Container[int] = ()) -> None:
        self._pending.append((batch, bad_rows))
        self._pending_bytes += len(batch.messages)
        if self._pending_bytes > _PENDING_BYTES:
            self._thin()

    def messages(self) -> list[dict[str, Any]]:
        """In the order of the stream, with nested names dotted."""
        self._thin()
        unpacked = (unpack(packed) for packed in self._kept.values() if packed)
        return [flatten(message) for message in unpacked if isinstance(message, dict)]

    def _thin(self) -> None:
        arrived = self._seen + sum(batch.size for batch, _ in self._pending)
        old = np.fromiter(self._kept, np.int64, len(self._kept))
        chosen = np.concatenate([old, np.arange(self._seen, arrived)])
        if len(chosen) > _SIZE:
            hashes = chosen.view(np.uint64) * _GOLDEN
            chosen = chosen[hashes < np.partition(hashes, _SIZE)[_SIZE]]
        for position in np.setdiff1d(old, chosen, assume_unique=True).tolist():
            del self._kept[position]
        for batch, bad_rows in self._pending:
            first, last = chosen.searchsorted([self._seen, self._seen + batch.size])
            items = split_messages(batch.messages) if first < last else []
            for position in chosen[first:last].tolist():
                row = position - self._seen
                is_label = batch.from_labels is not None and batch.from_labels[row]
                usable = len(items[row]) <= _LARGEST_MESSAGE and not (is_label or row in bad_rows)
                self._kept[position] = bytes(items[row]) if usable else b""
            self._seen += batch.size
        self._pending, self._pending_bytes = [], 0


def flatten(message: dict[str, Any], prefix: str = "", depth: int = MAX_DEPTH) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in message.items():
        if isinstance(value, dict) and depth:
            flat |= flatten(value, f"{prefix}{name}.", depth - 1)
        elif value is not None:
            flat[f"{prefix}{name}"] = value
    return flat
