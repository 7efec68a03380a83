"""Finds the messages that wait for a label, and the labels that wait for a message, by id or age.

Both are stored in order of arrival, in chunks that are written once, and leave in the order in
which their waits began. What becomes of each record is kept beside its chunk. TableWrites gather in
memory and reach the store once a batch.
"""

import heapq
import math
import struct
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from streamnb.consumers.labels.join.store import (
    EARLY,
    IDS,
    PARTITIONS,
    QUEUE,
    STATES,
    TABLES,
    TableWrites,
    WaitingStore,
)
from streamnb.consumers.stream.batch import WaitRank

_CHUNK_RECORDS = 32
_CHUNK_BYTES = 2**15
"""A label reads the whole chunk of its message, so large records get small chunks."""
_KEY = struct.Struct(">QQI")
"""A chunk's key is its first `since` (microseconds from the year 1), a serial, a partition."""
_KEY_ROUNDING = 0.001
_RECORD_OVERHEAD = 500
"""A record takes this many more bytes as Python objects than it does in the store."""
_EPOCH = 62_135_596_800


class _Wait(msgspec.Struct, array_like=True, gc=False, omit_defaults=True):
    """The start of a waiting record, which can be read without its message."""

    id: bytes
    since: float
    position: int


class WaitingRecord(_Wait):
    """A message with the memo of its prediction, or a label that came before its message."""

    weight: float
    time: float
    message: bytes = b""
    age: float = 0.0
    memo: bytes = b""
    early: tuple[str, dict[str, Any], bytes] | None = None
    """A label has its text (empty to retract), its position and its bytes here."""


class LabelState(msgspec.Struct, array_like=True, gc=False, omit_defaults=True):
    """What became of a waiting record that has been labelled, retracted or matched."""

    label: str = ""  # The message is learned as this class, unless it is empty.
    applied: float = 0.0
    weight: float = 0.0
    time: float = 0.0
    error_weight: float = 0.0
    receipt: bytes = b""
    source: tuple[str, int, int] | None = None
    """The label took effect at this topic, partition and offset."""
    earlier: tuple["LabelState", ...] = ()
    """It replaced these states, latest first. A rollback can bring one back."""


class PartitionState(msgspec.Struct, array_like=True):
    """How far the join has come in one partition, and how much waits there."""

    watermark: float = -math.inf
    position: int = 0
    chunks: int = 0
    messages: int = 0
    early_labels: int = 0
    field_names: list[str] | None = None


@dataclass(slots=True)
class Chunk:
    """A few consecutive records of one partition, which are stored as one value."""

    key: bytes
    partition: int
    records: list[WaitingRecord]
    classes: list[str]  # The classes of the columns of its memos.
    states: dict[int, LabelState]
    expired: int = 0  # This many records have left: the first ones in `order`.
    is_new: bool = False
    order: list[int] = field(default_factory=list)
    """Once the first record is due to leave, this lists them all by the start of their waits."""

    def holds(self, index: int) -> bool:
        return not self.expired or index not in self.order[: self.expired]


def _leaving_order(records: Sequence[_Wait]) -> list[int]:
    starts = [record.since for record in records]
    return sorted(range(len(starts)), key=starts.__getitem__)


Place = tuple[Chunk, int]

_encode = msgspec.msgpack.Encoder().encode
_decode_chunk = msgspec.msgpack.Decoder(tuple[list[WaitingRecord], list[str]]).decode
_decode_waits = msgspec.msgpack.Decoder(tuple[list[_Wait], msgspec.Raw]).decode
_decode_states = msgspec.msgpack.Decoder(tuple[dict[int, LabelState], int]).decode
_decode_counters = msgspec.msgpack.Decoder(PartitionState).decode
_ADDRESS = _KEY.size + 1
_INDEX = [bytes([index]) for index in range(_CHUNK_RECORDS)]


class WaitingIndex:
    """The waiting records of a store, with the chunks that the batch in hand has touched."""

    def __init__(self, store: WaitingStore) -> None:
        self._store = store
        self.partitions: dict[int, PartitionState] = {}
        self.position = 0  # This many records have been taken.
        self.watermark = -math.inf
        """Every input has been read up to this time, and the waits that were due have ended.

        It is never restored: another worker's partitions may have been further on than ours.
        """
        self._due: list[tuple[float, int, bytes]] = []
        """This heap has the next wait to end in each chunk that is new, or before `_cursor`."""
        self._cursor = b""
        self._next_key: bytes | None = None
        self._next_since = math.inf
        """No wait in the chunks stored from `_cursor` on began before this."""
        self._chunk_records = _CHUNK_RECORDS
        self._begin()

    def _begin(self) -> None:
        self._changes: dict[int, TableWrites] = defaultdict(lambda: {table: {} for table in TABLES})
        self._loaded: dict[bytes, Chunk] = {}
        self._dirty: dict[bytes, Chunk] = {}
        self._filling: dict[int, Chunk] = {}
        self._known: dict[str, dict[bytes, bytes | None]] = {IDS: {}, EARLY: {}}
        self.loaded_bytes = 0
        """The chunks that have been read since the last `save` take this much memory."""

    def size_chunks(self, record_bytes: float) -> None:
        """Fit new chunks to records of about this size."""
        self._chunk_records = int(min(max(_CHUNK_BYTES // max(record_bytes, 1), 1), _CHUNK_RECORDS))

    def refresh(self) -> None:
        """Take in what was restored to the store, if anything was."""
        if self._store.reloaded:
            self._store.reloaded, self._due = False, []
            self.partitions = {
                int(key): _decode_counters(counters)
                for key, counters in self._store.items(PARTITIONS)
            }
            self.position = max([self.position, *(p.position for p in self.partitions.values())])
            self._begin()
            self._seek(b"")

    @property
    def counts(self) -> tuple[int, int]:
        """Return how many messages wait for a label, and how many labels for their message."""
        states = list(self.partitions.values())
        return sum(state.messages for state in states), sum(state.early_labels for state in states)

    def state(self, partition: int) -> PartitionState:
        return self.partitions.get(partition) or self.partitions.setdefault(
            partition, PartitionState()
        )

    def note_field_names(self, names: list[str], partition: int) -> None:
        self.state(partition).field_names = names
        self.touch(partition)

    def touch(self, partition: int) -> None:
        """Have `save` write this partition's counters, even if nothing else in it has changed."""
        self._changes[partition][PARTITIONS] = {}

    def field_names(self) -> set[str] | None:
        """Return the fields of the latest messages, or None if there have been none."""
        noted = [
            counters.field_names
            for counters in self.partitions.values()
            if counters.field_names is not None
        ]
        return set().union(*noted) if noted else None

    def early_addresses(self) -> list[bytes]:
        """Return where every waiting label is, in the order of the chunks."""
        return sorted(a for _, listed in self._store.items(EARLY) for a in _addresses(listed))

    def fetch(self, table: str, ids: list[bytes]) -> None:
        """Look many ids up at once, ahead of `places`."""
        known = self._known[table]
        wanted = [key for key in ids if key and key not in known]
        known.update(zip(wanted, self._store.get(table, wanted), strict=True))

    def with_early(self) -> set[bytes]:
        """Return those of the fetched ids that labels are waiting for."""
        return {key for key, listed in self._known[EARLY].items() if listed}

    def places(self, table: str, key: bytes) -> list[Place]:
        """Return the waiting records that `table` lists for an id."""
        if key not in self._known[table]:
            self.fetch(table, [key])
        listed = self._known[table].get(key)
        return list(filter(None, map(self.place_at, _addresses(listed)))) if listed else []

    def place_at(self, address: bytes) -> Place | None:
        """Return the record at an address, unless its wait has ended."""
        chunk, index = self._chunk(address[: _KEY.size]), address[_KEY.size]
        return (chunk, index) if chunk and chunk.holds(index) else None

    def point(self, table: str, key: bytes, places: list[Place], partition: int) -> None:
        """Make `table` list these records for an id."""
        listed = b"".join([chunk.key + _INDEX[index] for chunk, index in places]) or None
        self._known[table][key] = self._changes[partition][table][key] = listed

    def add(self, records: list[WaitingRecord], partition: int) -> Place:
        """Queue a label, or messages to be found by id. Return the last one's place."""
        done = 0
        while done < len(records):
            chunk = self._filling.get(partition)
            if (
                chunk is None
                or len(chunk.records) == self._chunk_records
                or chunk.order
                or records[done].since < chunk.records[0].since
            ):
                chunk = self._start_chunk(records[done], partition)
            first, key = len(chunk.records), chunk.key
            taken = records[done : done + self._chunk_records - first]
            if len(taken) > 1:
                earliest = (chunk.records or taken)[0].since
                taken = taken[: next((n for n, e in enumerate(taken) if e.since < earliest), None)]
            done += len(taken)
            chunk.records += taken
            if taken[0].message:
                self.partitions[partition].messages += len(taken)
                found = {
                    e.id: key + at for e, at in zip(taken, _INDEX[first:], strict=False) if e.id
                }
                self._known[IDS].update(found)
                self._changes[partition][IDS].update(found)
        chunk = self._filling[partition]
        return chunk, len(chunk.records) - 1

    def _start_chunk(self, first: WaitingRecord, partition: int) -> Chunk:
        counters = self.state(partition)
        counters.chunks += 1
        key = _KEY.pack(int(max(first.since + _EPOCH, 0) * 1e6), counters.chunks, partition)
        chunk = Chunk(key, partition, [], [], {}, is_new=True)
        self._filling[partition] = self._loaded[key] = self._dirty[key] = chunk
        heapq.heappush(self._due, (first.since, first.position, key))
        return chunk

    def set_state(self, place: Place, state: LabelState) -> None:
        chunk, index = place
        chunk.states[index], self._dirty[chunk.key] = state, chunk

    def _chunk(self, key: bytes) -> Chunk | None:
        if key not in self._loaded:
            (stored,) = self._store.get(QUEUE, [key])
            if stored is None:
                return None
            records, classes = _decode_chunk(stored)
            chunk = Chunk(key, _KEY.unpack(key)[2], records, classes, *self._stored_states(key))
            chunk.order = _leaving_order(records) if chunk.expired else []
            self._loaded[key] = chunk
            self.loaded_bytes += len(stored) + _RECORD_OVERHEAD * len(records)
        return self._loaded[key]

    def _stored_states(self, key: bytes) -> tuple[dict[int, LabelState], int]:
        (stored,) = self._store.get(STATES, [key])
        return _decode_states(stored) if stored else ({}, 0)

    def _seek(self, cursor: bytes) -> None:
        self._cursor = cursor
        self._expect(next((key for key, _ in self._store.items(QUEUE, cursor)), None))

    def _expect(self, key: bytes | None) -> None:
        self._next_key = key
        self._next_since = _KEY.unpack(key)[0] / 1e6 - _EPOCH - _KEY_ROUNDING if key else math.inf

    def next_to_end(self, last: WaitRank) -> WaitRank | None:
        """Return the rank of the wait that ends next, unless that comes after `last`."""
        due = self._due
        while self._next_since <= last[0] and not (due and due[0][0] < self._next_since):
            if not (key := self._next_key):
                break
            waits, _ = _decode_waits(self._store.get(QUEUE, [key])[0] or b"")
            wait = waits[_leaving_order(waits)[self._stored_states(key)[1]]]
            heapq.heappush(due, (wait.since, wait.position, key))
            self._seek(key + b"\0")
        return rank if due and (rank := due[0][:2]) <= last else None

    def end_next(self) -> Place:
        """Remove the record that `next_to_end` has just found, and return it."""
        chunk = self._chunk(heapq.heappop(self._due)[2])
        assert chunk
        order = chunk.order = chunk.order or _leaving_order(chunk.records)
        index, counters = order[chunk.expired], self.state(chunk.partition)
        record, self._dirty[chunk.key] = chunk.records[index], chunk
        chunk.expired += 1
        if chunk.expired < len(order):
            following = chunk.records[order[chunk.expired]]
            heapq.heappush(self._due, (following.since, following.position, chunk.key))
        counters.messages -= bool(record.message)
        for table in (IDS, EARLY) if counters.early_labels else (IDS,):
            if record.id and record.id not in self._known[table]:
                self.fetch(table, [other.id for other in chunk.records])
        if self._known[IDS].get(record.id) == chunk.key + _INDEX[index]:
            self.point(IDS, record.id, [], chunk.partition)
        if counters.early_labels and (listed := self._known[EARLY].get(record.id)):
            waiting = self.places(EARLY, record.id)
            counters.early_labels -= len(listed) // _ADDRESS - len(waiting)
            self.point(EARLY, record.id, waiting, chunk.partition)
        return chunk, index

    def save(self, classes: list[str]) -> None:
        """Write the batch's changes to the store, and let go of its chunks."""
        for key, chunk in self._dirty.items():
            changes = self._changes[chunk.partition]
            if chunk.expired == len(chunk.records):
                if not chunk.is_new:
                    changes[QUEUE][key] = changes[STATES][key] = None
                continue
            if chunk.is_new:
                changes[QUEUE][key] = _encode((chunk.records, classes))
                if key >= self._cursor:
                    self._expect(min(key, self._next_key or key))
            if chunk.states or chunk.expired:
                changes[STATES][key] = _encode((chunk.states, chunk.expired))
        self._due = sorted(wait for wait in self._due if wait[2] < self._cursor)
        for partition, changes in self._changes.items():
            counters = self.state(partition)
            counters.watermark = max(counters.watermark, self.watermark)
            counters.position = self.position
            changes[PARTITIONS][b"%d" % partition] = _encode(counters)
        self._store.write(self._changes)
        self._begin()


def _addresses(listed: bytes) -> list[bytes]:
    return [listed[at : at + _ADDRESS] for at in range(0, len(listed), _ADDRESS)]
