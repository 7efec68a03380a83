"""A time limit for calls into the client libraries that have none, or that overrun their own."""

from collections.abc import Callable
from concurrent.futures import wait
from typing import Any

from streamnb.support.log import log
from streamnb.support.threads import Helpers

_CLOSE_SECONDS = 5.0


def call_with_timeout(timeout: float, call: Callable[..., object], *arguments: Any) -> None:
    """Make a call on another thread. Raise TimeoutError, and leave it there, if it is late."""
    thread = Helpers("watched")
    done = thread.submit(call, *arguments)
    thread.shutdown(wait=False)
    if wait([done], timeout).not_done:
        raise TimeoutError(f"no answer in {timeout:g} s")
    done.result()


def close_or_abandon(what: str, close: Callable[[], object]) -> None:
    """Close one of librdkafka's clients, which may wait long for a broker that has gone."""
    try:
        call_with_timeout(_CLOSE_SECONDS, close)
    except TimeoutError:
        log.warning("Going on without waiting any longer for Kafka's %s to close.", what)
