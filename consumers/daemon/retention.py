"""Which checkpoints are kept as they age, and which one a rollback goes to."""

from collections.abc import Iterable

from streamnb.consumers.kafka.topics import format_time
from streamnb.errors import StreamnbError

_NEWEST = 8
_HOUR = 3600
# Up to each age, one for each interval. The intervals nest, so survivors stay the same ones.
_INTERVALS = ((4 * _HOUR, _HOUR / 4), (24 * _HOUR, 2 * _HOUR), (float("inf"), 24 * _HOUR))


def worth_keeping(times: Iterable[float], now: float, reach: float) -> set[float]:
    """Return the newest few times, ever fewer further back, and one that is `reach` old."""
    ordered = sorted(times)
    first_in_interval: dict[tuple[float, float], float] = {}
    for at in ordered:
        interval = next(interval for age, interval in _INTERVALS if now - at < age)
        first_in_interval.setdefault((interval, at // interval), at)
    spaced = first_in_interval.values()
    oldest = max((at for at in spaced if at <= now - reach), default=0.0)
    return {at for at in spaced if at >= oldest} | set(ordered[-_NEWEST:])


def latest_until(times: Iterable[float], until: float) -> float:
    ordered = sorted(times)
    if earlier := [at for at in ordered if at <= until]:
        return earlier[-1]
    oldest = f": the oldest is from {format_time(ordered[0])}" if ordered else ""
    raise StreamnbError(f"no checkpoint is as old as {format_time(until)}{oldest}")
