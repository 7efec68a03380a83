"""What the writers of both client libraries share."""

import time
from abc import abstractmethod
from typing import Any

from streamnb.consumers.kafka.client import MIN_IN_SYNC, Writer
from streamnb.consumers.kafka.remote.client import RemoteClient
from streamnb.errors import Interrupted, StreamnbError

_CHECK_SECONDS = 1.0
_STARTING = "start transactions (a broker may be away, or a topic short of replicas in sync)"


class RemoteWriter(Writer):
    """Wraps a library's producer. A transaction begins at its first write, so none idles."""

    def __init__(
        self, client: RemoteClient, producer: Any, transactional: bool, timeout: float
    ) -> None:
        self._translating, self._check_topics = client.translating, client.check_topics
        self._producer, self._transactional, self._timeout = producer, transactional, timeout
        self._open = False
        self._known: set[str] = set()
        self._written: set[str] = set()  # The topics written to since the last commit.

    def start(self) -> Writer:
        """Fence earlier producers with this transactional id, if there is one, and return self."""
        if self._transactional:
            try:
                with self._translating(_STARTING):
                    self._init_transactions()
            except StreamnbError:
                self.close()
                raise
        return self

    @abstractmethod
    def _init_transactions(self) -> None: ...

    @abstractmethod
    def _fetch_metadata(self, topic: str) -> None: ...

    @abstractmethod
    def _delivered(self, timeout: float) -> bool:
        """Wait until every record has been taken or refused. Return whether that was in time."""

    @abstractmethod
    def _commit_transaction(self) -> None: ...

    def commit(self) -> None:
        self.flush()
        if self._open:
            with self._translating(self._doing("commit")):
                self._commit_transaction()
            self._open = False
        self._written.clear()

    def _begin(self) -> None:
        if self._transactional and not self._open:
            self._producer.begin_transaction()
            self._open = True

    def _begin_writing(self, topic: str) -> None:
        if topic not in self._known:
            self._check_topics([topic])
            self._fetch_metadata(topic)
            self._known.add(topic)
        self._written.add(topic)
        self._begin()

    def _doing(self, action: str) -> str:
        """Name an action with the topics written, since a refused record can fail any later one."""
        topics = ", ".join(sorted(self._written))
        return f"{action} (writing to {topics})" if topics else action

    def _await_delivery(self) -> None:
        """Wait for delivery. Both libraries retry in silence, so ask the cluster about a delay."""
        deadline = time.monotonic() + self._timeout
        while not self._delivered(_CHECK_SECONDS):
            late = time.monotonic() > deadline
            self._check_topics(self._written, replicas=late)
            if late:
                raise Interrupted(
                    f"cannot {self._doing('deliver records')}: no answer in {self._timeout:g} s; "
                    f"a broker is away, or fewer replicas are in sync than {MIN_IN_SYNC}"
                )
