"""The questions that a client library must be able to put to a cluster."""

from collections.abc import Collection
from typing import NamedTuple, Protocol

from streamnb.consumers.kafka.client import Committed, Topic
from streamnb.consumers.stream.offsets import Offsets, Partition
from streamnb.errors import Interrupted, StreamnbError

EARLIEST, LATEST = -2, -1  # The protocol's timestamps for the two ends of a partition.

_FETCH, _OFFSET_FETCH, _TXN_OFFSET_COMMIT, _CONSUMER_GROUP_HEARTBEAT = 1, 9, 28, 68


class TopicDescription(NamedTuple):
    """What one broker says of a topic."""

    brokers: int
    topic: Topic | None
    in_sync: dict[int, int]  # How many replicas are in sync, by partition number.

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


class Admin(Protocol):
    """Knows what the brokers can do. Each question is one attempt, with the library's errors."""

    versions: dict[int, int]  # The newest that the brokers take of each request, by its API key.

    @property
    def has_transactions(self) -> bool:
        return _TXN_OFFSET_COMMIT in self.versions

    @property
    def caps_min_in_sync(self) -> bool:
        """Return whether a min.insync.replicas above a topic's replicas means all of them."""
        return _CONSUMER_GROUP_HEARTBEAT in self.versions  # Both came with Kafka 3.7.

    def check_versions(self, bootstrap: str) -> None:
        """Refuse a broker whose transactions cannot fence. One with none serves --at-least-once."""
        needs = [("Fetch", _FETCH, 4, "hide aborted records")]
        if self.has_transactions:  # KIP-447
            needs += [
                ("TxnOffsetCommit", _TXN_OFFSET_COMMIT, 3, "fence a worker that left its group"),
                ("OffsetFetch", _OFFSET_FETCH, 7, "wait for offsets that are being committed"),
            ]
        for name, key, version, ability in needs:
            if self.versions.get(key, -1) < version:
                raise StreamnbError(
                    f"the broker at {bootstrap} cannot {ability}, for it lacks version {version} "
                    f"of {name}: streamnb needs Kafka 2.5 or later"
                )

    def describe_topic(self, name: str) -> TopicDescription: ...

    def create_topic(
        self, name: str, size: int, settings: dict[str, str], replicas: int
    ) -> tuple[int, str]:
        """Return the answer's error code and text. With -1 replicas, the default applies."""

    def topic_settings(self, name: str) -> dict[str, str]: ...

    def list_offsets(self, partitions: Collection[Partition], time: int, stable: bool) -> Offsets:
        """Return the offsets at a time in milliseconds; if `stable`, before open transactions."""

    def delete_before(self, offsets: Offsets) -> Collection[Partition]:
        """Delete old records, and return the partitions that the answer confirms."""

    def committed(
        self, group: str, partitions: Collection[Partition], stable: bool
    ) -> dict[Partition, Committed]:
        """Return each partition in the answer, with a negative offset if none is committed."""

    def has_members(self, group: str) -> bool: ...

    def refresh_brokers(self) -> None:
        """Drop what is cached about the brokers and their roles, after an attempt has failed."""
        return

    def close(self) -> None: ...
