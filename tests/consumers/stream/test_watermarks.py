"""How timestamps are judged, against a plain statement of the rules."""

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamnb.consumers.stream.watermarks import NEIGHBOURS, judge_times

NOW = 1000.0
TIMES = st.lists(st.integers(0, 1000).map(float), max_size=60)


def judged(times, before=(), after=()):
    return np.array(judge_times(np.array(times, float), before, after, NOW))


@given(TIMES)
def test_times_in_order_are_taken_as_they_are(times):
    assert judged(sorted(times)).tolist() == [sorted(times)] * 2


@given(TIMES, st.data())
def test_no_few_timestamps_end_a_wait_early(times, data):
    """The first is right: nothing would show that it was too early."""
    truth = np.array(sorted([*times, 400.0, 500.0]))
    first = data.draw(st.integers(1, len(truth) - 1))
    count = data.draw(st.integers(1, min(NEIGHBOURS - 1, len(truth) - first)))
    times, strays = truth.copy(), slice(first, first + count)
    times[strays] = data.draw(st.sampled_from([math.nan, -5e5, NOW]))
    watermarks, wait_starts = judged(times)
    assert (wait_starts >= truth).all()
    if first + count < len(truth):
        assert (watermarks <= np.maximum(truth, truth[first + count])).all()


@given(st.lists(st.sampled_from([math.nan]) | st.floats(0, NOW), min_size=2), st.data())
def test_the_judgement_does_not_depend_on_where_a_run_is_cut(times, data):
    cut = data.draw(st.integers(1, len(times) - 1))
    first = judged(times[:cut], after=times[cut : cut + NEIGHBOURS])
    rest = judged(times[cut:], before=times[:cut][-NEIGHBOURS:])
    np.testing.assert_array_equal(np.hstack([first, rest]), judged(times))
