"""What the timestamps of one partition or log prove about the passing of time.

Records are in the order in which they were written, so a timestamp is believed only if none of
the next few is earlier. A doubt can only make a wait longer. Timestamps that are in order are all
taken as they are.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

LOOK_AHEAD = 16
"""How many following records a timestamp is compared with. It must be a power of two."""

Seconds = NDArray[np.float64]


class JudgedTimes(NamedTuple):
    """Three times for each record, in epoch seconds."""

    watermarks: Seconds
    """The time that the record proves its partition to have reached, or minus infinity."""
    wait_starts: Seconds
    """The latest time at which the record may have been written. Its wait starts no sooner."""
    plausible: Seconds
    """The record's own time, brought back to that of the records after it if it is past all."""


def judge_times(times: Seconds, before: float, after: Sequence[float], now: float) -> JudgedTimes:
    """Judge consecutive timestamps, given the one `before` them and up to LOOK_AHEAD `after`.

    NaN stands for a missing time. It counts as `now`, as does all that lies past the last record.
    """
    known = np.concatenate([[before], times, after, [now]])
    if (known[2:] >= known[1:-1]).all() and not before > known[1]:
        return JudgedTimes(times, times, times)
    following = np.concatenate([known[2:], np.full(LOOK_AHEAD, now)])
    earliest = latest = np.where(np.isnan(following), now, following)
    for power in range(int(math.log2(LOOK_AHEAD))):
        earliest = np.minimum(earliest[: -(2**power)], earliest[2**power :])
        latest = np.maximum(latest[: -(2**power)], latest[2**power :])
    earliest, latest, previous = earliest[: len(times)], latest[: len(times)], known[: len(times)]
    # A record that is older than the one before it was still written after that one.
    wait_starts = np.fmax(times, np.minimum(previous, latest))
    return JudgedTimes(
        watermarks=np.where(times <= earliest, times, -math.inf),
        wait_starts=np.where(np.isnan(times), latest, wait_starts),
        plausible=np.minimum(times, latest),
    )
