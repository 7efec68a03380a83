"""Settings, errors and questions about the cluster, on confluent-kafka."""

import base64
import logging
import re
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import wait
from contextlib import contextmanager, suppress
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
    MAX_REQUEST_BYTES,
    TIMEOUT,
    Committed,
    Moment,
    Reader,
    Writer,
)
from streamnb.consumers.kafka.confluent.reader import ConfluentReader, listed
from streamnb.consumers.kafka.confluent.writer import ConfluentWriter
from streamnb.consumers.kafka.remote.client import CONNECT_SECONDS, RemoteClient, TopicDescription
from streamnb.consumers.kafka.remote.error_codes import Code, error_for
from streamnb.consumers.kafka.remote.settings import ClientSettings
from streamnb.consumers.kafka.remote.timeouts import close_or_abandon
from streamnb.consumers.kafka.remote.versions import ApiVersions
from streamnb.consumers.stream.offsets import Offsets, Partition
from streamnb.errors import Interrupted, SettingsError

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
    "message.max.bytes": MAX_REQUEST_BYTES,
    "queue.buffering.max.messages": 0,  # The caller bounds what one commit holds.
    "retry.backoff.ms": 5,
}
_ATTEMPT_SECONDS = 3.0
"""Short, since a request waits all this time for a dead broker, even once it has been replaced."""
# librdkafka's own errors that mean the same as one of the protocol's.
_EQUIVALENTS = {
    KafkaError._AUTHENTICATION: Code.SASL_AUTHENTICATION_FAILED,
    KafkaError._UNSUPPORTED_FEATURE: Code.UNSUPPORTED_VERSION,
}

# Without a logger, librdkafka writes to standard error.
_client_log = logging.getLogger("confluent_kafka")
_client_log.addHandler(logging.NullHandler())


class _VersionLog:
    """A logger for librdkafka, which tells a broker's API versions only in its debug lines."""

    def __init__(self) -> None:
        self.newest: dict[int, int] = {}

    def log(self, level: int, template: str, *parts: object) -> None:
        if found := re.search(r"ApiKey .*\((\d+)\) Versions \d+\.\.(\d+)", str(parts[-1])):
            key, version = map(int, found.groups())
            self.newest[key] = min(version, self.newest.get(key, version))
        else:
            _client_log.log(level, template, *parts)


class ConfluentClient(RemoteClient):
    def __init__(self, bootstrap: str, settings: ClientSettings) -> None:
        self._bootstrap = bootstrap
        self._given = settings
        failures: deque[Any] = deque(maxlen=20)
        versions = _VersionLog()
        debug = ",".join(filter(None, ["feature", settings.values.get("debug")]))
        own = {"error_cb": failures.append, "logger": versions}
        self._admin = self._open(AdminClient, own, {"debug": debug})
        if not self._connect(failures):
            causes = [f for f in failures if f.code() != KafkaError._ALL_BROKERS_DOWN]
            cause = settings.redact(causes[-1].str() if causes else "timed out")
            self.close()
            raise Interrupted(f"cannot connect to Kafka at {bootstrap}: {cause}")
        while self._admin.poll(0):
            pass
        super().__init__(bootstrap, ApiVersions(dict(versions.newest)))

    def _connect(self, failures: Collection[Any]) -> bool:
        """Return whether a broker answers, as soon as one has answered or refused."""
        answer = self._admin.describe_cluster(request_timeout=CONNECT_SECONDS)
        while not answer.done():
            self._admin.poll(0.005)
            if any(f.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL) for f in failures):
                return False
            # That request goes to one broker, which may be dead. Any broker tells the cluster's id.
            with suppress(KafkaException):
                if self._admin.cluster_id(timeout=0.001):
                    return True
        return not answer.exception()

    def _open(
        self, kind: Any, defaults: dict[str, Any], fixed: dict[str, Any] | None = None
    ) -> Any:
        common = {
            "bootstrap.servers": self._bootstrap,
            "client.id": "streamnb",
            "allow.auto.create.topics": False,
            "socket.nagle.disable": True,
            "reconnect.backoff.max.ms": 1000,
            "logger": _client_log,
        }
        try:
            return kind(common | defaults | self._given.values | (fixed or {}))
        except KafkaException as error:
            cause = self._given.redact(error.args[0].str())
            raise SettingsError(f"wrong Kafka settings: {cause}") from None

    @contextmanager
    def _translating(self, doing: str) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            cause = error.args[0]
            code = _EQUIVALENTS.get(cause.code(), cause.code())
            raise error_for(code, doing, self._given.redact(cause.str())) from None
        except TimeoutError as error:
            raise Interrupted(f"cannot {doing}: {error}") from None

    def _answers(self, futures: dict[Any, Any], topic: str | None = None) -> dict[Any, Any]:
        """Wait for the admin client's answers. `topic` is one that the question is about."""
        deadline = self.clock.monotonic() + 2 * TIMEOUT
        while wait(futures.values(), 0.5).not_done:
            if self.clock.monotonic() > deadline:
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
            if topic:  # It waits for the last controller that it heard of, until it hears again.
                with suppress(KafkaException):
                    self._admin.list_topics(topic, 1)
        self._admin.poll(0)  # Its log and error events pile up unless they are served.
        try:
            return {key: future.result() for key, future in futures.items()}
        except RuntimeError as error:  # The answer has fewer items than the question.
            raise KafkaException(KafkaError(KafkaError._PARTIAL, str(error))) from None

    def _describe(self, name: str) -> TopicDescription:
        with self._translating(f"look up topic {name}"):
            cluster = self._admin.list_topics(name, _ATTEMPT_SECONDS)
            if name not in cluster.topics:
                raise KafkaException(KafkaError(KafkaError._PARTIAL))
            if (error := cluster.topics[name].error) is not None:
                if error.code() == Code.UNKNOWN_TOPIC_OR_PARTITION:
                    return TopicDescription(len(cluster.brokers), None, {})
                raise KafkaException(error)
            # Only this request tells the topic's id.
            asked = self._admin.describe_topics(TopicCollection([name]), request_timeout=TIMEOUT)
            topic_id = base64.urlsafe_b64decode(f"{self._answers(asked, name)[name].topic_id}==")
        partitions = cluster.topics[name].partitions.values()
        return TopicDescription.of(
            len(cluster.brokers),
            name,
            topic_id.hex() if any(topic_id) else "",
            [(p.id, len(p.replicas), len(p.isrs)) for p in partitions],
        )

    def _create(
        self, name: str, size: int, settings: dict[str, str], replicas: int
    ) -> tuple[int, str]:
        topic = NewTopic(name, size, replicas, config=settings)
        try:
            self._answers(self._admin.create_topics([topic], request_timeout=TIMEOUT), name)
        except KafkaException as error:
            return error.args[0].code(), self._given.redact(error.args[0].str())
        return 0, ""

    def _settings(self, name: str) -> dict[str, str]:
        with self._translating(f"read the settings of topic {name}"):
            resource = ConfigResource("topic", name)
            asked = self._admin.describe_configs([resource], request_timeout=TIMEOUT)
            return {key: entry.value for key, entry in self._answers(asked, name)[resource].items()}

    def list_offsets(self, partitions: Collection[Partition], at: Moment) -> Offsets:
        if isinstance(at, str):
            spec = OffsetSpec.earliest() if at == "earliest" else OffsetSpec.latest()
        else:
            spec = OffsetSpec.for_timestamp(max(0, int(at * 1000)))
        isolation = IsolationLevel["READ_UNCOMMITTED" if at == "written" else "READ_COMMITTED"]
        with self._translating("list offsets"):
            asked = {TopicPartition(*partition): spec for partition in partitions}
            answers = self._admin.list_offsets(
                asked, isolation_level=isolation, request_timeout=_ATTEMPT_SECONDS
            )
            found = self._answers(answers)
        return {_partition(p): at.offset for p, at in found.items()}

    def _delete_before(self, offsets: Offsets) -> Collection[Partition]:
        with self._translating("delete old records"):
            asked = self._admin.delete_records(listed(offsets), request_timeout=TIMEOUT)
            return [
                _partition(p) for p, at in self._answers(asked).items() if at.low_watermark >= 0
            ]

    def _committed(
        self, group: str, partitions: Collection[Partition], stable: bool
    ) -> dict[Partition, Committed]:
        isolation = "read_committed" if stable else "read_uncommitted"
        settings = CONSUMER | {"group.id": group, "isolation.level": isolation}
        consumer = self._open(Consumer, settings)
        with self._translating(f"read the offsets of group {group}"):
            try:
                found = consumer.committed([TopicPartition(*p) for p in partitions], TIMEOUT)
            finally:
                close_or_abandon("consumer", consumer.close)
            for failed in (at for at in found if at.error):
                raise KafkaException(failed.error)
        return {_partition(at): Committed(at.offset, _mark(at)) for at in found}

    def _has_members(self, group: str) -> bool:
        with self._translating(f"describe group {group}"):
            asked = self._admin.describe_consumer_groups([group], request_timeout=_ATTEMPT_SECONDS)
            try:
                return bool(self._answers(asked)[group].members)
            except KafkaException as error:
                if error.args[0].code() == Code.GROUP_ID_NOT_FOUND:
                    return False
                raise

    def reader(self, group: str | None = None, subscribe: Sequence[str] = ()) -> Reader:
        # This client insists on a group, even for a reader that never uses it.
        consumer = self._open(Consumer, CONSUMER | {"group.id": group or "streamnb"})
        return ConfluentReader(self._translating, consumer, subscribe)

    def _writer(self, transactional_id: str | None, timeout: float) -> Writer:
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
        return ConfluentWriter(
            self._translating,
            self._check_topics,
            self._open(Producer, PRODUCER | own),
            bool(transactional_id),
            timeout,
            failures,
        ).start()

    def close(self) -> None:
        close_or_abandon("admin client", lambda: self._admin.__exit__(None, None, None))


def _mark(committed: Any) -> str:
    try:
        return committed.metadata or ""
    except UnicodeDecodeError:  # It reads past the end of what other programs wrote.
        return ""


def _partition(theirs: Any) -> Partition:
    return Partition(theirs.topic, theirs.partition)
