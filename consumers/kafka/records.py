"""Records as columns, so that nothing after the client touches them one at a time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import length_hint

import numpy as np
from numpy.typing import NDArray

_RECORD_OVERHEAD = 200


@dataclass(frozen=True)
class Records:
    """Some records, with an array for each attribute. A run is such records of one partition."""

    offsets: NDArray[np.int64]
    times: NDArray[np.int64]  # Timestamps are in epoch milliseconds, or -1 if missing.
    keys: NDArray[np.object_]
    values: NDArray[np.object_]
    sizes: NDArray[np.int64]  # Each record takes roughly this many bytes of memory.

    @classmethod
    def of(
        cls,
        offsets: Iterable[int],
        times: Iterable[int],
        keys: Iterable[bytes | None],
        values: Sequence[bytes | None],
    ) -> "Records":
        count = len(values)
        key_column = np.fromiter(keys, object, count)
        sizes = np.fromiter(map(length_hint, values), np.int64, count) + _RECORD_OVERHEAD
        return cls(
            np.fromiter(offsets, np.int64, count),
            np.fromiter(times, np.int64, count),
            key_column,
            np.fromiter(values, object, count),
            sizes + np.fromiter(map(length_hint, key_column.tolist()), np.int64, count),
        )

    @classmethod
    def join(cls, parts: Iterable["Records"]) -> "Records":
        filled = [part for part in parts if len(part)]
        if len(filled) < 2:
            return filled[0] if filled else NO_RECORDS
        return cls(*map(np.concatenate, zip(*(vars(p).values() for p in filled), strict=True)))

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, rows: slice | NDArray[np.intp]) -> "Records":
        return Records(*(column[rows] for column in vars(self).values()))

    def count_before(self, offset: int) -> int:
        return int(self.offsets.searchsorted(offset))


NO_RECORDS = Records.of((), (), (), ())
