"""Settings, errors and questions about the cluster, on confluent-kafka."""

import base64
import logging
import time
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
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
    Topic,
    Writer,
)
from streamnb.consumers.kafka.confluent.reader import ConfluentReader, listed
from streamnb.consumers.kafka.confluent.writer import ConfluentWriter
from streamnb.consumers.kafka.connection import ClientSettings
from streamnb.consumers.kafka.records import Offsets, Partition
from streamnb.errors import SettingsError, StreamnbError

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
PRODUCER = {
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
    def _translating(self, doing: str) -> Iterator[None]:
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
        with self._translating(f"look up topic {name}"):
            asked = self._admin.describe_topics(TopicCollection([name]), request_timeout=TIMEOUT)
            if _failed_with(asked[name], KafkaError.UNKNOWN_TOPIC_OR_PART):
                return None
            found = self._answers(asked)[name]
        topic_id = base64.urlsafe_b64decode(f"{found.topic_id}==")
        return Topic(name, topic_id.hex() if any(topic_id) else "", len(found.partitions))

    def create_topic(
        self, name: str, size: int, settings: dict[str, str], replicas: int | None = None
    ) -> None:
        with self._translating(f"create topic {name}"):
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
        with self._translating(f"read the settings of topic {name}"):
            resource = ConfigResource("topic", name)
            asked = self._admin.describe_configs([resource], request_timeout=TIMEOUT)
            return {key: entry.value for key, entry in self._answers(asked)[resource].items()}

    def list_offsets(self, partitions: Collection[Partition], at: Moment) -> Offsets:
        if isinstance(at, str):
            spec = OffsetSpec.earliest() if at == "earliest" else OffsetSpec.latest()
        else:
            spec = OffsetSpec.for_timestamp(max(0, int(at * 1000)))
        isolation = IsolationLevel["READ_UNCOMMITTED" if at == "written" else "READ_COMMITTED"]
        with self._translating("list offsets"):
            asked = {TopicPartition(*partition): spec for partition in partitions}
            found = self._answers(
                self._admin.list_offsets(asked, isolation_level=isolation, request_timeout=TIMEOUT)
            )
        return {_partition(p): at.offset for p, at in found.items()}

    def delete_before(self, offsets: Offsets) -> None:
        with self._translating("delete old records"):
            self._answers(self._admin.delete_records(listed(offsets), request_timeout=TIMEOUT))

    def committed(
        self, group: str, partitions: Collection[Partition], *, settled: bool = True
    ) -> dict[Partition, Committed]:
        if not partitions:
            return {}
        isolation = "read_committed" if settled else "read_uncommitted"
        settings = CONSUMER | {"group.id": group, "isolation.level": isolation}
        with (
            closing(self._open(Consumer, settings)) as consumer,
            self._translating(f"read the offsets of group {group}"),
        ):
            found = consumer.committed([TopicPartition(*p) for p in partitions], 2 * TIMEOUT)
            for failed in (at for at in found if at.error):
                raise KafkaException(failed.error)
        return {_partition(at): Committed(at.offset, _mark(at)) for at in found if at.offset >= 0}

    def has_members(self, group: str) -> bool:
        with self._translating(f"describe group {group}"):
            asked = self._admin.describe_consumer_groups([group], request_timeout=TIMEOUT)
            if _failed_with(asked[group], KafkaError.GROUP_ID_NOT_FOUND):
                return False
            return bool(self._answers(asked)[group].members)

    def reader(self, group: str | None = None, subscribe: Sequence[str] = ()) -> Reader:
        # This client insists on a group, even for a reader that never uses it.
        consumer = self._open(Consumer, CONSUMER | {"group.id": group or "streamnb"})
        return ConfluentReader(self._translating, consumer, subscribe)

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
        producer = self._open(Producer, PRODUCER | own)
        if transactional_id:
            with self._translating("start transactions (--at-least-once needs none)"):
                producer.init_transactions(TIMEOUT)
        return ConfluentWriter(
            self._translating, producer, bool(transactional_id), timeout, failures
        )

    def close(self) -> None:
        self._admin = None  # It has no close, and disconnects when it is collected.


def _failed_with(future: Any, code: int) -> bool:
    error = future.exception()
    return isinstance(error, KafkaException) and error.args[0].code() == code


def _mark(committed: Any) -> str:
    try:
        return committed.metadata or ""
    except UnicodeDecodeError:  # It reads past the end of what other programs wrote.
        return ""


def _partition(theirs: Any) -> Partition:
    return Partition(theirs.topic, theirs.partition)
