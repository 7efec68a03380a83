"""What the clients of real clusters share: riding out a failover, and doubting stale answers."""

from abc import abstractmethod
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple, TypeVar

from streamnb.consumers.kafka.client import (
    MIN_IN_SYNC,
    TIMEOUT,
    Client,
    Committed,
    Forbidden,
    Moment,
    Topic,
    Writer,
)
from streamnb.consumers.kafka.remote.error_codes import Code, error_for
from streamnb.consumers.kafka.remote.versions import ApiVersions
from streamnb.consumers.stream.offsets import Offsets, Partition
from streamnb.errors import Interrupted, StreamnbError

CONNECT_SECONDS = 6.0
FAILOVER_SECONDS = 20.0
"""How long a question is asked again. Stock brokers take 9 to 14 seconds to replace a leader."""
_PROPAGATION_SECONDS = 4.0
"""How far one broker's list of topics may be behind another's."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5

Answer = TypeVar("Answer")


class TopicDescription(NamedTuple):
    """What one broker says of a topic."""

    brokers: int
    topic: Topic | None
    in_sync: dict[int, int]
    """How many replicas are in sync, by partition number."""

    @classmethod
    def of(
        cls, brokers: int, name: str, topic_id: str, partitions: list[tuple[int, int, int]]
    ) -> "TopicDescription":
        """Build one from each partition's number, its replicas and how many are in sync."""
        in_sync = {number: count for number, _, count in partitions}
        if not in_sync or sorted(in_sync) != list(range(len(in_sync))):
            raise Interrupted(f"cannot look up topic {name}: the answer leaves out partitions")
        replicas = max(1, min(count for _, count, _ in partitions))
        return cls(brokers, Topic(name, topic_id, len(in_sync), replicas), in_sync)


class MissingTopic(Interrupted):
    """A topic that was in use is gone, so that asking again in this session cannot help."""


class RemoteClient(Client):
    """Asks again while brokers fail over. A subclass's private methods each make one attempt."""

    def __init__(self, bootstrap: str, versions: ApiVersions) -> None:
        self._versions = versions
        self._seen: set[str] = set()
        try:
            versions.check(bootstrap)
        except StreamnbError:
            self.close()
            raise

    @abstractmethod
    def _describe(self, name: str) -> TopicDescription: ...

    @abstractmethod
    def _create(
        self, name: str, size: int, settings: dict[str, str], replicas: int
    ) -> tuple[int, str]:
        """Return the answer's error code and text. With -1 replicas, the default applies."""

    @abstractmethod
    def _settings(self, name: str) -> dict[str, str]: ...

    @abstractmethod
    def _delete_before(self, offsets: Offsets) -> Collection[Partition]:
        """Return the partitions that the answer confirms."""

    @abstractmethod
    def _committed(
        self, group: str, partitions: Collection[Partition], stable: bool
    ) -> dict[Partition, Committed]:
        """Return each partition in the answer, with a negative offset if none is committed."""

    @abstractmethod
    def _has_members(self, group: str) -> bool: ...

    @abstractmethod
    def _writer(self, transactional_id: str | None, timeout: float) -> Writer: ...

    def _forget_brokers(self) -> None:
        """Drop what is cached about the brokers and their roles, after an attempt has failed."""

    def _retrying(self, attempt: Callable[[], Answer], about: Collection[Partition] = ()) -> Answer:
        """Repeat an attempt while a failover may last, or until a topic it is `about` is gone."""
        deadline, pause = self.clock.monotonic() + FAILOVER_SECONDS, _FIRST_PAUSE
        while True:
            try:
                return attempt()
            except Interrupted as error:
                if isinstance(error, MissingTopic) or self.clock.monotonic() > deadline:
                    raise
            self._forget_brokers()
            self._check_topics({partition.topic for partition in about})
            self.clock.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _look_up(self, name: str, expected: bool) -> TopicDescription:
        """Describe a topic. One that is `expected` is missing only if it stays so for a while."""
        deadline = self.clock.monotonic() + _PROPAGATION_SECONDS
        while (found := self._describe(name)).topic is None:
            if not expected or found.brokers == 1 or self.clock.monotonic() > deadline:
                self._seen.discard(name)
                return found
            self.clock.sleep(0.1)
        self._seen.add(name)
        return found

    def topic(self, name: str) -> Topic | None:
        return self._retrying(lambda: self._look_up(name, name in self._seen)).topic

    def await_topic(self, name: str) -> Topic | None:
        return self._retrying(lambda: self._look_up(name, True)).topic

    def create_topic(
        self, name: str, size: int, settings: dict[str, str], replicas: int | None = None
    ) -> None:
        def create() -> None:
            code, cause = self._create(name, size, settings, replicas or -1)
            if code == Code.INVALID_REPLICATION_FACTOR and replicas:
                # Another topic has that many, and ZooKeeper's clusters count only live brokers.
                raise Interrupted(f"cannot create topic {name}: {cause}")
            if code not in (0, Code.TOPIC_ALREADY_EXISTS):
                raise error_for(code, f"create topic {name}", cause)

        def await_leaders() -> None:
            if (topic := self._describe(name).topic) is None:
                raise Interrupted(f"topic {name} was created, but is not ready")
            Client.offsets(self, topic.partitions, "earliest")

        self._retrying(create)
        self._retrying(await_leaders)
        self._seen.add(name)

    def topic_settings(self, name: str) -> dict[str, str]:
        def attempt() -> dict[str, str]:
            if settings := self._settings(name):
                return settings
            raise Interrupted(f"cannot read the settings of topic {name}: the answer is empty")

        try:
            return self._retrying(attempt, [Partition(name, 0)])
        except Forbidden:
            raise Forbidden(
                f"not authorized to read the settings of topic {name}: allow DescribeConfigs on it"
            ) from None

    def offsets(self, partitions: Collection[Partition], at: Moment) -> Offsets:
        return self._retrying(lambda: Client.offsets(self, partitions, at), partitions)

    def delete_before(self, offsets: Offsets) -> None:
        def attempt() -> None:
            _require_all(offsets, self._delete_before(offsets), "delete old records")

        if offsets:
            self._retrying(attempt, offsets)

    def committed(
        self, group: str, partitions: Collection[Partition], *, stable: bool = True
    ) -> dict[Partition, Committed]:
        def attempt() -> dict[Partition, Committed]:
            found = self._committed(group, partitions, stable)
            _require_all(partitions, found, f"read the offsets of group {group}")
            return {partition: at for partition, at in found.items() if at.offset >= 0}

        return self._retrying(attempt, partitions) if partitions else {}

    def has_members(self, group: str) -> bool:
        return self._retrying(lambda: self._has_members(group))

    def writer(self, transactional_id: str | None = None, timeout: float = TIMEOUT) -> Writer:
        if transactional_id and not self._versions.has_transactions:
            raise StreamnbError("the brokers have no transactions: --at-least-once needs none")
        return self._retrying(lambda: self._writer(transactional_id, timeout))

    def _check_topics(self, names: Collection[str], *, replicas: bool = False) -> None:
        """Raise if a topic is gone or, with `replicas`, has too few in sync to be written.

        This explains a failure or a delay, so it passes over a topic that it cannot ask about.
        """
        for name in sorted(names):
            try:
                found = self._look_up(name, True)
            except Interrupted:
                continue
            if found.topic is None:
                raise MissingTopic(f"topic {name} does not exist")
            if replicas:
                self._check_replicas(found.topic, found.in_sync)

    def _check_replicas(self, topic: Topic, in_sync: dict[int, int]) -> None:
        needed = 0
        with suppress(Interrupted, Forbidden):
            needed = int(self._settings(topic.name).get(MIN_IN_SYNC) or 0)
        if needed > topic.replicas and not self._versions.caps_min_in_sync:
            raise StreamnbError(
                f"topic {topic.name} has {MIN_IN_SYNC}={needed} but a replication factor of "
                f"{topic.replicas}, so it takes no writes: lower the first, or add replicas"
            )
        number = min(in_sync, key=in_sync.__getitem__)
        if in_sync[number] < min(needed or topic.replicas, topic.replicas):
            limit = f"is {needed}" if needed else "may ask for more"
            raise Interrupted(
                f"cannot write to {Partition(topic.name, number)}: {in_sync[number]} of its "
                f"{topic.replicas} replicas are in sync, and {MIN_IN_SYNC} {limit}"
            )


def _require_all(asked: Collection[Partition], answered: Collection[Partition], doing: str) -> None:
    if missing := set(asked) - set(answered):
        raise Interrupted(f"cannot {doing}: the answer leaves out {min(missing)}")
