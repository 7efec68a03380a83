"""Writing and transactions on confluent-kafka."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import repeat
from typing import Any

from confluent_kafka import KafkaException

from streamnb.consumers.kafka.client import TIMEOUT, Reader
from streamnb.consumers.kafka.confluent.reader import ConfluentReader, listed
from streamnb.consumers.kafka.remote.timeouts import call_with_timeout, close_or_abandon
from streamnb.consumers.kafka.remote.writer import RemoteWriter
from streamnb.consumers.stream.offsets import Offsets


class ConfluentWriter(RemoteWriter):
    """Writes through librdkafka's producer."""

    failures: Sequence[Any] = ()
    """The errors of refused records. Only a transaction fails by itself when a record does."""

    def _init_transactions(self) -> None:
        self._producer.init_transactions(TIMEOUT)

    def _fetch_metadata(self, topic: str) -> None:
        self._producer.list_topics(topic, TIMEOUT)  # Or it is looked up on a timer, a second later.

    def _delivered(self, timeout: float) -> bool:
        return not self._producer.flush(timeout)

    def send(
        self,
        topic: str,
        values: Sequence[bytes | None],
        keys: Sequence[bytes | None] | None = None,
        partitions: Sequence[int] | None = None,
        times: Sequence[int] | None = None,
    ) -> None:
        with self._translating(f"write to topic {topic}"):
            self._begin_writing(topic)
            produce = self._producer.produce
            columns = repeat(topic), values, keys or repeat(None), partitions or repeat(-1)
            if times:
                for *record, at in zip(*columns, times, strict=False):
                    produce(*record, timestamp=at)
            else:
                deque(map(produce, *columns), maxlen=0)

    def flush(self) -> None:
        with self._translating(self._doing("deliver records")):
            self._await_delivery()
            if self.failures:
                raise KafkaException(self.failures[0])

    def stage(self, reader: Reader, offsets: Offsets, mark: str = "") -> None:
        assert isinstance(reader, ConfluentReader)
        marked = listed(offsets, mark)
        with self._translating(self._doing("commit offsets")):
            if self._transactional:
                self._begin()
                # It ignores its timeout, and waits for ever for a coordinator that has shut down.
                send = self._producer.send_offsets_to_transaction
                call_with_timeout(self._timeout, send, marked, reader.identity, self._timeout)
            else:
                self.flush()
                commit = partial(reader.consumer.commit, offsets=marked, asynchronous=False)
                call_with_timeout(self._timeout, commit)

    def _commit_transaction(self) -> None:
        self._producer.commit_transaction(self._timeout)

    def close(self) -> None:
        if self._producer is None:
            return
        with suppress(KafkaException):
            if self._open:
                self._producer.abort_transaction(1)
        with suppress(KafkaException):
            self._producer.purge(blocking=False)
        # Its own close would wait to abort. It disconnects when the last reference to it goes.
        last, self._producer = [self._producer], None
        close_or_abandon("producer", last.clear)
