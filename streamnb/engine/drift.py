"""Notices when a model's error rate rises."""

import functools
from collections.abc import Iterable
from importlib import machinery, util
from typing import Any

MAX_HISTORY = 2048
_SCALE = 5.0
"""ADWIN allows for single values that span 0 to 1. A block's mean varies far less than that."""


@functools.cache
def adwin_class() -> Any:
    """Return `river.drift.ADWIN`, if possible without the rest of its package.

    The other detectors and their data sets import most of scipy, which takes over half a second.
    """
    package = util.find_spec("river.drift")
    folders = package.submodule_search_locations if package else None
    spec = machinery.PathFinder.find_spec("river.drift.adwin", folders)
    if spec and spec.loader:
        spec.loader.exec_module(module := util.module_from_spec(spec))
        return module.ADWIN
    from river.drift import ADWIN

    return ADWIN


class DriftDetector:
    """Runs ADWIN on the mean error of blocks of messages. `history` is its whole state."""

    def __init__(self, history: Iterable[float] = ()) -> None:
        self.history = list(history)
        self._adwin: Any = None  # Made from the history when it is next needed.

    def update(self, error: float) -> bool:
        """Take the next block, and return whether the error has risen. A fall is not drift."""
        adwin, self._adwin = self._adwin, None
        if adwin is None:
            adwin = adwin_class()(clock=1)
            for earlier in self.history:
                adwin.update(_SCALE * earlier)
        adwin.update(_SCALE * error)
        if adwin.drift_detected:
            before = _SCALE * sum(self.history) / max(len(self.history), 1)
            self.history = []
            return bool(adwin.estimation > before)
        if len(self.history) + 1 < MAX_HISTORY:
            self.history.append(error)
            self._adwin = adwin
        else:
            self.history = [*self.history[MAX_HISTORY // 2 :], error]
        return False
