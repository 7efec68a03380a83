"""All that streamnb asks of Kafka. Each backend implements it, and passes one contract suite."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple, Protocol

from streamnb.consumers.kafka.records import Records
from streamnb.consumers.stream.clock import SYSTEM_CLOCK, Clock
from streamnb.consumers.stream.offsets import Offsets, Partition
from streamnb.errors import Interrupted

TIMEOUT = 10.0  # Any one call may wait this many seconds for the cluster.
MAX_RECORD_BYTES = 1_000_000
"""Requests and topics take a key and value of this size together by default, with framing."""
MAX_REQUEST_BYTES = 1_024_000
"""A request holds the largest record, within the 1,046,528 bytes that Azure Event Hubs takes."""
MIN_IN_SYNC = "min.insync.replicas"

Moment = Literal["earliest", "latest", "written"] | float
"""A place in a partition. "latest" stops at the first open transaction and "written" does not;
a number is the first record at or after those epoch seconds."""


class Topic(NamedTuple):
    """A topic as the cluster describes it, with `size` partitions."""

    name: str
    id: str  # The id changes if the topic is deleted and made again. Some brokers leave it empty.
    size: int
    replicas: int = 1  # The replication factor of its least replicated partition.

    @property
    def partitions(self) -> list[Partition]:
        return [Partition(self.name, number) for number in range(self.size)]


class Committed(NamedTuple):
    """A group's offset in one partition, and the metadata that was committed with it as a mark."""

    offset: int
    mark: str


class Reader(Protocol):
    """A Kafka consumer. It reads committed records, and never seeks or commits by itself."""

    def join(self, timeout: float) -> list[Partition] | None:
        """Return this member's partitions. After None, the group is unstable: only call again."""

    def assign(self, offsets: Offsets) -> None:
        """Read from these offsets. A member names the partitions that `join` gave it."""

    def poll(self, timeout: float) -> dict[Partition, Records]:
        """Return what has arrived, waiting only if nothing has. A lost offset is Interrupted."""

    def positions(self) -> Offsets:
        """Return the next offsets to poll, which also move past markers and aborted records."""

    def pause(self, partition: Partition, paused: bool) -> None: ...

    def close(self) -> None: ...


class Writer(Protocol):
    """A Kafka producer, of one transaction at a time. After an error it can only be closed."""

    def send(
        self,
        topic: str,
        values: Sequence[bytes | None],
        keys: Sequence[bytes | None] | None = None,
        partitions: Sequence[int] | None = None,
        times: Sequence[int] | None = None,
    ) -> None:
        """Queue records. Keys choose partitions as in Java's client; times are milliseconds."""

    def flush(self) -> None:
        """Wait until the broker has all that was sent."""

    def stage(self, reader: Reader, offsets: Offsets, mark: str = "") -> None:
        """Add offsets of `reader`'s group. A member is fenced by the generation that it joined.

        Without a transaction, this flushes and then commits them at once.
        """

    def commit(self) -> None:
        """Make the transaction visible. After Interrupted, that may or may not have happened."""

    def close(self) -> None:
        """Abort what is not committed, if the broker answers soon."""


class Client(Protocol):
    """A connection to a cluster. Its errors are Interrupted if trying again may help."""

    clock: Clock = SYSTEM_CLOCK  # The clock on which callers measure their waits for this cluster.

    def topic(self, name: str, *, expected: bool = False) -> Topic | None:
        """Return the topic, or None. Unless it is `expected`, one only just made may be missed."""

    def create_topic(
        self, name: str, size: int, settings: dict[str, str], replicas: int | None = None
    ) -> None:
        """Create a topic unless it exists. Without `replicas`, the broker's default applies."""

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

    def list_offsets(self, partitions: Collection[Partition], at: Moment) -> Offsets:
        """Return the cluster's answer as it is, for `offsets` to check.

        A partition that did not answer is left out. One with no record as late as `at` has -1.
        """

    def delete_before(self, offsets: Offsets) -> None: ...

    def committed(
        self, group: str, partitions: Collection[Partition], *, stable: bool = True
    ) -> dict[Partition, Committed]:
        """Return a group's offsets; if `stable`, once any transaction that staged some ends."""

    def has_members(self, group: str) -> bool: ...

    def reader(self, group: str | None = None, subscribe: Sequence[str] = ()) -> Reader:
        """Open a reader. One that subscribes joins `group`, and gets like partitions of each."""

    def writer(self, transactional_id: str | None = None, timeout: float = TIMEOUT) -> Writer:
        """Open a writer and fence others with its id. A transaction lasts `timeout` at most."""

    def close(self) -> None: ...
