"""How timestamps are judged, against a plain statement of the rules."""

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamnb.consumers.watermarks import LOOK_AHEAD, judge_times

NOW = 1000.0
TIMES = st.lists(st.integers(0, 1000).map(float), max_size=60)


def judged(times, before=math.nan, after=()):
    return np.array(judge_times(np.array(times, float), before, after, NOW))


@given(TIMES)
def test_times_in_order_are_taken_as_they_are(times):
    assert judged(sorted(times)).tolist() == [sorted(times)] * 3


@given(TIMES, st.data())
def test_no_single_timestamp_ends_another_wait_early(times, data):
    truth = np.array(sorted([*times, 500.0]))
    stray, times = data.draw(st.integers(0, len(times))), truth.copy()
    times[stray] = data.draw(st.sampled_from([math.nan, 0, NOW]) | st.floats(0, NOW))
    watermarks, wait_starts, _ = judged(times)
    assert (np.maximum.accumulate(watermarks)[:-1] <= truth[1:]).all()
    assert np.delete(wait_starts >= truth, stray).all()
    assert stray == 0 or wait_starts[stray] >= truth[stray - 1]


@given(st.lists(st.sampled_from([math.nan]) | st.floats(0, NOW), min_size=2), st.data())
def test_the_judgement_does_not_depend_on_where_a_run_is_cut(times, data):
    cut = data.draw(st.integers(1, len(times) - 1))
    first = judged(times[:cut], after=times[cut : cut + LOOK_AHEAD])
    rest = judged(times[cut:], before=times[cut - 1])
    np.testing.assert_array_equal(np.hstack([first, rest]), judged(times))
