"""What the timestamps of one partition or log prove about the passing of time.

Records are in the order in which they were written, so each timestamp is compared with its
neighbours'. A doubt can only make a wait longer. Timestamps that are in order are all taken as
they are.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

NEIGHBOURS = 16  # A timestamp is compared with this many on each side. It must be a power of two.

Seconds = NDArray[np.float64]


class JudgedTimes(NamedTuple):
    """Two times for each record, in epoch seconds."""

    watermarks: Seconds  # Its time if no later neighbour's is earlier, or else minus infinity.
    wait_starts: Seconds  # Its time if no earlier neighbour's is later, or else their latest.


def judge_times(
    times: Seconds, before: Sequence[float] | Seconds, after: Sequence[float] | Seconds, now: float
) -> JudgedTimes:
    """Judge consecutive timestamps, given up to NEIGHBOURS that come `before` and `after` them.

    NaN stands for a missing time, which may be as late as `now`. So may all that follows the end.
    """
    known = np.concatenate([before, times, after, [now]])
    if (known[1:] >= known[:-1]).all():
        return JudgedTimes(times, times)
    earlier = np.concatenate([np.full(NEIGHBOURS - len(before), -math.inf), before, times])
    later = np.concatenate([times, after, np.full(NEIGHBOURS, now)])[1:]
    later[np.isnan(later)] = now
    latest_before = _over_neighbours(np.fmax, earlier)[: len(times)]
    latest_after = _over_neighbours(np.maximum, later)[: len(times)]
    earliest_after = _over_neighbours(np.minimum, later)[: len(times)]
    is_behind = np.isnan(times) | (times < latest_before)
    return JudgedTimes(
        watermarks=np.where(times <= earliest_after, times, -math.inf),
        wait_starts=np.where(is_behind, np.fmax(latest_before, latest_after), times),
    )


def _over_neighbours(choose: np.ufunc, times: Seconds) -> Seconds:
    """Return the least or the greatest of each NEIGHBOURS consecutive times."""
    for power in range(int(math.log2(NEIGHBOURS))):
        times = choose(times[: -(2**power)], times[2**power :])
    return times
