"""Settings, errors and questions about the cluster, on kafka-python."""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from kafka import (
    KafkaAdminClient,
    KafkaConsumer,
    KafkaProducer,
    errors,
)
from kafka.admin import OffsetSpec
from kafka.coordinator.assignors.range import RangePartitionAssignor

from streamnb.consumers.kafka.client import (
    MAX_REQUEST_BYTES,
    TIMEOUT,
    Committed,
    Moment,
    Reader,
    Writer,
)
from streamnb.consumers.kafka.kafka_python.bootstrap import Bootstrap
from streamnb.consumers.kafka.kafka_python.failures import ConnectionFailures, code_of
from streamnb.consumers.kafka.kafka_python.reader import KafkaPythonReader
from streamnb.consumers.kafka.kafka_python.requests import Requests
from streamnb.consumers.kafka.kafka_python.settings import keywords
from streamnb.consumers.kafka.kafka_python.writer import KafkaPythonWriter
from streamnb.consumers.kafka.remote.client import CONNECT_SECONDS, RemoteClient, TopicDescription
from streamnb.consumers.kafka.remote.error_codes import error_for
from streamnb.consumers.kafka.remote.settings import ClientSettings
from streamnb.consumers.kafka.remote.versions import ApiVersions
from streamnb.consumers.stream.offsets import Offsets, Partition
from streamnb.errors import Interrupted, SettingsError

_MILLISECONDS = int(TIMEOUT * 1000)
COMMON = {
    "client_id": "streamnb",
    "bootstrap_timeout_ms": int(CONNECT_SECONDS * 1000),
    "request_timeout_ms": _MILLISECONDS,
    "reconnect_backoff_max_ms": 1000,
    "metrics_enabled": False,
}
CONSUMER = {
    "enable_auto_commit": False,
    "isolation_level": "read_committed",
    "auto_offset_reset": "none",
    "partition_assignment_strategy": (RangePartitionAssignor,),
    "session_timeout_ms": _MILLISECONDS,
    "heartbeat_interval_ms": 500,
    "metadata_max_age_ms": 30_000,
    "fetch_max_wait_ms": 100,
    "fetch_max_bytes": 8 * 2**20,
    # A partition that is left half drained misses the next fetch, and so waits that fetch out.
    "max_poll_records": 2**31,
}
PRODUCER = {
    "batch_size": 2**18,
    "max_request_size": MAX_REQUEST_BYTES,
    "linger_ms": 1000,  # Every commit flushes.
    "max_block_ms": _MILLISECONDS,
    # A transaction that follows another closely is told to retry, after this long.
    "retry_backoff_ms": 5,
}


class KafkaPythonClient(RemoteClient):
    def __init__(self, bootstrap: str, settings: ClientSettings) -> None:
        self._bootstrap = Bootstrap(bootstrap)
        self._redact = settings.redact
        self._given = keywords(settings)
        logger, failures = logging.getLogger("kafka"), ConnectionFailures()
        # At DEBUG it logs whole requests, with passwords and messages in them.
        logger.setLevel(max(logger.getEffectiveLevel(), logging.INFO))
        logger.addHandler(failures)
        try:
            self._admin = self._open(KafkaAdminClient, {})
        except Interrupted as error:
            cause = self._redact(failures.cause or error)
            if "socket disconnected" in cause:  # A refusal can be lost as the broker hangs up.
                cause += "; check -X security.protocol and the authentication settings"
            raise Interrupted(f"cannot connect to Kafka at {bootstrap}: {cause}") from None
        finally:
            logger.removeHandler(failures)
        self._requests = Requests(self._admin._manager)
        super().__init__(bootstrap, ApiVersions(self._requests.newest_versions()))

    def _open(self, kind: Any, defaults: dict[str, Any]) -> Any:
        settings = COMMON | defaults | self._given
        known = {key: value for key, value in settings.items() if key in kind.DEFAULT_CONFIG}
        try:
            with self._translating("connect"):
                return self._bootstrap.open(kind, known)
        except (ValueError, TypeError, OSError) as error:
            raise SettingsError(f"wrong Kafka settings: {self._redact(error)}") from None

    @contextmanager
    def _translating(self, doing: str) -> Iterator[None]:
        try:
            yield
        except errors.KafkaConfigurationError as error:
            raise SettingsError(f"wrong Kafka settings: {self._redact(error)}") from None
        except (errors.KafkaError, TimeoutError) as error:
            raise error_for(code_of(error), doing, self._redact(error)[:300]) from None

    def _forget_brokers(self) -> None:
        self._requests.refresh_brokers()

    def _describe(self, name: str) -> TopicDescription:
        with self._translating(f"look up topic {name}"):
            return self._requests.describe_topic(name)

    def _create(
        self, name: str, size: int, settings: dict[str, str], replicas: int
    ) -> tuple[int, str]:
        with self._translating(f"create topic {name}"):
            return self._requests.create_topic(name, size, settings, replicas)

    def _settings(self, name: str) -> dict[str, str]:
        with self._translating(f"read the settings of topic {name}"):
            return self._requests.topic_settings(name)

    def list_offsets(self, partitions: Collection[Partition], at: Moment) -> Offsets:
        if isinstance(at, str):
            moment = OffsetSpec.EARLIEST if at == "earliest" else OffsetSpec.LATEST
        else:
            moment = max(0, int(at * 1000))
        with self._translating("list offsets"):
            return self._requests.list_offsets(partitions, moment, committed_only=at != "written")

    def _delete_before(self, offsets: Offsets) -> Collection[Partition]:
        with self._translating("delete old records"):
            return self._requests.delete_before(offsets)

    def _committed(
        self, group: str, partitions: Collection[Partition], stable: bool
    ) -> dict[Partition, Committed]:
        with self._translating(f"read the offsets of group {group}"):
            return self._requests.committed(group, partitions, stable)

    def _has_members(self, group: str) -> bool:
        with self._translating(f"describe group {group}"):
            return self._requests.has_members(group)

    def reader(self, group: str | None = None, subscribe: Sequence[str] = ()) -> Reader:
        consumer = self._open(KafkaConsumer, CONSUMER | {"group_id": group})
        return KafkaPythonReader(self._translating, consumer, subscribe)

    def _writer(self, transactional_id: str | None, timeout: float) -> Writer:
        own = {"transactional_id": transactional_id, "transaction_timeout_ms": int(timeout * 1000)}
        producer = self._open(KafkaProducer, PRODUCER | own)
        return KafkaPythonWriter(self._translating, self._check_topics, producer, timeout).start()

    def close(self) -> None:
        self._admin.close()
