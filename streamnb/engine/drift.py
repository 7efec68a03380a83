"""Notices when a model's error rate changes."""

from collections.abc import Iterable

# The engine of `river.drift.ADWIN`, whose package takes over half a second to import.
from river._river_rust.drift import AdaptiveWindowing

MAX_HISTORY = 2048
_SCALE = 5.0
"""ADWIN allows for single values that span 0 to 1. A block's mean varies far less than that."""


class DriftDetector:
    """ADWIN on the mean error of blocks of messages. `history` is its whole state."""

    def __init__(self, history: Iterable[float] = ()) -> None:
        self._restart(list(history))

    def _restart(self, history: list[float]) -> None:
        self.history = history
        self._adwin = AdaptiveWindowing(
            delta=0.002, clock=1, max_buckets=5, min_window_length=5, grace_period=10
        )
        for error in history:
            self._adwin.update(_SCALE * error)

    def update(self, error: float) -> bool:
        """Take the next block. True if the error has risen; a model that improves is not adrift."""
        if self._adwin.update(_SCALE * error):
            before = _SCALE * sum(self.history) / max(len(self.history), 1)
            risen: bool = self._adwin.get_total() / self._adwin.get_width() > before
            self._restart([])
            return risen
        if len(self.history) + 1 < MAX_HISTORY:
            self.history.append(error)
        else:
            self._restart([*self.history[MAX_HISTORY // 2 :], error])
        return False
