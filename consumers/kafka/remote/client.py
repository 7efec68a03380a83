"""What the clients of real clusters share: riding out a failover, and doubting stale answers."""

from abc import abstractmethod
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, suppress
from typing import TypeVar

from streamnb.consumers.kafka.client import (
    MIN_IN_SYNC,
    TIMEOUT,
    Client,
    Committed,
    Moment,
    Topic,
    Writer,
)
from streamnb.consumers.kafka.remote.admin import EARLIEST, LATEST, Admin, TopicDescription
from streamnb.consumers.kafka.remote.error_codes import Code, error_for
from streamnb.consumers.stream.offsets import Offsets, Partition
from streamnb.errors import Forbidden, Interrupted, StreamnbError

CONNECT_SECONDS = 6.0
FAILOVER_SECONDS = 20.0
"""How long a question is asked again. Stock brokers take 9 to 14 seconds to replace a leader."""
_PROPAGATION_SECONDS = 4.0  # How far one broker's list of topics may be behind another's.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5

Answer = TypeVar("Answer")


class RemoteClient(Client):
    """Puts questions to a library's `Admin`, checks the answers, and asks again if it must."""

    def __init__(self, bootstrap: str, admin: Admin) -> None:
        self._admin = admin
        self._seen: set[str] = set()
        try:
            admin.check_versions(bootstrap)
        except StreamnbError:
            self.close()
            raise

    @abstractmethod
    def translating(self, doing: str) -> AbstractContextManager[None]:
        """Return a context that turns the library's errors into ours: "cannot `doing`: ..."."""

    @abstractmethod
    def _writer(self, transactional_id: str | None, timeout: float) -> Writer:
        """Make one attempt to open a writer."""

    def close(self) -> None:
        self._admin.close()

    def _describe(self, name: str) -> TopicDescription:
        with self.translating(f"look up topic {name}"):
            return self._admin.describe_topic(name)

    def _settings(self, name: str) -> dict[str, str]:
        with self.translating(f"read the settings of topic {name}"):
            return self._admin.topic_settings(name)

    def _retrying(self, attempt: Callable[[], Answer], about: Collection[Partition] = ()) -> Answer:
        """Repeat an attempt while a failover may last, or until a topic it is `about` is gone."""
        deadline, pause = self.clock.monotonic() + FAILOVER_SECONDS, _FIRST_PAUSE
        while True:
            try:
                return attempt()
            except Interrupted:
                if self.clock.monotonic() > deadline:
                    raise
            self._admin.refresh_brokers()
            self.check_topics({partition.topic for partition in about})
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

    def topic(self, name: str, *, expected: bool = False) -> Topic | None:
        return self._retrying(lambda: self._look_up(name, expected or name in self._seen)).topic

    def create_topic(
        self, name: str, size: int, settings: dict[str, str], replicas: int | None = None
    ) -> None:
        def create() -> None:
            with self.translating(f"create topic {name}"):
                code, cause = self._admin.create_topic(name, size, settings, replicas or -1)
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

    def list_offsets(self, partitions: Collection[Partition], at: Moment) -> Offsets:
        if isinstance(at, str):
            time = EARLIEST if at == "earliest" else LATEST
        else:
            time = max(0, int(at * 1000))
        with self.translating("list offsets"):
            return self._admin.list_offsets(partitions, time, stable=at != "written")

    def delete_before(self, offsets: Offsets) -> None:
        def attempt() -> None:
            with self.translating(doing := "delete old records"):
                _require_all(offsets, self._admin.delete_before(offsets), doing)

        if offsets:
            self._retrying(attempt, offsets)

    def committed(
        self, group: str, partitions: Collection[Partition], *, stable: bool = True
    ) -> dict[Partition, Committed]:
        def attempt() -> dict[Partition, Committed]:
            with self.translating(doing := f"read the offsets of group {group}"):
                found = self._admin.committed(group, partitions, stable)
            _require_all(partitions, found, doing)
            return {partition: at for partition, at in found.items() if at.offset >= 0}

        return self._retrying(attempt, partitions) if partitions else {}

    def has_members(self, group: str) -> bool:
        def attempt() -> bool:
            with self.translating(f"describe group {group}"):
                return self._admin.has_members(group)

        return self._retrying(attempt)

    def writer(self, transactional_id: str | None = None, timeout: float = TIMEOUT) -> Writer:
        if transactional_id and not self._admin.has_transactions:
            raise StreamnbError("the brokers have no transactions: --at-least-once needs none")
        return self._retrying(lambda: self._writer(transactional_id, timeout))

    def check_topics(self, names: Collection[str], *, replicas: bool = False) -> None:
        """Raise if a topic is gone or, with `replicas`, has too few in sync to be written.

        This explains a failure or a delay, so it passes over a topic that it cannot ask about.
        """
        for name in sorted(names):
            try:
                found = self._look_up(name, True)
            except Interrupted:
                continue
            if found.topic is None:
                raise Interrupted(f"topic {name} does not exist")
            if replicas:
                self._check_replicas(found.topic, found.in_sync)

    def _check_replicas(self, topic: Topic, in_sync: dict[int, int]) -> None:
        needed = 0
        with suppress(Interrupted, Forbidden):
            needed = int(self._settings(topic.name).get(MIN_IN_SYNC) or 0)
        if needed > topic.replicas and not self._admin.caps_min_in_sync:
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
