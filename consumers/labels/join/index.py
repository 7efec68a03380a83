"""Finds the messages that wait for a label, and the labels that wait for a message, by id or age.

Both are stored in order of arrival, in bundles that are written once, and leave in the order in
which their waits began. What becomes of each record is kept beside its bundle. Changes gather in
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

_BUNDLE_RECORDS = 32
_BUNDLE_BYTES = 2**15  # A label reads a whole bundle, so large records get small ones.
_KEY = struct.Struct(">QQI")
"""A bundle's key is its first `since` (microseconds from the year 1), a serial, a partition."""
_KEY_ROUNDING = 0.001
_RECORD_OVERHEAD = 500  # The bytes that a record gains as Python objects.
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
    source: tuple[str, int, int] | None = None  # The label's topic, partition and offset.
    earlier: tuple["LabelState", ...] = ()  # Latest first. A rollback can bring one back.


class PartitionState(msgspec.Struct, array_like=True):
    """How far the join has come in one partition, and how much waits there."""

    watermark: float = -math.inf
    position: int = 0
    bundles: int = 0
    messages: int = 0
    early_labels: int = 0
    field_names: list[str] | None = None


@dataclass(slots=True)
class Bundle:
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


Place = tuple[Bundle, int]

_encode = msgspec.msgpack.Encoder().encode
_decode_bundle = msgspec.msgpack.Decoder(tuple[list[WaitingRecord], list[str]]).decode
_decode_waits = msgspec.msgpack.Decoder(tuple[list[_Wait], msgspec.Raw]).decode
_decode_states = msgspec.msgpack.Decoder(tuple[dict[int, LabelState], int]).decode
_decode_counters = msgspec.msgpack.Decoder(PartitionState).decode
_ADDRESS = _KEY.size + 1
_INDEX = [bytes([index]) for index in range(_BUNDLE_RECORDS)]


class WaitingIndex:
    """The waiting records of a store, with the bundles that the batch in hand has touched."""

    def __init__(self, store: WaitingStore) -> None:
        self._store = store
        self.partitions: dict[int, PartitionState] = {}
        self.position = 0  # This many records have been taken.
        self.watermark = -math.inf
        """Every input has been read up to this time, and the waits that were due have ended.

        It is never restored: another worker's partitions may have been further on than ours.
        """
        self._due: list[tuple[float, int, bytes]] = []
        """This heap has the next wait to end in each bundle that is new, or before `_cursor`."""
        self._cursor = b""
        self._next_key: bytes | None = None
        self._next_since = math.inf  # No wait stored from `_cursor` on began before this.
        self._bundle_records = _BUNDLE_RECORDS
        self._begin()

    def _begin(self) -> None:
        self._changes: dict[int, TableWrites] = defaultdict(lambda: {table: {} for table in TABLES})
        self._loaded: dict[bytes, Bundle] = {}
        self._dirty: dict[bytes, Bundle] = {}
        self._filling: dict[int, Bundle] = {}
        self._known: dict[str, dict[bytes, bytes | None]] = {IDS: {}, EARLY: {}}
        self.loaded_bytes = 0  # The memory of the bundles read since the last `save`.

    def size_bundles(self, record_bytes: float) -> None:
        """Fit new bundles to records of about this size."""
        fitting = int(_BUNDLE_BYTES // max(record_bytes, 1))
        self._bundle_records = min(max(fitting, 1), _BUNDLE_RECORDS)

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
        if partition not in self.partitions:
            self.partitions[partition] = PartitionState()
        return self.partitions[partition]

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
        """Return where every waiting label is, in the order of the bundles."""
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
        bundle, index = self._bundle(address[: _KEY.size]), address[_KEY.size]
        return (bundle, index) if bundle and bundle.holds(index) else None

    def point(self, table: str, key: bytes, places: list[Place], partition: int) -> None:
        """Make `table` list these records for an id."""
        listed = b"".join([bundle.key + _INDEX[index] for bundle, index in places]) or None
        self._known[table][key] = self._changes[partition][table][key] = listed

    def add(self, records: list[WaitingRecord], partition: int) -> Place:
        """Queue a label, or messages to be found by id. Return the last one's place."""
        done = 0
        while done < len(records):
            bundle = self._filling.get(partition)
            if (
                bundle is None
                or len(bundle.records) == self._bundle_records
                or bundle.order
                or records[done].since < bundle.records[0].since
            ):
                bundle = self._start_bundle(records[done], partition)
            first, key = len(bundle.records), bundle.key
            taken = records[done : done + self._bundle_records - first]
            if len(taken) > 1:
                earliest = (bundle.records or taken)[0].since
                taken = taken[: next((n for n, e in enumerate(taken) if e.since < earliest), None)]
            done += len(taken)
            bundle.records += taken
            if taken[0].message:
                self.partitions[partition].messages += len(taken)
                found = {
                    e.id: key + at for e, at in zip(taken, _INDEX[first:], strict=False) if e.id
                }
                self._known[IDS].update(found)
                self._changes[partition][IDS].update(found)
        bundle = self._filling[partition]
        return bundle, len(bundle.records) - 1

    def _start_bundle(self, first: WaitingRecord, partition: int) -> Bundle:
        counters = self.state(partition)
        counters.bundles += 1
        key = _KEY.pack(int(max(first.since + _EPOCH, 0) * 1e6), counters.bundles, partition)
        bundle = Bundle(key, partition, [], [], {}, is_new=True)
        self._filling[partition] = self._loaded[key] = self._dirty[key] = bundle
        heapq.heappush(self._due, (first.since, first.position, key))
        return bundle

    def set_state(self, place: Place, state: LabelState) -> None:
        bundle, index = place
        bundle.states[index], self._dirty[bundle.key] = state, bundle

    def _bundle(self, key: bytes) -> Bundle | None:
        if key not in self._loaded:
            (stored,) = self._store.get(QUEUE, [key])
            if stored is None:
                return None
            records, classes = _decode_bundle(stored)
            bundle = Bundle(key, _KEY.unpack(key)[2], records, classes, *self._stored_states(key))
            bundle.order = _leaving_order(records) if bundle.expired else []
            self._loaded[key] = bundle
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
        bundle = self._bundle(heapq.heappop(self._due)[2])
        assert bundle
        order = bundle.order = bundle.order or _leaving_order(bundle.records)
        index, counters = order[bundle.expired], self.state(bundle.partition)
        record, self._dirty[bundle.key] = bundle.records[index], bundle
        bundle.expired += 1
        if bundle.expired < len(order):
            following = bundle.records[order[bundle.expired]]
            heapq.heappush(self._due, (following.since, following.position, bundle.key))
        counters.messages -= bool(record.message)
        for table in (IDS, EARLY) if counters.early_labels else (IDS,):
            if record.id and record.id not in self._known[table]:
                self.fetch(table, [other.id for other in bundle.records])
        if self._known[IDS].get(record.id) == bundle.key + _INDEX[index]:
            self.point(IDS, record.id, [], bundle.partition)
        if counters.early_labels and (listed := self._known[EARLY].get(record.id)):
            waiting = self.places(EARLY, record.id)
            counters.early_labels -= len(listed) // _ADDRESS - len(waiting)
            self.point(EARLY, record.id, waiting, bundle.partition)
        return bundle, index

    def save(self, classes: list[str]) -> None:
        """Write the batch's changes to the store, and let go of its bundles."""
        for key, bundle in self._dirty.items():
            changes = self._changes[bundle.partition]
            if bundle.expired == len(bundle.records):
                if not bundle.is_new:
                    changes[QUEUE][key] = changes[STATES][key] = None
                continue
            if bundle.is_new:
                changes[QUEUE][key] = _encode((bundle.records, classes))
                if key >= self._cursor:
                    self._expect(min(key, self._next_key or key))
            if bundle.states or bundle.expired:
                changes[STATES][key] = _encode((bundle.states, bundle.expired))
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
