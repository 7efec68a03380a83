"""Reading and group membership on kafka-python."""

import time
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any

from kafka import ConsumerRebalanceListener, TopicPartition, errors

from streamnb.consumers.kafka.client import TIMEOUT, Reader
from streamnb.consumers.kafka.kafka_python.batches import PartitionRecords
from streamnb.consumers.kafka.records import Records
from streamnb.consumers.kafka.remote.client import RemoteClient
from streamnb.consumers.stream.offsets import Offsets, Partition
from streamnb.errors import Interrupted, Rebalanced


class KafkaPythonReader(Reader, ConsumerRebalanceListener):  # type: ignore[misc]
    """Reads through kafka-python's consumer, whose IO thread tells it of each rebalance."""

    def __init__(self, client: RemoteClient, consumer: Any, subscribe: Sequence[str]) -> None:
        self._translating = client.translating
        self.consumer = consumer
        consumer._fetcher.PartitionRecords = PartitionRecords
        self._topics = subscribe
        self._joined: Any = None
        # Kept from the join: an expelled consumer reports no generation, which fences nothing.
        self.identity = consumer.group_metadata()
        if subscribe:
            consumer.subscribe(list(subscribe), listener=self)

    def on_partitions_revoked(self, revoked: Any) -> None:
        self._joined = None

    def on_partitions_assigned(self, assigned: Any) -> None:
        self._joined = self.consumer.group_metadata()

    def join(self, timeout: float) -> list[Partition] | None:
        self._await_metadata()
        # The public poll would go on to fetch, before the caller has said where from.
        coordinator = self.consumer._coordinator
        if coordinator.rejoining:
            coordinator.request_rejoin()
        with self._translating("join the group"):
            stable = coordinator.poll(timeout_ms=timeout * 1000)
        if not stable or self._joined is None:
            return None
        self.identity = self._joined
        return sorted(Partition(*partition) for partition in self.consumer.assignment())

    def _await_metadata(self) -> None:
        """Wait to hear of every topic, since a group's leader assigns only those it knows."""
        cluster, deadline = self.consumer._cluster, time.monotonic() + TIMEOUT
        while unknown := [name for name in self._topics if not cluster.partitions_for_topic(name)]:
            if time.monotonic() > deadline:
                raise Interrupted(f"cannot join the group: no broker describes topic {unknown[0]}")
            cluster.request_update()
            time.sleep(0.01)

    def assign(self, offsets: Offsets) -> None:
        if not self._topics:
            self.consumer.assign([TopicPartition(*partition) for partition in offsets])
        for partition, offset in offsets.items():
            self.consumer.seek(TopicPartition(*partition), offset)
            self.pause(partition, False)

    def poll(self, timeout: float) -> dict[Partition, Records]:
        self._check_membership()
        with self._translating("read"):
            try:
                polled = self.consumer.poll(timeout * 1000)
            except errors.NoOffsetForPartitionError:
                self._check_membership()
                raise
        self._check_membership()
        return {
            Partition(*partition): Records.of(
                map(attrgetter("offset"), records),
                map(attrgetter("timestamp"), records),
                map(attrgetter("key"), records),
                list(map(attrgetter("value"), records)),
            )
            for partition, records in polled.items()
        }

    def _check_membership(self) -> None:
        if self._topics and (
            self._joined is not self.identity or self.consumer._coordinator.need_rejoin()
        ):
            raise Rebalanced

    def positions(self) -> Offsets:
        # The public position() checks every partition on each call, and may block.
        consumed = self.consumer._subscription.all_consumed_offsets()
        return {Partition(*partition): at.offset for partition, at in consumed.items()}

    def pause(self, partition: Partition, paused: bool) -> None:
        (self.consumer.pause if paused else self.consumer.resume)(TopicPartition(*partition))

    def close(self) -> None:
        with suppress(errors.KafkaError):
            self.consumer.close(autocommit=False, timeout_ms=1000)
