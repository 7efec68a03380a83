"""The client interface on confluent-kafka, which wraps librdkafka."""

import base64
import logging
import time
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import repeat
from operator import itemgetter
from typing import Any

import numpy as np
from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec

from streamnb.consumers.kafka.client import (
    TIMEOUT,
    Client,
    Committed,
    Interrupted,
    Moment,
    Reader,
    Rebalanced,
    Topic,
    Writer,
)
from streamnb.consumers.kafka.connection import ClientSettings
from streamnb.consumers.kafka.records import Offsets, Partition, Records
from streamnb.errors import SettingsError, StreamnbError

_CONSUMER = {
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
_PRODUCER = {
    "enable.idempotence": True,
    "partitioner": "murmur2_random",
    "message.max.bytes": 2**20,
    "queue.buffering.max.messages": 0,  # The caller bounds what one commit holds.
    "retry.backoff.ms": 5,
}
_LASTING = {
    KafkaError._AUTHENTICATION,
    KafkaError._UNSUPPORTED_FEATURE,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_REPLICATION_FACTOR,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INVALID_TIMESTAMP,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.POLICY_VIOLATION,
    KafkaError.TOPIC_EXCEPTION,
}
_POLL_RECORDS = 50_000

# Without a logger, librdkafka writes to standard error.
_client_log = logging.getLogger("confluent_kafka")
_client_log.addHandler(logging.NullHandler())


class ConfluentClient(Client):
    def __init__(self, bootstrap: str, settings: ClientSettings) -> None:
        self._bootstrap = bootstrap
        self._settings = settings
        failures: deque[Any] = deque(maxlen=20)
        self._admin = self._open(AdminClient, {"error_cb": failures.append})
        answer, refused = self._admin.describe_cluster(request_timeout=6), False
        while not answer.done() and not refused:
            self._admin.poll(0.005)
            refused = any(
                f.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL) for f in failures
            )
        if refused or answer.exception():
            causes = [f for f in failures if f.code() != KafkaError._ALL_BROKERS_DOWN]
            cause = settings.redact(causes[-1].str() if causes else "timed out")
            raise Interrupted(f"cannot connect to Kafka at {bootstrap}: {cause}")

    def _open(self, kind: Any, defaults: dict[str, Any]) -> Any:
        common = {
            "bootstrap.servers": self._bootstrap,
            "client.id": "streamnb",
            "allow.auto.create.topics": False,
            "socket.nagle.disable": True,
            "reconnect.backoff.max.ms": 1000,
            "logger": _client_log,
        }
        try:
            return kind(common | defaults | self._settings.values)
        except KafkaException as error:
            cause = self._settings.redact(error.args[0].str())
            raise SettingsError(f"wrong Kafka settings: {cause}") from None

    @contextmanager
    def translating(self, doing: str) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            cause = error.args[0]
            kind = StreamnbError if cause.code() in _LASTING else Interrupted
            raise kind(f"cannot {doing}: {self._settings.redact(cause.str())}") from None

    def _answers(self, futures: dict[Any, Any]) -> dict[Any, Any]:
        self._admin.poll(0)  # Its log and error events pile up unless they are served.
        return {key: future.result() for key, future in futures.items()}

    def topic(self, name: str) -> Topic | None:
        with self.translating(f"look up topic {name}"):
            asked = self._admin.describe_topics(TopicCollection([name]), request_timeout=TIMEOUT)
            if _failed_with(asked[name], KafkaError.UNKNOWN_TOPIC_OR_PART):
                return None
            found = self._answers(asked)[name]
        topic_id = base64.urlsafe_b64decode(f"{found.topic_id}==")
        return Topic(name, topic_id.hex() if any(topic_id) else "", len(found.partitions))

    def create_topic(self, name: str, size: int, settings: dict[str, str]) -> None:
        with self.translating(f"create topic {name}"):
            topic = NewTopic(name, size, config=settings)
            asked = self._admin.create_topics([topic], request_timeout=TIMEOUT)
            if not _failed_with(asked[name], KafkaError.TOPIC_ALREADY_EXISTS):
                self._answers(asked)
        deadline = time.monotonic() + TIMEOUT
        while not self._has_leaders(name):
            if time.monotonic() > deadline:
                raise Interrupted(f"topic {name} was created, but is not ready")
            time.sleep(0.05)

    def _has_leaders(self, name: str) -> bool:
        with suppress(Interrupted):
            topic = self.topic(name)
            return bool(topic and self.offsets(topic.partitions, "latest"))
        return False

    def topic_settings(self, name: str) -> dict[str, str]:
        with self.translating(f"read the settings of topic {name}"):
            resource = ConfigResource("topic", name)
            asked = self._admin.describe_configs([resource], request_timeout=TIMEOUT)
            return {key: entry.value for key, entry in self._answers(asked)[resource].items()}

    def offsets(self, partitions: Collection[Partition], at: Moment) -> Offsets:
        if not partitions:
            return {}
        if isinstance(at, str):
            spec = OffsetSpec.earliest() if at == "earliest" else OffsetSpec.latest()
        else:
            spec = OffsetSpec.for_timestamp(max(0, int(at * 1000)))
        # Asked first, so that a record which arrives between the two questions is not passed over.
        ends = {} if isinstance(at, str) else self.offsets(partitions, "latest")
        isolation = IsolationLevel["READ_UNCOMMITTED" if at == "written" else "READ_COMMITTED"]
        with self.translating("list offsets"):
            asked = {TopicPartition(*partition): spec for partition in partitions}
            found = self._answers(
                self._admin.list_offsets(asked, isolation_level=isolation, request_timeout=TIMEOUT)
            )
        return ends | {_partition(p): at.offset for p, at in found.items() if at.offset >= 0}

    def delete_before(self, offsets: Offsets) -> None:
        with self.translating("delete old records"):
            self._answers(self._admin.delete_records(_listed(offsets), request_timeout=TIMEOUT))

    def committed(
        self, group: str, partitions: Collection[Partition], *, settled: bool = True
    ) -> dict[Partition, Committed]:
        if not partitions:
            return {}
        isolation = "read_committed" if settled else "read_uncommitted"
        settings = _CONSUMER | {"group.id": group, "isolation.level": isolation}
        with (
            closing(self._open(Consumer, settings)) as consumer,
            self.translating(f"read the offsets of group {group}"),
        ):
            found = consumer.committed([TopicPartition(*p) for p in partitions], 2 * TIMEOUT)
            for failed in (at for at in found if at.error):
                raise KafkaException(failed.error)
        return {
            _partition(at): Committed(at.offset, at.metadata or "")
            for at in found
            if at.offset >= 0
        }

    def has_members(self, group: str) -> bool:
        with self.translating(f"describe group {group}"):
            asked = self._admin.describe_consumer_groups([group], request_timeout=TIMEOUT)
            if _failed_with(asked[group], KafkaError.GROUP_ID_NOT_FOUND):
                return False
            return bool(self._answers(asked)[group].members)

    def reader(self, group: str | None = None, subscribe: Sequence[str] = ()) -> Reader:
        # This client insists on a group, even for a reader that never uses it.
        consumer = self._open(Consumer, _CONSUMER | {"group.id": group or "streamnb"})
        return _Reader(self, consumer, subscribe)

    def writer(self, transactional_id: str | None = None, timeout: float = TIMEOUT) -> Writer:
        failures: list[Any] = []
        if transactional_id:
            own = {
                "transactional.id": transactional_id,
                "transaction.timeout.ms": int(timeout * 1000),
            }
        else:  # Only a transaction fails by itself when a record does.
            own = {
                "delivery.report.only.error": True,
                "on_delivery": lambda error, _: failures.append(error),
            }
        producer = self._open(Producer, _PRODUCER | own)
        if transactional_id:
            with self.translating("start transactions (--at-least-once needs none)"):
                producer.init_transactions(TIMEOUT)
        return _Writer(self, producer, bool(transactional_id), timeout, failures)

    def close(self) -> None:
        self._admin = None  # It has no close, and disconnects when it is collected.


def _failed_with(future: Any, code: int) -> bool:
    error = future.exception()
    return isinstance(error, KafkaException) and error.args[0].code() == code


def _partition(theirs: Any) -> Partition:
    return Partition(theirs.topic, theirs.partition)


def _listed(offsets: Offsets, mark: str = "") -> list[Any]:
    return [TopicPartition(*partition, offset, mark) for partition, offset in offsets.items()]


class _Reader(Reader):
    def __init__(self, client: ConfluentClient, consumer: Any, subscribe: Sequence[str]) -> None:
        self._client = client
        self.consumer = consumer
        # Kept from the join: an expelled consumer reports no generation, which fences nothing.
        self.identity = consumer.consumer_group_metadata()
        self._positions: Offsets = {}
        self._given: list[Partition] | None = None
        self._member = self._rebalanced = bool(subscribe)
        if subscribe:
            consumer.subscribe(list(subscribe), on_assign=self._assigned, on_revoke=self._revoked)

    def _assigned(self, consumer: Any, partitions: list[Any]) -> None:
        self._given, self._rebalanced = sorted(map(_partition, partitions)), True
        self._joined = consumer.consumer_group_metadata()
        consumer.assign([])  # Nothing is fetched until the caller has said where from.

    def _revoked(self, consumer: Any, partitions: list[Any]) -> None:
        self._given, self._rebalanced = None, True

    def join(self, timeout: float) -> list[Partition] | None:
        deadline = time.monotonic() + timeout
        while self._given is None and time.monotonic() < deadline:
            with self._client.translating("join the group"):
                if (event := self.consumer.poll(0.02)) is not None and event.error():
                    self._note(event)
        if self._given is not None:
            self.identity, self._rebalanced = self._joined, False
        return self._given

    def assign(self, offsets: Offsets) -> None:
        with self._client.translating("read"):
            self.consumer.assign(_listed(offsets))
            self.consumer.resume(_listed(offsets))
        self._positions = dict(offsets)

    def poll(self, timeout: float) -> dict[Partition, Records]:
        with self._client.translating("read"):
            # Given a timeout, consume waits for the whole number.
            messages = self.consumer.consume(_POLL_RECORDS, 0)
            if not messages and timeout and (first := self.consumer.poll(timeout)) is not None:
                messages = [first, *self.consumer.consume(_POLL_RECORDS, 0)]
            if self._rebalanced:
                raise Rebalanced
            if any(errors := list(map(Message.error, messages))):
                for event in [m for m, error in zip(messages, errors, strict=True) if error]:
                    self._note(event)
                messages = [m for m, error in zip(messages, errors, strict=True) if not error]
        polled = _by_partition(messages, {partition.topic for partition in self._positions})
        for partition, records in polled.items():
            self._advance(partition, int(records.offsets[-1]) + 1)
        return polled

    def _note(self, event: Any) -> None:
        code = event.error().code()
        if code == KafkaError._PARTITION_EOF:
            self._advance(Partition(event.topic(), event.partition()), event.offset())
        elif self._member or code != KafkaError.GROUP_AUTHORIZATION_FAILED:
            raise KafkaException(event.error())

    def _advance(self, partition: Partition, offset: int) -> None:
        if partition in self._positions:
            self._positions[partition] = max(self._positions[partition], offset)

    def positions(self) -> Offsets:
        return dict(self._positions)

    def pause(self, partition: Partition, paused: bool) -> None:
        with self._client.translating("read"):
            (self.consumer.pause if paused else self.consumer.resume)([TopicPartition(*partition)])

    def close(self) -> None:
        with suppress(KafkaException):
            self.consumer.close()


def _by_partition(messages: list[Any], assigned: set[str]) -> dict[Partition, Records]:
    if not messages:
        return {}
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
    runs: dict[Partition, list[Records]] = {}
    for start, end in zip([0, *changes], [*changes, len(messages)], strict=True):
        partition = Partition(messages[start].topic(), int(numbers[start]))
        runs.setdefault(partition, []).append(records[start:end])
    return {partition: Records.join(parts) for partition, parts in runs.items()}


class _Writer(Writer):
    def __init__(
        self,
        client: ConfluentClient,
        producer: Any,
        transactional: bool,
        timeout: float,
        failures: list[Any],
    ) -> None:
        self._client = client
        self._producer = producer
        self._transactional = transactional
        self._timeout = timeout
        self._failures = failures
        self._open = False
        self._topics: set[str] = set()

    def _begin(self) -> None:
        if self._transactional and not self._open:
            self._producer.begin_transaction()
            self._open = True

    def send(
        self,
        topic: str,
        values: Sequence[bytes | None],
        keys: Sequence[bytes | None] | None = None,
        partitions: Sequence[int] | None = None,
        times: Sequence[int] | None = None,
    ) -> None:
        with self._client.translating(f"write to topic {topic}"):
            if topic not in self._topics:  # Or it is looked up on a timer, a second later.
                self._producer.list_topics(topic, TIMEOUT)
                self._topics.add(topic)
            self._begin()
            produce = self._producer.produce
            columns = repeat(topic), values, keys or repeat(None), partitions or repeat(-1)
            if times:
                for *record, at in zip(*columns, times, strict=False):
                    produce(*record, timestamp=at)
            else:
                deque(map(produce, *columns), maxlen=0)

    def flush(self) -> None:
        with self._client.translating("write"):
            if self._producer.flush(self._timeout):
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
            if self._failures:
                raise KafkaException(self._failures[0])

    def stage(self, reader: Reader, offsets: Offsets, mark: str = "") -> None:
        assert isinstance(reader, _Reader)
        marked = _listed(offsets, mark)
        with self._client.translating("commit offsets"):
            if self._transactional:
                self._begin()
                self._producer.send_offsets_to_transaction(marked, reader.identity, self._timeout)
            else:
                self.flush()
                reader.consumer.commit(offsets=marked, asynchronous=False)

    def commit(self) -> None:
        if self._open:
            with self._client.translating("commit"):
                self._producer.commit_transaction(self._timeout)
            self._open = False
        else:
            self.flush()

    def close(self) -> None:
        with suppress(KafkaException):
            if self._open:
                self._producer.abort_transaction(1)
        with suppress(KafkaException):
            self._producer.purge(blocking=False)
        self._producer = None
