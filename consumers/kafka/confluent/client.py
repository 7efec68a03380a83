"""Settings and errors on confluent-kafka."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer

from streamnb.consumers.kafka.client import MAX_REQUEST_BYTES, Reader, Writer
from streamnb.consumers.kafka.confluent.admin import ConfluentAdmin, client_log
from streamnb.consumers.kafka.confluent.reader import CONSUMER, ConfluentReader
from streamnb.consumers.kafka.confluent.writer import ConfluentWriter
from streamnb.consumers.kafka.remote.client import RemoteClient
from streamnb.consumers.kafka.remote.error_codes import Code, error_for
from streamnb.consumers.kafka.remote.settings import ClientSettings
from streamnb.errors import Interrupted, SettingsError

PRODUCER = {
    "enable.idempotence": True,
    "partitioner": "murmur2_random",
    "message.max.bytes": MAX_REQUEST_BYTES,
    "queue.buffering.max.messages": 0,  # The caller bounds what one commit holds.
    "retry.backoff.ms": 5,
}
# librdkafka's own errors that mean the same as one of the protocol's.
_EQUIVALENTS = {
    KafkaError._AUTHENTICATION: Code.SASL_AUTHENTICATION_FAILED,
    KafkaError._UNSUPPORTED_FEATURE: Code.UNSUPPORTED_VERSION,
}


class ConfluentClient(RemoteClient):
    """Opens librdkafka's clients with streamnb's settings, and translates their errors."""

    def __init__(self, bootstrap: str, settings: ClientSettings) -> None:
        self._bootstrap = bootstrap
        self._given = settings
        super().__init__(bootstrap, ConfluentAdmin(bootstrap, settings, self._open))

    def _open(
        self, kind: Any, defaults: dict[str, Any], fixed: dict[str, Any] | None = None
    ) -> Any:
        common = {
            "bootstrap.servers": self._bootstrap,
            "client.id": "streamnb",
            "allow.auto.create.topics": False,
            "socket.nagle.disable": True,
            "reconnect.backoff.max.ms": 1000,
            "logger": client_log,
        }
        try:
            return kind(common | defaults | self._given.values | (fixed or {}))
        except KafkaException as error:
            cause = self._given.redact(error.args[0].str())
            raise SettingsError(f"wrong Kafka settings: {cause}") from None

    @contextmanager
    def translating(self, doing: str) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            cause = error.args[0]
            code = _EQUIVALENTS.get(cause.code(), cause.code())
            raise error_for(code, doing, self._given.redact(cause.str())) from None
        except TimeoutError as error:
            raise Interrupted(f"cannot {doing}: {error}") from None

    def reader(self, group: str | None = None, subscribe: Sequence[str] = ()) -> Reader:
        # This client insists on a group, even for a reader that never uses it.
        consumer = self._open(Consumer, CONSUMER | {"group.id": group or "streamnb"})
        return ConfluentReader(self, consumer, subscribe)

    def _writer(self, transactional_id: str | None, timeout: float) -> Writer:
        failures: list[Any] = []
        if transactional_id:
            own = {
                "transactional.id": transactional_id,
                "transaction.timeout.ms": int(timeout * 1000),
            }
        else:
            own = {
                "delivery.report.only.error": True,
                "on_delivery": lambda error, _: failures.append(error),
            }
        producer = self._open(Producer, PRODUCER | own)
        writer = ConfluentWriter(self, producer, bool(transactional_id), timeout)
        writer.failures = failures
        return writer.start()
