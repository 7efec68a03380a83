"""The daemon's one source of time, so that a simulation can run it on another."""

import threading
import time
from concurrent.futures import Executor

from streamnb.support.threads import Helpers


class Clock:
    """The machine's time, and the ways in which the daemon lets time pass."""

    def time(self) -> float:
        """Return the time in epoch seconds."""
        return time.time()

    def monotonic(self) -> float:
        """Return a count of seconds that never goes back, for deadlines and intervals."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def wait(self, event: threading.Event, timeout: float) -> bool:
        """Block until `event` is set or `timeout` seconds pass. Return whether it is set."""
        return event.wait(timeout)

    def background(self, name: str) -> Executor:
        """Return a thread for work that goes on beside the stream, and may wait on this clock."""
        return Helpers(name)


SYSTEM_CLOCK = Clock()
