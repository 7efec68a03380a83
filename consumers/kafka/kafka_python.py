"""The client interface on kafka-python."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from itertools import repeat
from operator import attrgetter
from typing import Any

from kafka import (
    ConsumerRebalanceListener,
    KafkaAdminClient,
    KafkaConsumer,
    KafkaProducer,
    OffsetAndMetadata,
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
    Rebalanced,
    Topic,
    Writer,
)
from streamnb.consumers.kafka.connection import KAFKA_PYTHON_NAMES, ClientSettings
from streamnb.consumers.kafka.records import Offsets, Partition, Records
from streamnb.errors import SettingsError, StreamnbError

_Record = tuple[int, bytes | None, bytes | None]

_MILLISECONDS = int(TIMEOUT * 1000)
_COMMON = {
    "client_id": "streamnb",
    "bootstrap_timeout_ms": 6000,
    "request_timeout_ms": _MILLISECONDS,
    "reconnect_backoff_max_ms": 1000,
    "allow_auto_create_topics": False,
    "metrics_enabled": False,
}
_CONSUMER = {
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
_PRODUCER = {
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
            # The first, because the last attempt is usually cut short by the deadline.
            if not self.cause or isinstance(record.args[1], errors.SaslAuthenticationFailedError):
                self.cause = str(record.args[1])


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
        settings = {**_COMMON, "bootstrap_servers": self._bootstrap.replace(" ", "").split(",")}
        settings |= defaults | self._given
        try:
            with self.translating("connect"):
                return kind(**{k: v for k, v in settings.items() if k in kind.DEFAULT_CONFIG})
        except (ValueError, TypeError, OSError) as error:
            raise SettingsError(f"wrong Kafka settings: {self._redact(error)}") from None

    @contextmanager
    def translating(self, doing: str) -> Iterator[None]:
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
        with self.translating(f"look up topic {name}"):
            (found,) = self._admin.describe_topics([name])
            if found["error_code"] == errors.UnknownTopicOrPartitionError.errno:
                return None
            if found["error_code"]:
                raise errors.for_code(found["error_code"])()
        topic_id = str(found.get("topic_id") or "").replace("-", "")
        return Topic(name, topic_id, len(found["partitions"]))

    def create_topic(self, name: str, size: int, settings: dict[str, str]) -> None:
        with self.translating(f"create topic {name}"):
            with suppress(errors.TopicAlreadyExistsError):
                self._admin.create_topics({name: {"num_partitions": size, "configs": settings}})
            self._admin.wait_for_topics([name])

    def topic_settings(self, name: str) -> dict[str, str]:
        with self.translating(f"read the settings of topic {name}"):
            found = self._admin.describe_configs([ConfigResource("topic", name)], False, "all")
        return {key: setting["value"] for key, setting in found["topic"][name].items()}

    def offsets(self, partitions: Collection[Partition], at: Moment) -> Offsets:
        if isinstance(at, str):
            spec = OffsetSpec.EARLIEST if at == "earliest" else OffsetSpec.LATEST
        else:
            spec = max(0, int(at * 1000))
        # Asked first, so that a record which arrives between the two questions is not passed over.
        ends = {} if isinstance(at, str) else self.offsets(partitions, "latest")
        isolation = "read_uncommitted" if at == "written" else "read_committed"
        with self.translating("list offsets"):
            asked = {TopicPartition(*partition): spec for partition in partitions}
            found = self._admin.list_partition_offsets(asked, isolation)
        return ends | {Partition(*p): at.offset for p, at in found.items() if at.offset >= 0}

    def delete_before(self, offsets: Offsets) -> None:
        with self.translating("delete old records"):
            self._admin.delete_records({TopicPartition(*p): o for p, o in offsets.items()})

    def committed(
        self, group: str, partitions: Collection[Partition], *, settled: bool = True
    ) -> dict[Partition, Committed]:
        # Only a consumer can ask for settled offsets, and only its coordinator for many at once.
        isolation = "read_committed" if settled else "read_uncommitted"
        settings = _CONSUMER | {"group_id": group, "isolation_level": isolation}
        with (
            closing(self._open(KafkaConsumer, settings)) as consumer,
            self.translating(f"read the offsets of group {group}"),
        ):
            asked = [TopicPartition(*partition) for partition in partitions]
            found = consumer._coordinator.fetch_committed_offsets(asked, 2 * _MILLISECONDS)
            if found is None:
                raise TimeoutError("timed out")
        return {Partition(*p): Committed(at.offset, at.metadata or "") for p, at in found.items()}

    def has_members(self, group: str) -> bool:
        with self.translating(f"describe group {group}"):
            return bool(self._admin.describe_groups([group])[group]["members"])

    def reader(self, group: str | None = None, subscribe: Sequence[str] = ()) -> Reader:
        consumer = self._open(KafkaConsumer, _CONSUMER | {"group_id": group})
        return _Reader(self, consumer, subscribe)

    def writer(self, transactional_id: str | None = None, timeout: float = TIMEOUT) -> Writer:
        own = {"transactional_id": transactional_id, "transaction_timeout_ms": int(timeout * 1000)}
        return _Writer(self, self._open(KafkaProducer, _PRODUCER | own), timeout)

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


class _Membership(ConsumerRebalanceListener):  # type: ignore[misc]
    """Runs on the client's IO thread, so it only records what happened."""

    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer
        self.joined: Any = None

    def on_partitions_revoked(self, revoked: Any) -> None:
        self.joined = None

    def on_partitions_assigned(self, assigned: Any) -> None:
        self.joined = self._consumer.group_metadata()


class _Reader(Reader):
    def __init__(self, client: KafkaPythonClient, consumer: Any, subscribe: Sequence[str]) -> None:
        self._client = client
        self.consumer = consumer
        self._membership = _Membership(consumer) if subscribe else None
        # Kept from the join: an expelled consumer reports no generation, which fences nothing.
        self.identity = consumer.group_metadata()
        if subscribe:
            consumer.subscribe(list(subscribe), listener=self._membership)

    def join(self, timeout: float) -> list[Partition] | None:
        assert self._membership
        # The public poll would go on to fetch, before the caller has said where from.
        coordinator = self.consumer._coordinator
        if coordinator.rejoining:
            coordinator.request_rejoin()
        with self._client.translating("join the group"):
            stable = coordinator.poll(timeout_ms=timeout * 1000)
        if not stable or self._membership.joined is None:
            return None
        self.identity = self._membership.joined
        return sorted(Partition(*partition) for partition in self.consumer.assignment())

    def assign(self, offsets: Offsets) -> None:
        if not self._membership:
            self.consumer.assign([TopicPartition(*partition) for partition in offsets])
        for partition, offset in offsets.items():
            self.consumer.seek(TopicPartition(*partition), offset)
            self.pause(partition, False)

    def poll(self, timeout: float) -> dict[Partition, Records]:
        self._check_membership()
        with self._client.translating("read"):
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
        if self._membership and (
            self._membership.joined is not self.identity or self.consumer._coordinator.need_rejoin()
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


class _Writer(Writer):
    def __init__(self, client: KafkaPythonClient, producer: Any, timeout: float) -> None:
        self._client = client
        self._producer = producer
        self._timeout = timeout
        self._transactional = producer.config["transactional_id"] is not None
        self._open = False
        self._sent: list[Any] = []
        if self._transactional:
            try:
                with client.translating("start transactions (--at-least-once needs none)"):
                    producer.init_transactions()
            except StreamnbError:
                self.close()
                raise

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
            self._begin()
            self._producer.partitions_for(topic)
            records = zip(
                times or repeat(int(time.time() * 1000)), keys or repeat(None), values, strict=False
            )
            if partitions and self._transactional:
                runs = defaultdict(list)
                for number, record in zip(partitions, records, strict=True):
                    runs[number].append(record)
                for number, run in runs.items():
                    self._send_run(TopicPartition(topic, number), run)
            else:
                self._sent += (
                    self._producer.send(topic, value, key, None, number, at)
                    for number, (at, key, value) in zip(
                        partitions or repeat(None), records, strict=False
                    )
                )

    def _send_run(self, partition: Any, run: list[_Record]) -> None:
        """`send` opens each batch, and the rest go straight in, at a quarter of the cost.

        They get no futures, which a transaction can do without: any failed batch aborts it.
        """
        accumulator, records = self._producer._accumulator, iter(run)
        record = next(records, None)
        while record:
            at, key, value = record
            topic, number = partition
            self._sent.append(self._producer.send(topic, value, key, None, number, at))
            with accumulator._tp_lock(partition):
                if batches := accumulator._batches[partition]:
                    append = batches[-1].records.append
                    record = next((record for record in records if append(*record) is None), None)
                else:
                    record = next(records, None)

    def flush(self) -> None:
        sent, self._sent = self._sent, []
        if sent:
            with self._client.translating("write"):
                deadline = time.monotonic() + self._timeout
                while not self._flushed():
                    if time.monotonic() > deadline:
                        raise TimeoutError(f"no answer in {self._timeout:g} s")
                for error in filter(None, map(attrgetter("exception"), sent)):
                    raise error

    def _flushed(self) -> bool:
        try:
            self._producer.flush(0.25)
        except (errors.KafkaTimeoutError, errors.UnknownError):
            return False  # Also when a batch that it waits for is split, being too large.
        return not self._producer._accumulator.has_incomplete

    def stage(self, reader: Reader, offsets: Offsets, mark: str = "") -> None:
        assert isinstance(reader, _Reader)
        self.flush()
        marked = {TopicPartition(*p): OffsetAndMetadata(at, mark, -1) for p, at in offsets.items()}
        with self._client.translating("commit offsets"):
            if self._transactional:
                self._begin()
                send = self._producer.send_offsets_to_transaction
                _within(self._timeout, send, marked, reader.identity)
            else:
                reader.consumer.commit(marked, _MILLISECONDS)

    def commit(self) -> None:
        self.flush()
        if self._open:
            self._open = False
            with self._client.translating("commit"):
                _within(self._timeout, self._producer.commit_transaction)

    def close(self) -> None:
        if self._open:
            with suppress(errors.KafkaError, TimeoutError):
                _within(1, self._producer.abort_transaction)
        try:
            self._producer.close(timeout=0)
        except errors.KafkaError:
            # Its close gives up when the flush does, and would leave the sender retrying for ever.
            self._producer._sender.force_close()
            self._producer._closed = True


def _within(timeout: float, call: Callable[..., object], *arguments: Any) -> None:
    """A watchdog for the transactional calls, which have no timeout of their own."""
    done: Future[object] = Future()

    def run() -> None:
        try:
            done.set_result(call(*arguments))
        except Exception as error:
            done.set_exception(error)

    threading.Thread(target=run, name="streamnb-commit", daemon=True).start()
    try:
        done.result(timeout)
    except TimeoutError:
        raise TimeoutError(f"no answer in {timeout:g} s") from None
