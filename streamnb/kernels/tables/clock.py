"""Event time, which never runs backwards and which no single timestamp can throw far ahead."""

import numpy as np

from streamnb.kernels.runtime.compiler import inline
from streamnb.kernels.runtime.hashing import Record

MAX_LEAP = 8
"""Half-lives that the clock moves on the word of one message."""


@inline
def advance(state: Record, time: float) -> float:
    """Move the clock for a message from `time`. Return the time to learn it at."""
    leap = (time - state.time) * state.rate
    if state.learned == 0 or np.isnan(time):
        state.time = state.time if np.isnan(time) else time
    elif leap > MAX_LEAP and np.isnan(state.unconfirmed_time):
        state.unconfirmed_time = time
    else:
        if leap > MAX_LEAP:
            state.time = min(time, state.unconfirmed_time)
            leap = (time - state.time) * state.rate
        state.unconfirmed_time = np.nan
        # Until two timestamps agree, the first may be the stray one.
        if 0 < leap <= MAX_LEAP or (leap < -MAX_LEAP and not state.times_agreed):
            state.time = time
        state.times_agreed |= abs(leap) <= MAX_LEAP
    return time if time < state.time else float(state.time)
