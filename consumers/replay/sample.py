"""A fair sample of a stream's messages, the same wherever its batches are cut."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamnb.consumers.stream.batch import Batch
from streamnb.consumers.stream.fields import flatten
from streamnb.inputs.parser import Values
from streamnb.support.packing import array_header, split_messages, unpack

_SIZE = 2000
_LARGEST_MESSAGE = 2**14
_KEPT_BYTES = 2**23
_ENTRY_BYTES = 256
_NIL = b"\xc0"
# Multiples of the golden ratio spread evenly, and keep step with no cycle of labels.
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Sample:
    """Keeps the messages whose positions have the lowest hashes."""

    def __init__(self) -> None:
        # Each entry has positions that may yet be chosen, and their messages end to end.
        self._kept: list[tuple[NDArray[np.int64], bytes]] = []
        self._kept_bytes = self._seen = 0

    def add(self, batch: Batch, messages: Values, bad_rows: Iterable[int] = ()) -> None:
        labels = () if batch.from_labels is None else np.flatnonzero(batch.from_labels).tolist()
        starts = messages.starts[: batch.size].copy()
        starts[[*bad_rows, *labels]] = -1
        positions = np.arange(self._seen, self._seen + batch.size)
        self._seen += batch.size
        # The lowest of such even hashes never pass this bound.
        bound = min(int(1.1 * _SIZE * 2**64 / max(self._seen, 1)), 2**64 - 1)
        rows = np.flatnonzero(_hashes(positions) <= bound)
        packed = Values(messages.data, starts).packed(rows)
        self._kept.append((positions[rows], packed))
        self._kept_bytes += len(packed) + _ENTRY_BYTES
        if self._kept_bytes > _KEPT_BYTES:
            self._choose()

    def messages(self) -> list[dict[str, Any]]:
        """Return the sample in the order of the stream, with nested names dotted."""
        return [flatten(message) for message in map(unpack, self._choose()) if message is not None]

    def _choose(self) -> list[bytes]:
        positions = np.concatenate([some for some, _ in self._kept])
        items = split_messages(
            array_header(len(positions)) + b"".join(data for _, data in self._kept)
        )
        chosen = np.sort(_hashes(positions).argsort()[:_SIZE])
        kept = [bytes(items[at]) if len(items[at]) <= _LARGEST_MESSAGE else _NIL for at in chosen]
        self._kept, self._kept_bytes = [(positions[chosen], b"".join(kept))], 0
        return kept


def _hashes(positions: NDArray[np.int64]) -> NDArray[np.uint64]:
    return positions.view(np.uint64) * _GOLDEN
