"""Questions about the cluster, on confluent-kafka."""

import base64
import logging
import re
import time
from collections import deque
from collections.abc import Callable, Collection
from concurrent.futures import wait
from contextlib import suppress
from typing import Any

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec

from streamnb.consumers.kafka.client import TIMEOUT, Committed
from streamnb.consumers.kafka.confluent.reader import CONSUMER, listed
from streamnb.consumers.kafka.remote.admin import EARLIEST, LATEST, Admin, TopicDescription
from streamnb.consumers.kafka.remote.client import CONNECT_SECONDS
from streamnb.consumers.kafka.remote.error_codes import Code
from streamnb.consumers.kafka.remote.settings import ClientSettings
from streamnb.consumers.kafka.remote.timeouts import close_or_abandon
from streamnb.consumers.stream.offsets import Offsets, Partition
from streamnb.errors import Interrupted

_ATTEMPT_SECONDS = 3.0
"""An attempt is short, since it waits this long for a dead broker even once that is replaced."""
_LONGEST_TIMEOUT = 3600.0  # librdkafka allows no more.

# Without a logger, librdkafka writes to standard error.
client_log = logging.getLogger("confluent_kafka")
client_log.addHandler(logging.NullHandler())


class _VersionLog:
    """A logger for librdkafka, which tells a broker's API versions only in its debug lines."""

    def __init__(self) -> None:
        self.newest: dict[int, int] = {}

    def log(self, level: int, template: str, *parts: object) -> None:
        if found := re.search(r"ApiKey .*\((\d+)\) Versions \d+\.\.(\d+)", str(parts[-1])):
            key, version = map(int, found.groups())
            self.newest[key] = min(version, self.newest.get(key, version))
        else:
            client_log.log(level, template, *parts)


class ConfluentAdmin(Admin):
    """Connects, and then asks through librdkafka's admin client, which `opening` makes."""

    def __init__(
        self, bootstrap: str, settings: ClientSettings, opening: Callable[..., Any]
    ) -> None:
        self._open, self._redact = opening, settings.redact
        failures: deque[Any] = deque(maxlen=20)
        versions = _VersionLog()
        debug = ",".join(filter(None, ["feature", settings.values.get("debug")]))
        own = {"error_cb": failures.append, "logger": versions}
        self._admin = opening(AdminClient, own, {"debug": debug})
        if not self._connect(failures):
            causes = [f for f in failures if f.code() != KafkaError._ALL_BROKERS_DOWN]
            cause = settings.redact(causes[-1].str() if causes else "timed out")
            self.close()
            raise Interrupted(f"cannot connect to Kafka at {bootstrap}: {cause}")
        while self._admin.poll(0):
            pass
        self.versions = dict(versions.newest)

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

    def _answers(self, futures: dict[Any, Any], topic: str | None = None) -> dict[Any, Any]:
        """Wait for the admin client's answers. `topic` is one that the question is about."""
        deadline = time.monotonic() + 2 * TIMEOUT
        while wait(futures.values(), 0.5).not_done:
            if time.monotonic() > deadline:
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
            if topic:  # It waits for the last controller that it heard of, until it hears again.
                with suppress(KafkaException):
                    self._admin.list_topics(topic, 1)
        self._admin.poll(0)  # Its log and error events pile up unless they are served.
        try:
            return {key: future.result() for key, future in futures.items()}
        except RuntimeError as error:  # The answer has fewer items than the question.
            raise KafkaException(KafkaError(KafkaError._PARTIAL, str(error))) from None

    def describe_topic(self, name: str) -> TopicDescription:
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

    def create_topic(
        self, name: str, size: int, settings: dict[str, str], replicas: int
    ) -> tuple[int, str]:
        topic = NewTopic(name, size, replicas, config=settings)
        try:
            self._answers(self._admin.create_topics([topic], request_timeout=TIMEOUT), name)
        except KafkaException as error:
            return error.args[0].code(), self._redact(error.args[0].str())
        return 0, ""

    def topic_settings(self, name: str) -> dict[str, str]:
        resource = ConfigResource("topic", name)
        asked = self._admin.describe_configs([resource], request_timeout=TIMEOUT)
        return {key: entry.value for key, entry in self._answers(asked, name)[resource].items()}

    def list_offsets(self, partitions: Collection[Partition], time: int, stable: bool) -> Offsets:
        ends = {EARLIEST: OffsetSpec.earliest(), LATEST: OffsetSpec.latest()}
        spec = ends.get(time) or OffsetSpec.for_timestamp(time)
        isolation = IsolationLevel["READ_COMMITTED" if stable else "READ_UNCOMMITTED"]
        asked = {TopicPartition(*partition): spec for partition in partitions}
        answers = self._admin.list_offsets(
            asked, isolation_level=isolation, request_timeout=_ATTEMPT_SECONDS
        )
        return {_partition(p): at.offset for p, at in self._answers(answers).items()}

    def delete_before(self, offsets: Offsets) -> Collection[Partition]:
        asked = self._admin.delete_records(listed(offsets), request_timeout=TIMEOUT)
        return [_partition(p) for p, at in self._answers(asked).items() if at.low_watermark >= 0]

    def committed(
        self, group: str, partitions: Collection[Partition], stable: bool
    ) -> dict[Partition, Committed]:
        isolation = "read_committed" if stable else "read_uncommitted"
        settings = CONSUMER | {"group.id": group, "isolation.level": isolation}
        consumer = self._open(Consumer, settings)
        try:
            found = consumer.committed([TopicPartition(*p) for p in partitions], TIMEOUT)
        finally:
            close_or_abandon("consumer", consumer.close)
        for failed in (at for at in found if at.error):
            raise KafkaException(failed.error)
        return {_partition(at): Committed(at.offset, _mark(at)) for at in found}

    def has_members(self, group: str) -> bool:
        # librdkafka aborts the process if it finds the coordinator after its own timeout.
        asked = self._admin.describe_consumer_groups([group], request_timeout=_LONGEST_TIMEOUT)
        if wait(asked.values(), _ATTEMPT_SECONDS).not_done:
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
        try:
            return bool(self._answers(asked)[group].members)
        except KafkaException as error:
            if error.args[0].code() == Code.GROUP_ID_NOT_FOUND:
                return False
            raise

    def close(self) -> None:
        close_or_abandon("admin client", lambda: self._admin.__exit__(None, None, None))


def _mark(committed: Any) -> str:
    try:
        return committed.metadata or ""
    except UnicodeDecodeError:  # It reads past the end of what other programs wrote.
        return ""


def _partition(theirs: Any) -> Partition:
    return Partition(theirs.topic, theirs.partition)
