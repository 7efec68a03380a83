"""A fair sample of a stream's messages, the same wherever its batches are cut."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamnb.consumers.stream.batch import Batch
from streamnb.consumers.stream.fields import flatten
from streamnb.inputs.parser import Values
from streamnb.kernels.runtime.compiler import Integers
from streamnb.support.packing import array_header, split_messages, unpack

_SIZE = 2000
_LARGEST_MESSAGE = 2**14
_PENDING_BYTES = 2**20  # A short log is sifted only once, when the bound is at its lowest.
_KEPT_BYTES = 2**23
_ENTRY_BYTES = 256
_NIL = b"\xc0"
# Multiples of the golden ratio spread evenly, and keep step with no cycle of labels.
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Sample:
    """Keeps the messages whose positions have the lowest hashes."""

    def __init__(self) -> None:
        self._pending: list[tuple[int, Values]] = []  # Batches, each with its first position.
        self._pending_bytes = self._kept_bytes = self._seen = 0
        self._kept: list[tuple[Integers, bytes]] = []
        """`_kept` holds positions that may yet be chosen, and their messages end to end."""

    def add(self, batch: Batch, messages: Values, bad_rows: Iterable[int] = ()) -> None:
        labels = () if batch.from_labels is None else np.flatnonzero(batch.from_labels).tolist()
        starts = messages.starts[: batch.size].copy()
        starts[[*bad_rows, *labels]] = -1
        self._pending.append((self._seen, Values(messages.data, starts)))
        self._pending_bytes += len(messages.data)
        self._seen += batch.size
        if self._pending_bytes > _PENDING_BYTES:
            self._sift()
        if self._kept_bytes > _KEPT_BYTES:
            self._choose()

    def messages(self) -> list[dict[str, Any]]:
        """Return the sample in the order of the stream, with nested names dotted."""
        self._sift()
        return [flatten(message) for message in map(unpack, self._choose()) if message is not None]

    def _sift(self) -> None:
        """Keep the pending rows under a bound, which the lowest of such even hashes never pass."""
        bound = min(int(1.1 * _SIZE * 2**64 / max(self._seen, 1)), 2**64 - 1)
        for first, messages in self._pending:
            positions = np.arange(first, first + len(messages.starts))
            rows = np.flatnonzero(_hashes(positions) <= bound)
            self._kept.append((positions[rows], messages.packed(rows)))
            self._kept_bytes += len(self._kept[-1][1]) + _ENTRY_BYTES
        self._pending, self._pending_bytes = [], 0

    def _choose(self) -> list[bytes]:
        positions = np.concatenate([some for some, _ in self._kept])
        packed = b"".join(data for _, data in self._kept)
        items = split_messages(array_header(len(positions)) + packed)
        chosen = np.sort(_hashes(positions).argsort()[:_SIZE])
        kept = [bytes(items[at]) if len(items[at]) <= _LARGEST_MESSAGE else _NIL for at in chosen]
        self._kept, self._kept_bytes = [(positions[chosen], b"".join(kept))], 0
        return kept


def _hashes(positions: Integers) -> NDArray[np.uint64]:
    return positions.view(np.uint64) * _GOLDEN
