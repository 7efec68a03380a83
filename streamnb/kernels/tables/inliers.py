"""Keeps a class's moments sound when an outlier, or a huge weight, is learned and then unlearned.

Adding 1.7e9 to values near 1 rounds their M2 away, and no subtraction brings it back. So when a
sample swamps a class's moments, those from before are set aside as its *inliers*, and go on taking
the ordinary samples. They are put back when the outliers have left. Failing that, a variance that
is lost is estimated, and the engine logs it.
"""

from streamnb.kernels.runtime.compiler import Floats, inline
from streamnb.kernels.tables.layout import INLIER_SLOTS, M2, MEAN, WEIGHT, Tables, shifted

Moments = tuple[float, float, float]
"""A weight, a mean and an M2. To take samples away, the first and last are negative."""

SWAMPS = 1e6  # A weight or an M2 that grows by this factor has lost as many of its old digits.
VANISHES = 1e9
"""A weight this many times smaller than a class's would be taken for rounding, if left alone."""

_EPSILON = 1e-15
_FIELD_STRIDE = 37


@inline
def moments_of(rows: Floats, label: int) -> Moments:
    """Return a class's moments from a field's totals."""
    return rows[WEIGHT, label], rows[MEAN, label], rows[M2, label]


@inline
def combined(ours: Moments, other: Moments) -> Moments:
    """Return the moments of both together, by Chan's update. For one sample it is Welford's."""
    weight, mean, m2 = ours
    after = shifted(weight, other[0])
    if after == 0:
        return 0.0, 0.0, 0.0
    distance, share = other[1] - mean, other[0] / after
    change = other[2] + distance * distance * weight * share
    if abs(other[0]) > weight * SWAMPS:  # Only the heavier mean keeps its digits.
        mean, distance, share = other[1], -distance, weight / after
    return after, mean + distance * share, m2 + change if m2 + change > -1e-14 * change else 0.0


def slot_of(field: int, label: int) -> int:
    """Return the one place where a class's inliers for a field can be."""
    return (field * _FIELD_STRIDE + label) % INLIER_SLOTS


_slot_of = inline(slot_of)


@inline
def _inliers(tables: Tables, field: int, label: int) -> Moments:
    """Return the moments set aside for a class, with a weight of 0 if it has none."""
    entry = tables.inliers[_slot_of(field, label)]
    is_theirs = entry.field == field and entry.label == label
    return entry.weight if is_theirs else 0.0, entry.mean, entry.m2


@inline
def _set_inliers(tables: Tables, field: int, label: int, moments: Moments) -> None:
    entry = tables.inliers[_slot_of(field, label)]
    entry.field, entry.label = field, label
    entry.weight, entry.mean, entry.m2 = moments
    tables.fields[field].has_inliers = True


@inline
def fade_inliers(tables: Tables, field: int, share: float) -> None:
    for label in range(tables.state[0].classes):
        weight, mean, m2 = _inliers(tables, field, label)
        if weight:
            _set_inliers(tables, field, label, (weight * share, mean, m2 * share))


@inline
def _swamps(ours: Moments, other: Moments) -> bool:
    """Return whether adding `other` would round much of `ours` away. Constants go by size."""
    weight, mean, m2 = ours
    size = abs(other[0])
    spread = abs(other[2]) + (other[1] - mean) ** 2 * weight * (size / (weight + size))
    scale = m2 if m2 else weight * mean * mean
    return size > SWAMPS * weight or spread > SWAMPS * scale > 0


@inline
def note_addition(tables: Tables, field: int, label: int, before: Moments, added: Moments) -> None:
    """Set a class's moments aside if they are being swamped, or else keep its inliers up."""
    kept = _inliers(tables, field, label)
    if not before[0]:
        if kept[0]:
            _set_inliers(tables, field, label, before)
    elif _swamps(before, added):
        # Earlier inliers stay if they are most of the class, or lie under a huge weight.
        if not kept[0] or before[0] < SWAMPS * kept[0] < SWAMPS * 0.9 * before[0]:
            _set_inliers(tables, field, label, before)
    elif kept[0]:
        if not _swamps(kept, added):
            _set_inliers(tables, field, label, combined(kept, added))
    elif before[0] > VANISHES * added[0]:
        _set_inliers(tables, field, label, added)


@inline
def _stand_in(tables: Tables, field: int, memory: int, label: int, weight: float) -> Moments:
    """Return the soundest moments to estimate a class's from, now that it has this `weight`."""
    rows, kept = tables.totals[field], _inliers(tables, field, label)
    if memory:
        return moments_of(rows, label)
    if 2 * kept[0] >= weight and kept[2]:
        return kept
    best = 0.0, 0.0, 0.0
    for other in range(tables.state[0].classes):
        theirs = _inliers(tables, field, other)
        if 2 * theirs[0] < rows[WEIGHT, other]:
            theirs = moments_of(rows, other)
        if other != label and theirs[2] and theirs[0] > best[0]:
            best = theirs
    return best


@inline
def _estimated(
    tables: Tables, field: int, memory: int, label: int, before: Moments, after: Moments
) -> Moments:
    """Return moments in place of `after`, whose M2 is within the rounding error of `before`'s."""
    weight, mean, _ = after
    other_weight, other_mean, other_m2 = _stand_in(tables, field, memory, label, weight)
    variance = other_m2 / other_weight if other_m2 else 0.0
    mean_error = _EPSILON * (abs(before[1]) + (before[2] / before[0]) ** 0.5) * before[0] / weight
    if not variance:
        return weight, mean if abs(mean) > mean_error else other_mean, after[2]
    if _EPSILON * before[2] < 1e-3 * variance * weight:  # The rest are as good as constant.
        return after
    if not memory:
        tables.state[0].estimated_field = field
    return weight, mean if mean_error**2 < 1e-4 * variance else other_mean, variance * weight


@inline
def after_removal(
    tables: Tables, field: int, memory: int, label: int, before: Moments, taken: Moments
) -> Moments:
    """Return what is left of a class's moments when some samples are taken away."""
    after = combined(before, taken)
    weight = after[0]
    distance = taken[1] - before[1]
    spread = -taken[2] - distance**2 * taken[0] * before[0] / weight if weight else 0
    kept = _inliers(tables, field, label)
    if kept[0] and not memory:
        scale = max(before[2], spread)
        is_rest = abs(before[0] + taken[0] - kept[0]) <= 1e-13 * before[0] + 1e-9 * kept[0]
        was_swamped = before[0] > 10 * kept[0] or (
            scale > 10 * kept[2] and abs(after[2] - kept[2]) <= 1e-9 * scale
        )
        if (is_rest and was_swamped) or not weight:
            _set_inliers(tables, field, label, (0.0, 0.0, 0.0))
            return kept if is_rest else after
        if not _swamps(kept, taken):
            _set_inliers(tables, field, label, combined(kept, taken))
    if not weight:
        return after
    if spread > 2 * before[2] + (1e3 * _EPSILON * before[1] * before[0]) ** 2 / weight:
        # The class never held these values, as far as its moments know: only their weight goes.
        return weight, before[1], before[2] * (weight / before[0])
    if after[2] < 1e3 * _EPSILON * before[2]:
        return _estimated(tables, field, memory, label, before, after)
    return after
