"""Shares one interpreter, and one model lock, between requests and the stream."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from streamnb.consumers.monitor.exchange import unavailable

SHARE_WHEN_BEHIND = 0.15
SHARE_WHEN_CAUGHT_UP = 0.5
MAX_WAIT_SECONDS = 10.0

_SERVER_SECONDS = 0.0005  # The server spends about this long on a request outside its turn.
_BURST_SECONDS = 0.05


class Budget:
    """Requests take turns, and rest between them so as to use only their share of the time."""

    def __init__(self, is_behind: Callable[[], bool]) -> None:
        self._is_behind = is_behind
        self._turn = threading.Lock()
        self._paid_at = 0.0

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Wait for a turn. Refuse only late: clients that retry quick refusals become the load."""
        if not self._turn.acquire(timeout=MAX_WAIT_SECONDS):
            raise unavailable("too many requests are waiting")
        time.sleep(max(0, self._paid_at - _BURST_SECONDS - time.monotonic()))
        # Processor time, because waiting for the stream costs the stream nothing.
        started, used = time.monotonic(), time.thread_time()
        try:
            yield
        finally:
            cost = time.thread_time() - used + _SERVER_SECONDS
            share = SHARE_WHEN_BEHIND if self._is_behind() else SHARE_WHEN_CAUGHT_UP
            self._paid_at = max(self._paid_at, started) + cost / share
            self._turn.release()
