"""What a source hands to the loop."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, cast, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from streamnb.support.packing import array_header

TOMBSTONE = "tombstone: the record has no value"

WaitRank = tuple[float, int]
"""Waits end in the order of when they began, and then of their records' places in the stream."""

_COLUMNS = ("times", "watermarks", "wait_starts", "from_labels", "partitions")


class Origin(Protocol):
    """Where the rows of a batch came from."""

    def position(self, row: int) -> dict[str, Any]:
        """Return a row's `file` and `line`, or its `topic`, `partition` and `offset`."""

    def raw(self, row: int) -> bytes:
        """Return a row as it arrived."""


@runtime_checkable
class DivisibleOrigin(Protocol):
    """An origin that knows more about a batch than its rows, and so must be split with it."""

    def split(self, row: int, last_wait: WaitRank | None) -> tuple[Origin, Origin]:
        """Return the origins of the two batches that `Batch.split` makes."""


@dataclass
class _LaterRows:
    """The rows of another origin from `first` on."""

    origin: Origin
    first: int

    def position(self, row: int) -> dict[str, Any]:
        return self.origin.position(self.first + row)

    def raw(self, row: int) -> bytes:
        return self.origin.raw(self.first + row)


Prepare = Callable[["Batch"], None]  # Work for the thread that reads the next batch.


@dataclass
class Batch:
    """Consecutive records of a stream. Results never depend on where batches are cut."""

    messages: bytes  # A MessagePack array with an item for each row, which kernels read.
    size: int
    origin: Origin
    problems: dict[int, str] = field(default_factory=dict)
    """These rows could not be decoded, for these reasons. Their items are nil."""
    times: NDArray[np.float64] | None = None
    """A source with a clock gives each row's epoch seconds. Otherwise the time field is read."""
    watermarks: NDArray[np.float64] | None = None
    """At each row, every input is known to be read up to this time. The default is `times`."""
    wait_starts: NDArray[np.float64] | None = None
    """A row's wait for a label may not start before this time. The default is `times`."""
    from_labels: NDArray[np.bool_] | None = None  # These rows come from the labels topic or log.
    partitions: NDArray[np.int32] | None = None
    read_until: float | None = None  # The watermark after the last row, for a quiet stream.
    last_wait: WaitRank | None = None
    """If a batch was split while waits were ending, this is the last to end in this part."""
    is_last: bool = False  # The stream ends here, so no label can be held back any longer.
    read_ahead: Callable[[Prepare], None] | None = None
    """Call this as the kernel starts. Reading any sooner would only take turns with Python."""

    def split(
        self, row: int, items: tuple[bytes, bytes], last_wait: WaitRank | None = None
    ) -> tuple["Batch", "Batch"]:
        """Return the rows before `row`, which end the waits up to `last_wait`, and the rest.

        If row 5's time ends 1,000 waits and memory allows 600, the first part is rows 0 to 4 and
        those 600 waits. The rest begins at row 5, which then ends the other 400.

        `items` are the two parts' messages, each without an array's header.
        """
        origins: tuple[Origin, Origin]
        if isinstance(self.origin, DivisibleOrigin):
            origins = self.origin.split(row, last_wait)
        elif isinstance(self.origin, _LaterRows):
            origins = self.origin, _LaterRows(self.origin.origin, self.origin.first + row)
        else:
            origins = self.origin, _LaterRows(self.origin, row)
        first = self._rows(0, row, items[0], origins[0])
        first.read_until, first.last_wait, first.is_last = None, last_wait, False
        return first, self._rows(row, self.size, items[1], origins[1])

    def _rows(self, start: int, stop: int, items: bytes, origin: Origin) -> "Batch":
        columns = {name: getattr(self, name) for name in _COLUMNS}
        return replace(
            self,
            messages=array_header(stop - start) + items,
            size=stop - start,
            origin=origin,
            problems={
                row - start: why for row, why in self.problems.items() if start <= row < stop
            },
            read_ahead=None,
            **{name: column[start:stop] for name, column in columns.items() if column is not None},
        )


NOWHERE = cast(Origin, None)  # The origin of rows that nobody will ask about.
END = Batch(array_header(0), 0, NOWHERE, is_last=True)
"""This batch ends a log: held labels are learned, and those with no message are given up."""
