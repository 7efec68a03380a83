"""The client interface inside one process, with Kafka's transactions, markers and groups."""

import threading
import uuid
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple

from streamnb.consumers.kafka.client import (
    TIMEOUT,
    Client,
    Committed,
    Moment,
    Reader,
    Topic,
    Writer,
)
from streamnb.consumers.kafka.partitioners import murmur2
from streamnb.consumers.kafka.records import Records
from streamnb.consumers.stream.offsets import Offsets, Partition
from streamnb.errors import Interrupted, Rebalanced, StreamnbError

_DEFAULTS = {
    "cleanup.policy": "delete",
    "retention.ms": "604800000",
    "retention.bytes": "-1",
    "max.message.bytes": "1048588",
    "min.insync.replicas": "1",
}


@dataclass
class _Transaction:
    """A writer's transaction: its first offset in each partition, and its staged offsets."""

    state: Literal["open", "committed", "aborted"] = "open"
    first: Offsets = field(default_factory=dict)
    staged: dict[tuple[str, Partition], Committed] = field(default_factory=dict)


class _StoredRecord(NamedTuple):
    """A record in a log, which is visible once its transaction commits."""

    time: int
    key: bytes | None
    value: bytes | None
    transaction: _Transaction


@dataclass
class _Group:
    """A consumer group, which is stable once every member has joined."""

    members: list["MemoryReader"] = field(default_factory=list)
    joined: set["MemoryReader"] = field(default_factory=set)
    generation: int = 0
    stable: bool = True

    def rebalance(self) -> None:
        self.stable = False
        self.joined.clear()


class MemoryClient(Client):
    """A whole cluster in memory, for the demo and tests. Nothing in it times out or expires."""

    _clusters: ClassVar[dict[str, "MemoryClient"]] = {}

    @classmethod
    def named(cls, name: str) -> "MemoryClient":
        return cls._clusters.setdefault(name, cls())

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.topics: dict[str, Topic] = {}
        self.settings: dict[str, dict[str, str]] = {}
        self.logs: dict[Partition, list[_StoredRecord | None]] = {}  # None is a marker, or deleted.
        self.starts: Offsets = {}
        self.groups: dict[str, _Group] = defaultdict(_Group)
        self.group_offsets: dict[tuple[str, Partition], Committed] = {}
        self.writers: dict[str, MemoryWriter] = {}

    def topic(self, name: str, *, expected: bool = False) -> Topic | None:
        return self.topics.get(name)

    def create_topic(
        self, name: str, size: int, settings: dict[str, str], replicas: int | None = None
    ) -> None:
        with self.changed:
            if name not in self.topics:
                topic = Topic(name, uuid.uuid4().hex, size, replicas or 1)
                for partition in topic.partitions:
                    self.logs[partition], self.starts[partition] = [], 0
                self.topics[name], self.settings[name] = topic, _DEFAULTS | settings

    def topic_settings(self, name: str) -> dict[str, str]:
        return self.settings[name]

    def list_offsets(self, partitions: Collection[Partition], at: Moment) -> Offsets:
        with self.changed:
            return {partition: self._offset(partition, at) for partition in partitions}

    def fetch_ends(self, positions: Offsets) -> Offsets:
        """Return how far one fetch from these positions gets."""
        return self.list_offsets(positions, "latest")

    def _offset(self, partition: Partition, at: Moment) -> int:
        log = self.logs[partition]
        if at == "earliest":
            return self.starts[partition]
        if at == "written":
            return len(log)
        opened = (writer.transaction.first.get(partition) for writer in self.writers.values())
        stable = min((offset for offset in opened if offset is not None), default=len(log))
        if isinstance(at, str):
            return stable
        later = (i for i, record in enumerate(log) if record and record.time >= int(at * 1000))
        return min(next(later, stable), stable)

    def delete_before(self, offsets: Offsets) -> None:
        with self.changed:
            for partition, offset in offsets.items():
                self.logs[partition][:offset] = [None] * offset
                self.starts[partition] = max(self.starts[partition], offset)

    def committed(
        self, group: str, partitions: Collection[Partition], *, stable: bool = True
    ) -> dict[Partition, Committed]:
        keys = {(group, partition) for partition in partitions}

        def none_staged() -> bool:
            return all(keys.isdisjoint(w.transaction.staged) for w in self.writers.values())

        with self.changed:
            if stable and not self.changed.wait_for(none_staged, TIMEOUT):
                raise Interrupted(f"cannot read the offsets of group {group}: timed out")
            return {key[1]: self.group_offsets[key] for key in keys & self.group_offsets.keys()}

    def has_members(self, group: str) -> bool:
        return bool(self.groups[group].members)

    def reader(self, group: str | None = None, subscribe: Sequence[str] = ()) -> Reader:
        return MemoryReader(self, group or "", subscribe)

    def writer(self, transactional_id: str | None = None, timeout: float = TIMEOUT) -> Writer:
        writer = MemoryWriter(self, transactional_id)
        if transactional_id:
            with self.changed:
                if transactional_id in self.writers:
                    self.writers[transactional_id].close()
                self.writers[transactional_id] = writer
        return writer

    def close(self) -> None:
        """Leave the cluster as it is, for whoever connects to its name next."""


class MemoryReader(Reader):
    """Reads the logs of a MemoryClient, alone or as a member of a group."""

    def __init__(self, cluster: MemoryClient, group: str, subscribe: Sequence[str]) -> None:
        self._cluster = cluster
        self.group_name = group
        self._topics = subscribe
        self._group = cluster.groups[group]
        self._generation = -1
        self._positions: Offsets = {}
        self._paused: set[Partition] = set()
        if subscribe:
            with cluster.changed:
                self._group.members.append(self)
                self._group.rebalance()

    @property
    def fenced(self) -> bool:
        return bool(self._topics) and (
            self._generation != self._group.generation or self not in self._group.members
        )

    def join(self, timeout: float) -> list[Partition] | None:
        group, cluster = self._group, self._cluster
        with cluster.changed:
            if self not in group.members:  # It was expelled.
                group.members.append(self)
                group.rebalance()
            group.joined.add(self)
            if not group.stable and group.joined == set(group.members):
                group.stable = True
                group.generation += 1
                cluster.changed.notify_all()
            is_stable = cluster.changed.wait_for(lambda: group.stable, timeout)
            if not is_stable or self not in group.members:
                return None
            self._generation = group.generation
            share = slice(group.members.index(self), None, len(group.members))
            return sorted(p for t in self._topics for p in cluster.topics[t].partitions[share])

    def assign(self, offsets: Offsets) -> None:
        self._positions, self._paused = dict(offsets), set()

    def poll(self, timeout: float) -> dict[Partition, Records]:
        with self._cluster.changed:
            return self._cluster.changed.wait_for(self._fetch, timeout)

    def _fetch(self) -> dict[Partition, Records]:
        if self.fenced or (self._topics and not self._group.stable):
            raise Rebalanced
        polled = {}
        wanted = {p: offset for p, offset in self._positions.items() if p not in self._paused}
        for partition, end in self._cluster.fetch_ends(wanted).items():
            log, start = self._cluster.logs[partition], self._positions[partition]
            if not self._cluster.starts[partition] <= start <= len(log):
                raise Interrupted(f"cannot read: {partition} has no offset {start}")
            visible = [
                (offset, record.time, record.key, record.value)
                for offset, record in enumerate(log[start:end], start)
                if record and record.transaction.state == "committed"
            ]
            self._positions[partition] = max(start, end)
            if visible:
                polled[partition] = Records.of(*zip(*visible, strict=True))
        return polled

    def positions(self) -> Offsets:
        return dict(self._positions)

    def pause(self, partition: Partition, paused: bool) -> None:
        (self._paused.add if paused else self._paused.discard)(partition)

    def close(self) -> None:
        with self._cluster.changed:
            if self in self._group.members:
                self._group.members.remove(self)
                self._group.rebalance()


class MemoryWriter(Writer):
    """Appends to the logs of a MemoryClient."""

    def __init__(self, cluster: MemoryClient, transactional_id: str | None) -> None:
        self._cluster = cluster
        self._transactional = transactional_id is not None
        self._closed = False
        self.transaction = _Transaction()

    def send(
        self,
        topic: str,
        values: Sequence[bytes | None],
        keys: Sequence[bytes | None] | None = None,
        partitions: Sequence[int] | None = None,
        times: Sequence[int] | None = None,
    ) -> None:
        size, now = self._cluster.topics[topic].size, int(self._cluster.clock.time() * 1000)
        largest = int(self._cluster.settings[topic]["max.message.bytes"])
        with self._cluster.changed:
            self.flush()
            for row, value in enumerate(values):
                key = keys[row] if keys else None
                if len(key or b"") + len(value or b"") > largest:
                    raise StreamnbError(f"cannot write to topic {topic}: the record is too large")
                spread = row if key is None else murmur2(key)
                partition = Partition(topic, partitions[row] if partitions else spread % size)
                log = self._cluster.logs[partition]
                self.transaction.first.setdefault(partition, len(log))
                log.append(
                    _StoredRecord(times[row] if times else now, key, value, self.transaction)
                )
            if not self._transactional:
                self.commit()

    def flush(self) -> None:
        if self._closed:
            raise Interrupted("cannot write: this producer was fenced")

    def stage(self, reader: Reader, offsets: Offsets, mark: str = "") -> None:
        assert isinstance(reader, MemoryReader)
        with self._cluster.changed:
            self.flush()
            if reader.fenced:
                raise Interrupted("cannot commit offsets: the group has moved on")
            for partition, offset in offsets.items():
                self.transaction.staged[reader.group_name, partition] = Committed(offset, mark)
            if not self._transactional:
                self.commit()

    def commit(self) -> None:
        with self._cluster.changed:
            self.flush()
            self._cluster.group_offsets |= self.transaction.staged
            self._end("committed")

    def close(self) -> None:
        with self._cluster.changed:
            self._closed = True
            self._end("aborted")

    def _end(self, state: Literal["committed", "aborted"]) -> None:
        self.transaction.state = state
        if self._transactional:
            for partition in self.transaction.first:
                self._cluster.logs[partition].append(None)
        self.transaction = _Transaction()
        self._cluster.changed.notify_all()
