"""Reading and group membership on confluent-kafka."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

import numpy as np
from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from streamnb.consumers.kafka.client import TIMEOUT, Reader
from streamnb.consumers.kafka.records import Records
from streamnb.consumers.kafka.remote.client import RemoteClient
from streamnb.consumers.kafka.remote.error_codes import Code, error_for
from streamnb.consumers.kafka.remote.timeouts import close_or_abandon
from streamnb.consumers.stream.offsets import Offsets, Partition
from streamnb.errors import Rebalanced

CONSUMER = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "isolation.level": "read_committed",
    "auto.offset.reset": "error",
    "enable.partition.eof": True,  # The one way to learn of markers at the end of a partition.
    "check.crcs": True,
    "partition.assignment.strategy": "range",
    "session.timeout.ms": int(TIMEOUT * 1000),
    "heartbeat.interval.ms": 500,
    "topic.metadata.refresh.interval.ms": 30_000,
    "fetch.wait.max.ms": 100,
    "fetch.queue.backoff.ms": 5,
}
_POLL_RECORDS = 50_000
_AT_ONCE = 1000  # This many messages stay in the processor's cache while their columns are read.
_UNREADABLE = (KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION, KafkaError._NOT_IMPLEMENTED)


def listed(offsets: Offsets, mark: str = "") -> list[Any]:
    return [TopicPartition(*partition, offset, mark) for partition, offset in offsets.items()]


class ConfluentReader(Reader):
    """Reads through librdkafka's consumer, and keeps the positions itself."""

    def __init__(self, client: RemoteClient, consumer: Any, subscribe: Sequence[str]) -> None:
        self._translating = client.translating
        self.consumer = consumer
        # Kept from the join: an expelled consumer reports no generation, which fences nothing.
        self.identity = consumer.consumer_group_metadata()
        self._positions: Offsets = {}
        self._given: list[Partition] | None = None
        self._member = self._rebalanced = bool(subscribe)
        self._closing = False
        if subscribe:
            consumer.subscribe(list(subscribe), on_assign=self._assigned, on_revoke=self._revoked)

    def _assigned(self, consumer: Any, partitions: list[Any]) -> None:
        if self._closing:  # The group may have been left already, and then has no metadata.
            return
        self._given = sorted(Partition(p.topic, p.partition) for p in partitions)
        self._rebalanced, self._joined = True, consumer.consumer_group_metadata()
        consumer.assign([])  # Nothing is fetched until the caller has said where from.

    def _revoked(self, consumer: Any, partitions: list[Any]) -> None:
        self._given, self._rebalanced = None, True

    def join(self, timeout: float) -> list[Partition] | None:
        deadline = time.monotonic() + timeout
        while self._given is None and time.monotonic() < deadline:
            with self._translating("join the group"):
                if (event := self.consumer.poll(0.02)) is not None and event.error():
                    self._note(event)
        if self._given is not None:
            self.identity, self._rebalanced = self._joined, False
        return self._given

    def assign(self, offsets: Offsets) -> None:
        with self._translating("read"):
            self.consumer.assign(listed(offsets))
            self.consumer.resume(listed(offsets))
        self._positions = dict(offsets)

    def poll(self, timeout: float) -> dict[Partition, Records]:
        runs: dict[Partition, list[Records]] = {}
        topics = {partition.topic for partition in self._positions}
        for turn in range(_POLL_RECORDS // _AT_ONCE):
            messages, is_all = self._consume(0 if turn else timeout)
            for partition, records in _runs(messages, topics):
                runs.setdefault(partition, []).append(records)
                self._advance(partition, int(records.offsets[-1]) + 1)
            if is_all:
                break
        return {partition: Records.join(parts) for partition, parts in runs.items()}

    def _consume(self, timeout: float) -> tuple[list[Any], bool]:
        """Return some messages, and whether they were all that had been fetched."""
        with self._translating("read"):
            # Given a timeout, consume waits for the whole number.
            messages = self.consumer.consume(_AT_ONCE, 0)
            if not messages and timeout and (first := self.consumer.poll(timeout)) is not None:
                messages = [first, *self.consumer.consume(_AT_ONCE, 0)]
            if self._rebalanced:
                raise Rebalanced
            is_all = len(messages) < _AT_ONCE
            if any(errors := list(map(Message.error, messages))):
                for event in [m for m, error in zip(messages, errors, strict=True) if error]:
                    self._note(event)
                messages = [m for m, error in zip(messages, errors, strict=True) if not error]
        return messages, is_all

    def _note(self, event: Any) -> None:
        code = event.error().code()
        if code == KafkaError._PARTITION_EOF:
            self._advance(Partition(event.topic(), event.partition()), event.offset())
        elif code in _UNREADABLE:
            partition = Partition(event.topic(), event.partition())
            place = f"read {partition} at offset {event.offset()}"
            raise error_for(Code.CORRUPT_MESSAGE, place, event.error().str())
        elif self._member or code != KafkaError.GROUP_AUTHORIZATION_FAILED:
            raise KafkaException(event.error())

    def _advance(self, partition: Partition, offset: int) -> None:
        if partition in self._positions:
            self._positions[partition] = max(self._positions[partition], offset)

    def positions(self) -> Offsets:
        return dict(self._positions)

    def pause(self, partition: Partition, paused: bool) -> None:
        with self._translating("read"):
            (self.consumer.pause if paused else self.consumer.resume)([TopicPartition(*partition)])

    def close(self) -> None:
        self._closing = True
        with suppress(KafkaException):
            close_or_abandon("consumer", self.consumer.close)


def _runs(messages: list[Any], assigned: set[str]) -> Iterator[tuple[Partition, Records]]:
    if not messages:
        return
    records = Records.of(
        map(Message.offset, messages),
        map(itemgetter(1), map(Message.timestamp, messages)),
        map(Message.key, messages),
        list(map(Message.value, messages)),
    )
    numbers = np.fromiter(map(Message.partition, messages), np.int32, len(messages))
    differs = numbers[1:] != numbers[:-1]
    if len(assigned) > 1:
        topics = np.fromiter(map(Message.topic, messages), object, len(messages))
        differs |= topics[1:] != topics[:-1]
    changes = np.flatnonzero(differs) + 1
    for start, end in zip([0, *changes], [*changes, len(messages)], strict=True):
        yield Partition(messages[start].topic(), int(numbers[start])), records[start:end]
