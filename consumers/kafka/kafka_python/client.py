"""Settings, errors and questions about the cluster, on kafka-python."""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

from kafka import (
    KafkaAdminClient,
    KafkaConsumer,
    KafkaProducer,
    TopicPartition,
    errors,
)
from kafka.admin import ConfigResource, OffsetSpec
from kafka.coordinator.assignors.range import RangePartitionAssignor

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
from streamnb.consumers.kafka.connection import KAFKA_PYTHON_NAMES, ClientSettings
from streamnb.consumers.kafka.kafka_python.reader import KafkaPythonReader
from streamnb.consumers.kafka.kafka_python.writer import KafkaPythonWriter
from streamnb.consumers.kafka.records import Offsets, Partition
from streamnb.errors import SettingsError, StreamnbError

_MILLISECONDS = int(TIMEOUT * 1000)
COMMON = {
    "client_id": "streamnb",
    "bootstrap_timeout_ms": 6000,
    "request_timeout_ms": _MILLISECONDS,
    "reconnect_backoff_max_ms": 1000,
    "allow_auto_create_topics": False,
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
    "linger_ms": 1000,  # Every commit flushes.
    "max_block_ms": _MILLISECONDS,
    # A transaction that follows another closely is told to retry, after this long.
    "retry_backoff_ms": 5,
}
_LASTING = (
    errors.AuthorizationError,
    errors.SaslAuthenticationFailedError,
    errors.IncompatibleBrokerVersion,
    errors.InvalidReplicationFactorError,
    errors.InvalidSessionTimeoutError,
    errors.InvalidTopicError,
    errors.InvalidTimestampError,
    errors.InvalidRecordError,
    errors.InvalidTransactionTimeoutError,
    errors.MessageSizeTooLargeError,
    errors.PolicyViolationError,
    errors.UnsupportedVersionError,
)


class _ConnectionFailures(logging.Handler):
    """kafka-python only logs why it could not connect, and raises a bare timeout."""

    cause = ""

    def emit(self, record: logging.LogRecord) -> None:
        if str(record.msg).startswith("Bootstrap connection") and isinstance(record.args, tuple):
            error = record.args[1]
            # The first, because the last attempt is usually cut short by the deadline.
            if not self.cause or isinstance(error, errors.SaslAuthenticationFailedError):
                self.cause = str(error)


class KafkaPythonClient(Client):
    def __init__(self, bootstrap: str, settings: ClientSettings) -> None:
        self._bootstrap = bootstrap
        self._redact = settings.redact
        self._given = dict(_typed(key, value) for key, value in settings.values.items())
        logger, failures = logging.getLogger("kafka"), _ConnectionFailures()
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

    def _open(self, kind: Any, defaults: dict[str, Any]) -> Any:
        settings = {**COMMON, "bootstrap_servers": self._bootstrap.replace(" ", "").split(",")}
        settings |= defaults | self._given
        try:
            with self._translating("connect"):
                return kind(**{k: v for k, v in settings.items() if k in kind.DEFAULT_CONFIG})
        except (ValueError, TypeError, OSError) as error:
            raise SettingsError(f"wrong Kafka settings: {self._redact(error)}") from None

    @contextmanager
    def _translating(self, doing: str) -> Iterator[None]:
        try:
            yield
        except errors.KafkaConfigurationError as error:
            raise SettingsError(f"wrong Kafka settings: {self._redact(error)}") from None
        except (errors.KafkaError, TimeoutError) as error:
            # A producer that has failed once reports the cause only as text.
            lasting = isinstance(error, _LASTING) or any(
                name in str(error) for name in ("AuthorizationFailed", "MessageSizeTooLarge")
            )
            kind = StreamnbError if lasting else Interrupted
            raise kind(f"cannot {doing}: {self._redact(error)[:300]}") from None

    def topic(self, name: str) -> Topic | None:
        with self._translating(f"look up topic {name}"):
            (found,) = self._admin.describe_topics([name])
            if found["error_code"] == errors.UnknownTopicOrPartitionError.errno:
                return None
            if found["error_code"]:
                raise errors.for_code(found["error_code"])()
        topic_id = str(found.get("topic_id") or "").replace("-", "")
        return Topic(name, topic_id, len(found["partitions"]))

    def create_topic(
        self, name: str, size: int, settings: dict[str, str], replicas: int | None = None
    ) -> None:
        with self._translating(f"create topic {name}"):
            with suppress(errors.TopicAlreadyExistsError):
                self._admin.create_topics({name: {"num_partitions": size, "configs": settings}})
            self._admin.wait_for_topics([name])

    def topic_settings(self, name: str) -> dict[str, str]:
        with self._translating(f"read the settings of topic {name}"):
            found = self._admin.describe_configs([ConfigResource("topic", name)], False, "all")
        return {key: setting["value"] for key, setting in found["topic"][name].items()}

    def list_offsets(self, partitions: Collection[Partition], at: Moment) -> Offsets:
        if isinstance(at, str):
            spec = OffsetSpec.EARLIEST if at == "earliest" else OffsetSpec.LATEST
        else:
            spec = max(0, int(at * 1000))
        isolation = "read_uncommitted" if at == "written" else "read_committed"
        with self._translating("list offsets"):
            asked = {TopicPartition(*partition): spec for partition in partitions}
            found = self._admin.list_partition_offsets(asked, isolation)
        return {Partition(*p): at.offset for p, at in found.items()}

    def delete_before(self, offsets: Offsets) -> None:
        with self._translating("delete old records"):
            self._admin.delete_records({TopicPartition(*p): o for p, o in offsets.items()})

    def committed(
        self, group: str, partitions: Collection[Partition], *, settled: bool = True
    ) -> dict[Partition, Committed]:
        # Only a consumer can ask for settled offsets, and only its coordinator for many at once.
        isolation = "read_committed" if settled else "read_uncommitted"
        settings = CONSUMER | {"group_id": group, "isolation_level": isolation}
        with (
            closing(self._open(KafkaConsumer, settings)) as consumer,
            self._translating(f"read the offsets of group {group}"),
        ):
            asked = [TopicPartition(*partition) for partition in partitions]
            found = consumer._coordinator.fetch_committed_offsets(asked, 2 * _MILLISECONDS)
            if found is None:
                raise TimeoutError("timed out")
        return {
            Partition(*p): Committed(at.offset, (at.metadata or "").rstrip("\0"))
            for p, at in found.items()
        }

    def has_members(self, group: str) -> bool:
        with self._translating(f"describe group {group}"):
            return bool(self._admin.describe_groups([group])[group]["members"])

    def reader(self, group: str | None = None, subscribe: Sequence[str] = ()) -> Reader:
        consumer = self._open(KafkaConsumer, CONSUMER | {"group_id": group})
        return KafkaPythonReader(self._translating, consumer, subscribe)

    def writer(self, transactional_id: str | None = None, timeout: float = TIMEOUT) -> Writer:
        own = {"transactional_id": transactional_id, "transaction_timeout_ms": int(timeout * 1000)}
        return KafkaPythonWriter(
            self._translating, self._open(KafkaProducer, PRODUCER | own), timeout
        )

    def close(self) -> None:
        self._admin.close()


def _typed(key: str, value: str) -> tuple[str, Any]:
    """A -X setting as kafka-python's keyword, with the type of that keyword's default."""
    name = KAFKA_PYTHON_NAMES.get(key, key).replace(".", "_")
    defaults = KafkaConsumer.DEFAULT_CONFIG | KafkaProducer.DEFAULT_CONFIG
    if name not in defaults:
        raise SettingsError(f"-X {key} is not a setting of kafka-python")
    try:
        if isinstance(defaults[name], bool):
            return name, {"true": True, "false": False}[value.lower()]
        if isinstance(defaults[name], int | float) or name.endswith("_bytes"):
            return name, int(value)
    except (KeyError, ValueError):
        kind = "true or false" if isinstance(defaults[name], bool) else "a whole number"
        raise SettingsError(f"-X {key} must be {kind}") from None
    if name == "sasl_oauth_token_provider":
        from pkgutil import resolve_name

        try:
            return name, resolve_name(value)()
        except (ImportError, AttributeError, ValueError) as error:
            raise SettingsError(f"-X {key} must name a class as module:Class: {error}") from None
    return name, value.upper() if name in ("security_protocol", "sasl_mechanism") else value
