"""Settings and errors on kafka-python."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, errors
from kafka.coordinator.assignors.range import RangePartitionAssignor

from streamnb.consumers.kafka.client import MAX_REQUEST_BYTES, TIMEOUT, Reader, Writer
from streamnb.consumers.kafka.kafka_python.admin import KafkaPythonAdmin
from streamnb.consumers.kafka.kafka_python.bootstrap import Bootstrap
from streamnb.consumers.kafka.kafka_python.failures import ConnectionFailures, code_of
from streamnb.consumers.kafka.kafka_python.reader import KafkaPythonReader
from streamnb.consumers.kafka.kafka_python.settings import keywords
from streamnb.consumers.kafka.kafka_python.writer import KafkaPythonWriter
from streamnb.consumers.kafka.remote.client import CONNECT_SECONDS, RemoteClient
from streamnb.consumers.kafka.remote.error_codes import error_for
from streamnb.consumers.kafka.remote.settings import ClientSettings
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
    """Opens kafka-python's clients with streamnb's settings, and translates their errors."""

    def __init__(self, bootstrap: str, settings: ClientSettings) -> None:
        self._bootstrap = Bootstrap(bootstrap)
        self._redact = settings.redact
        self._given = keywords(settings)
        logger, failures = logging.getLogger("kafka"), ConnectionFailures()
        # At DEBUG it logs whole requests, with passwords and messages in them.
        logger.setLevel(max(logger.getEffectiveLevel(), logging.INFO))
        logger.addHandler(failures)
        try:
            admin = self._open(KafkaAdminClient, {})
        except Interrupted as error:
            cause = self._redact(failures.cause or error)
            if "socket disconnected" in cause:  # A refusal can be lost as the broker hangs up.
                cause += "; check -X security.protocol and the authentication settings"
            raise Interrupted(f"cannot connect to Kafka at {bootstrap}: {cause}") from None
        finally:
            logger.removeHandler(failures)
        super().__init__(bootstrap, KafkaPythonAdmin(admin))

    def _open(self, kind: Any, defaults: dict[str, Any]) -> Any:
        settings = COMMON | defaults | self._given
        known = {key: value for key, value in settings.items() if key in kind.DEFAULT_CONFIG}
        try:
            with self.translating("connect"):
                return self._bootstrap.open(kind, known)
        except (ValueError, TypeError, OSError) as error:
            raise SettingsError(f"wrong Kafka settings: {self._redact(error)}") from None

    @contextmanager
    def translating(self, doing: str) -> Iterator[None]:
        try:
            yield
        except errors.KafkaConfigurationError as error:
            raise SettingsError(f"wrong Kafka settings: {self._redact(error)}") from None
        except (errors.KafkaError, TimeoutError) as error:
            raise error_for(code_of(error), doing, self._redact(error)[:300]) from None

    def reader(self, group: str | None = None, subscribe: Sequence[str] = ()) -> Reader:
        consumer = self._open(KafkaConsumer, CONSUMER | {"group_id": group})
        return KafkaPythonReader(self, consumer, subscribe)

    def _writer(self, transactional_id: str | None, timeout: float) -> Writer:
        own = {"transactional_id": transactional_id, "transaction_timeout_ms": int(timeout * 1000)}
        producer = self._open(KafkaProducer, PRODUCER | own)
        return KafkaPythonWriter(self, producer, bool(transactional_id), timeout).start()
