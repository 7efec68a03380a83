"""Writing and transactions on kafka-python."""

import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import repeat
from operator import attrgetter
from typing import Any

from kafka import OffsetAndMetadata, TopicPartition, errors

from streamnb.consumers.kafka.client import Reader
from streamnb.consumers.kafka.kafka_python.failures import code_of
from streamnb.consumers.kafka.kafka_python.reader import KafkaPythonReader
from streamnb.consumers.kafka.remote.error_codes import LASTING
from streamnb.consumers.kafka.remote.timeouts import call_with_timeout
from streamnb.consumers.kafka.remote.writer import RemoteWriter
from streamnb.consumers.stream.offsets import Offsets

_TimeKeyValue = tuple[int, bytes | None, bytes | None]


class KafkaPythonWriter(RemoteWriter):
    """Writes through kafka-python's producer."""

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self._sent: list[Any] = []

    def _init_transactions(self) -> None:
        self._producer.init_transactions()

    def _fetch_metadata(self, topic: str) -> None:
        self._producer.partitions_for(topic)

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
            times = times or [int(time.time() * 1000)] * len(values)
            records = zip(times, keys or repeat(None), values, strict=False)
            placed = zip(partitions or repeat(None), records, strict=False)
            if partitions and self._transactional:
                runs = defaultdict(list)
                for number, record in placed:
                    runs[number].append(record)
                for number, run in runs.items():
                    self._send_run(TopicPartition(topic, number), run)
            else:
                for number, record in placed:
                    self._send_one(topic, number, record)

    def _send_one(self, topic: str, number: int | None, record: _TimeKeyValue) -> None:
        at, key, value = record
        try:
            self._sent.append(self._producer.send(topic, value, key, None, number, at))
        except ValueError as error:
            if "partition" not in str(error):
                raise
            # Its metadata came from a broker that is behind, or the topic has been replaced.
            raise errors.UnknownTopicOrPartitionError(str(error)) from None

    def _send_run(self, partition: Any, run: list[_TimeKeyValue]) -> None:
        """Open each record batch with `send`, and append the rest to it, which is much cheaper.

        They get no futures, which a transaction can do without: any failed batch aborts it.
        """
        accumulator, records = self._producer._accumulator, iter(run)
        record = next(records, None)
        while record:
            self._send_one(partition.topic, partition.partition, record)
            with accumulator._tp_lock(partition):
                if batches := accumulator._batches[partition]:
                    append = batches[-1].records.append
                    record = next((record for record in records if append(*record) is None), None)
                else:
                    record = next(records, None)

    def flush(self) -> None:
        sent, self._sent = self._sent, []
        if sent:
            with self._translating(self._doing("deliver records")):
                self._await_delivery()
                if failures := list(filter(None, map(attrgetter("exception"), sent))):
                    # The sound records of a refused batch fail too, but do not say why.
                    manager = self._producer._transaction_manager
                    failures += filter(None, [manager and manager.last_error])
                    raise next((e for e in failures if code_of(e) in LASTING), failures[0])

    def _delivered(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            # The second error comes when a batch that it waits for is split, being too large.
            with suppress(errors.KafkaTimeoutError, errors.UnknownError):
                self._producer.flush(0.25)
                return True
        return False

    def stage(self, reader: Reader, offsets: Offsets, mark: str = "") -> None:
        assert isinstance(reader, KafkaPythonReader)
        self.flush()
        ended = f"{mark}\0"  # As confluent-kafka writes it, which reads past the end of any other.
        marked = {TopicPartition(*p): OffsetAndMetadata(at, ended, -1) for p, at in offsets.items()}
        with self._translating(self._doing("commit offsets")):
            if self._transactional:
                self._begin()
                send = self._producer.send_offsets_to_transaction
                call_with_timeout(self._timeout, send, marked, reader.identity)
            else:
                reader.consumer.commit(marked, self._timeout * 1000)

    def _commit_transaction(self) -> None:
        self._open = False  # After a commit that failed, `close` does not try to abort.
        call_with_timeout(self._timeout, self._producer.commit_transaction)

    def close(self) -> None:
        if self._open:
            with suppress(errors.KafkaError, TimeoutError):
                call_with_timeout(1, self._producer.abort_transaction)
        try:
            self._producer.close(timeout=0)
        except errors.KafkaError:
            # Its close gives up when the flush does, and would leave the sender retrying for ever.
            self._producer._sender.force_close()
            self._producer._closed = True
