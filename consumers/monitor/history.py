"""The recent past, so that the live page has something to draw when it is opened."""

import time
from collections import Counter, deque
from typing import Any

from streamnb.consumers.monitor.status import Status

SAMPLE_SECONDS = 2.0
_SAMPLES = 450
_MIX_SAMPLES = 30
_CLASSES_SHOWN = 12


class StatusHistory:
    """Keeps the latest samples of a daemon's status. One thread adds them, and any may read."""

    def __init__(self) -> None:
        self._points: deque[dict[str, float | None]] = deque(maxlen=_SAMPLES)
        self._predictions: deque[dict[str, int]] = deque([{}], maxlen=_MIX_SAMPLES)

    def add(self, status: Status) -> None:
        self._points.append(_point(status))
        self._predictions.append(status.predictions)

    def points(self, now: Status) -> list[dict[str, float | None]]:
        return [*self._points.copy(), _point(now)]

    def class_mix(self, now: Status) -> list[dict[str, Any]]:
        """Return the commonest predictions, lately and in all. The others share a nameless row."""
        total = Counter(now.predictions)
        recent = total - Counter(self._predictions[0])
        names = sorted(total, key=lambda name: (-recent[name], -total[name]))
        rows = [{"name": name, "recent": recent[name], "total": total[name]} for name in names]
        if others := names[_CLASSES_SHOWN:]:
            sums = sum(recent[name] for name in others), sum(total[name] for name in others)
            rows[_CLASSES_SHOWN:] = [{"name": None, "recent": sums[0], "total": sums[1]}]
        return rows


def _point(status: Status) -> dict[str, float | None]:
    return {
        "time": time.time(),
        "accuracy": status.accuracy,
        "lag": status.lag,
        "rate": round(status.rate, 1),
    }
