"""Opening kafka-python's clients through whichever bootstrap server answers first."""

from concurrent.futures import Future, as_completed
from contextlib import suppress
from typing import Any

from kafka import errors
from kafka.net.compat import KafkaNetClient

from streamnb.support.threads import Helpers

_HEAD_START = 0.5  # Seconds that a server has before the next is tried too.
_ALL_STARTED = 3.0


class Bootstrap:
    """Tries several servers at once. kafka-python may spend all its time waiting for one."""

    def __init__(self, servers: str) -> None:
        self._servers = servers.replace(" ", "").strip(",").split(",")

    def open(self, kind: Any, settings: dict[str, Any]) -> Any:
        """Return a connected admin client, consumer or producer, or raise the first error."""
        servers, threads = self._servers, Helpers("connect", len(self._servers))
        attempts: dict[Future[Any], str] = {}
        winner, head_start = None, min(_HEAD_START, _ALL_STARTED / len(servers))
        try:
            for server in servers:
                attempts[threads.submit(_open, kind, settings, server)] = server
                if winner := _first_success(attempts, head_start):
                    break
            winner = winner or _first_success(attempts, None) or next(iter(attempts))
            self._servers = sorted(servers, key=attempts[winner].__ne__)
            return winner.result()
        finally:
            threads.shutdown(wait=False)
            for loser in attempts.keys() - {winner}:
                loser.add_done_callback(_close)


def _first_success(attempts: dict[Future[Any], str], timeout: float | None) -> Future[Any] | None:
    """Return the first attempt to succeed, or None if all fail or `timeout` passes."""
    with suppress(TimeoutError):
        finished = as_completed(attempts, timeout)
        return next((each for each in finished if not each.exception()), None)
    return None


def _open(kind: Any, settings: dict[str, Any], server: str) -> Any:
    networks = []

    def new_network(**config: Any) -> Any:
        networks.append(network := KafkaNetClient(**config))
        # The library takes this setting, but does not pass it on to where it counts.
        network.cluster.config["allow_auto_create_topics"] = False
        return network

    try:
        return kind(**settings, bootstrap_servers=[server], kafka_client=new_network)
    except errors.KafkaError:
        for network in networks:  # Or each failure would leave a thread and its sockets behind.
            network.close()
        raise


def _close(attempt: Future[Any]) -> None:
    if not attempt.exception():
        attempt.result().close()
