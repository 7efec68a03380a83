"""All that streamnb asks of Kafka. Each backend implements it, and passes one contract suite."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from streamnb.consumers.kafka.records import Records
from streamnb.consumers.stream.clock import SYSTEM_CLOCK, Clock
from streamnb.consumers.stream.offsets import Offsets, Partition
from streamnb.errors import Interrupted, StreamnbError

TIMEOUT = 10.0
"""Seconds that any one call may wait for the cluster."""
MAX_RECORD_BYTES = 1_000_000
"""Key and value together: what a request and a topic take by default, less the framing."""
MAX_REQUEST_BYTES = 1_024_000
"""Room for the largest record, within the 1,046,528 bytes that Azure Event Hubs takes."""
MIN_IN_SYNC = "min.insync.replicas"

Moment = Literal["earliest", "latest", "written"] | float
"""A place in a partition. "latest" stops at the first open transaction and "written" does not;
a number is the first record at or after those epoch seconds."""


class Forbidden(StreamnbError):
    """The cluster's ACLs do not allow what was asked."""


class SettingsRefused(StreamnbError):
    """The cluster will not create a topic with the settings that were asked for."""


class Rebalanced(Exception):
    """The group is sharing out its partitions again: call `Reader.join`."""


class Topic(NamedTuple):
    name: str
    id: str
    """Differs if the topic is deleted and made again. Empty on brokers that have no ids."""
    size: int
    replicas: int = 1
    """The replication factor of its least replicated partition."""

    @property
    def partitions(self) -> list[Partition]:
        return [Partition(self.name, number) for number in range(self.size)]


class Committed(NamedTuple):
    offset: int
    mark: str


class Reader(ABC):
    """Reads committed records, and never moves or commits by itself."""

    @abstractmethod
    def join(self, timeout: float) -> list[Partition] | None:
        """This member's partitions, or None while the group is unstable: then only call again."""

    @abstractmethod
    def assign(self, offsets: Offsets) -> None:
        """Read from these offsets. A member names the partitions that `join` gave it."""

    @abstractmethod
    def poll(self, timeout: float) -> dict[Partition, Records]:
        """What has arrived, waiting only if nothing has. Raises Interrupted for a lost offset."""

    @abstractmethod
    def positions(self) -> Offsets:
        """The next offsets to be polled, which also move past markers and aborted records."""

    @abstractmethod
    def pause(self, partition: Partition, paused: bool) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


class Writer(ABC):
    """Writes a transaction at a time. After an error it is good only for closing."""

    @abstractmethod
    def send(
        self,
        topic: str,
        values: Sequence[bytes | None],
        keys: Sequence[bytes | None] | None = None,
        partitions: Sequence[int] | None = None,
        times: Sequence[int] | None = None,
    ) -> None:
        """Queue records. Keys choose partitions as in Java's client; times are milliseconds."""

    @abstractmethod
    def flush(self) -> None:
        """Wait until the broker has all that was sent."""

    @abstractmethod
    def stage(self, reader: Reader, offsets: Offsets, mark: str = "") -> None:
        """Add offsets of `reader`'s group. A member is fenced by the generation that it joined.

        Without a transaction, this flushes and then commits them at once.
        """

    @abstractmethod
    def commit(self) -> None:
        """Make it all visible. After Interrupted, that may or may not have happened."""

    @abstractmethod
    def close(self) -> None:
        """Abort what is not committed, if the broker answers soon."""


class Client(ABC):
    """A cluster. Calls raise Interrupted when trying again may help, else StreamnbError."""

    clock: Clock = SYSTEM_CLOCK
    """The clock on which callers measure their waits for this cluster."""

    @abstractmethod
    def topic(self, name: str, *, expected: bool = False) -> Topic | None:
        """Return the topic, or None. Unless it is `expected`, one only just made may be missed."""

    @abstractmethod
    def create_topic(
        self, name: str, size: int, settings: dict[str, str], replicas: int | None = None
    ) -> None:
        """Create a topic unless it exists. Without `replicas`, the broker's default applies."""

    @abstractmethod
    def topic_settings(self, name: str) -> dict[str, str]: ...

    def offsets(self, partitions: Collection[Partition], at: Moment) -> Offsets:
        """Return the offset of `at` in every one of `partitions`, or raise Interrupted."""
        if not partitions:
            return {}
        # Asked first, so that a record which arrives between the two questions is not passed over.
        ends = {} if isinstance(at, str) else self.offsets(partitions, "latest")
        answers = self.list_offsets(partitions, at)
        found = ends | {partition: offset for partition, offset in answers.items() if offset >= 0}
        for partition in partitions:
            if partition not in answers or partition not in found:
                raise Interrupted(f"cannot list offsets: {partition} has no leader that answers")
        return found

    @abstractmethod
    def list_offsets(self, partitions: Collection[Partition], at: Moment) -> Offsets:
        """Return the cluster's answer as it is, for `offsets` to check.

        A partition that did not answer is left out. One with no record as late as `at` has -1.
        """

    @abstractmethod
    def delete_before(self, offsets: Offsets) -> None: ...

    @abstractmethod
    def committed(
        self, group: str, partitions: Collection[Partition], *, stable: bool = True
    ) -> dict[Partition, Committed]:
        """A group's offsets; if `stable`, after any transaction that staged some has ended."""

    @abstractmethod
    def has_members(self, group: str) -> bool: ...

    @abstractmethod
    def reader(self, group: str | None = None, subscribe: Sequence[str] = ()) -> Reader:
        """With `subscribe`, a member of `group` that gets the same partitions of each topic."""

    @abstractmethod
    def writer(self, transactional_id: str | None = None, timeout: float = TIMEOUT) -> Writer:
        """Fences earlier writers with that id. The broker aborts a transaction after `timeout`."""

    @abstractmethod
    def close(self) -> None: ...
