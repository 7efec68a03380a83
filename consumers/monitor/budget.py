"""Shares one interpreter, and one model lock, between requests and the stream."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus

from streamnb.consumers.monitor.guard import Refusal

SHARE_WHEN_BEHIND = 0.15
SHARE_WHEN_CAUGHT_UP = 0.5
MAX_WAIT_SECONDS = 10.0

_SERVER_SECONDS = 0.0005
"""About what the server spends on a request outside its turn."""
_BURST_SECONDS = 0.05


class Budget:
    """Requests take turns, and rest between them so as to use only their share of the time."""

    def __init__(self, is_behind: Callable[[], bool]) -> None:
        self._is_behind = is_behind
        self._turn = threading.Lock()
        self._paid_at = 0.0

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Raises Refusal only after a long wait: clients that retry quick ones become the load."""
        if not self._turn.acquire(timeout=MAX_WAIT_SECONDS):
            reason = "too many requests are waiting"
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, reason, ("Retry-After", "1"))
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
