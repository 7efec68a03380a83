"""What a source hands to the loop."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

TOMBSTONE = "tombstone: the record has no value"


class Origin(Protocol):
    """Where the rows of a batch came from."""

    def position(self, row: int) -> dict[str, Any]:
        """`file` and `line`, or `topic`, `partition` and `offset`."""

    def raw(self, row: int) -> bytes:
        """The row as it arrived."""


Prepare = Callable[["Batch"], None]
"""Work on the next batch, for the thread that reads it."""


@dataclass
class Batch:
    """Consecutive records of a stream. Results never depend on where batches are cut."""

    messages: bytes
    """A MessagePack array with one item per row: the one form that kernels read."""
    size: int
    origin: Origin
    problems: dict[int, str] = field(default_factory=dict)
    """Why a row could not be decoded. Its item is nil."""
    times: NDArray[np.float64] | None = None
    """Each row's epoch seconds if the source has a clock; otherwise the time field is read."""
    from_labels: NDArray[np.bool_] | None = None
    """Which rows come from the labels topic or log."""
    partitions: NDArray[np.int32] | None = None
    read_until: float | None = None
    """Epoch seconds up to which every input has been read, so that waits end on a quiet stream."""
    read_ahead: Callable[[Prepare], None] | None = None
    """Called as the kernel starts. Reading any sooner would only take turns with Python."""
