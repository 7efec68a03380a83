"""The waiting room: messages that wait for a label, and labels that wait for a message.

Both are stored in order of arrival, in chunks that are written once, and leave in the order in
which their waits began. What becomes of each entry is kept beside its chunk. Changes gather in
memory and reach the store once a batch.
"""

import heapq
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from streamnb.consumers.labels.store import (
    EARLY,
    FATES,
    IDS,
    LANES,
    QUEUE,
    Store,
    no_changes,
)
from streamnb.consumers.stream.batch import WaitRank

_CHUNK_ENTRIES = 32
_CHUNK_BYTES = 2**15
"""A label reads the whole chunk of its message, so large entries get small chunks."""
_KEY = struct.Struct(">QQI")
"""The chunk's earliest `since` in microseconds from the year 1, a serial, and the partition."""
_KEY_ROUNDING = 0.001
_ENTRY_OVERHEAD = 500
"""Bytes that an entry takes as Python objects, beyond what it takes in the store."""
_EPOCH = 62_135_596_800


class _Wait(msgspec.Struct, array_like=True, gc=False, omit_defaults=True):
    """The start of an entry, which can be read without its message."""

    id: bytes
    since: float
    position: int


class Entry(_Wait):
    weight: float
    time: float
    message: bytes = b""
    age: float = 0.0
    memo: bytes = b""
    early: tuple[str, dict[str, Any], bytes] | None = None
    """For a label: its text (empty to retract), its position and its bytes."""


class Fate(msgspec.Struct, array_like=True, gc=False, omit_defaults=True):
    """An entry with a fate is not waiting to hear: it was labelled, retracted or matched."""

    label: str = ""
    """What it is learned as, if anything."""
    applied: float = 0.0
    weight: float = 0.0
    time: float = 0.0
    error_weight: float = 0.0
    receipt: bytes = b""
    source: tuple[str, int, int] | None = None
    """The topic, partition and offset of the record at which it took effect."""
    earlier: tuple["Fate", ...] = ()
    """Those that it replaced, latest first. A rollback can bring one back."""


class Lane(msgspec.Struct, array_like=True):
    """A partition's counters."""

    clock: float = -math.inf
    position: int = 0
    chunks: int = 0
    messages: int = 0
    early_labels: int = 0
    field_names: list[str] | None = None


@dataclass(slots=True)
class Chunk:
    key: bytes
    partition: int
    entries: list[Entry]
    classes: list[str]
    """What the columns of its memos mean."""
    fates: dict[int, Fate]
    expired: int = 0
    """How many entries have left: the first ones in `order`."""
    is_new: bool = False
    order: list[int] = field(default_factory=list)
    """The entries' indices by the start of their waits, from when the first is due to leave."""

    def holds(self, index: int) -> bool:
        return not self.expired or index not in self.order[: self.expired]


def _leaving_order(entries: Sequence[_Wait]) -> list[int]:
    starts = [entry.since for entry in entries]
    return sorted(range(len(starts)), key=starts.__getitem__)


Place = tuple[Chunk, int]

_encode = msgspec.msgpack.Encoder().encode
_decode_chunk = msgspec.msgpack.Decoder(tuple[list[Entry], list[str]]).decode
_decode_waits = msgspec.msgpack.Decoder(tuple[list[_Wait], msgspec.Raw]).decode
_decode_fates = msgspec.msgpack.Decoder(tuple[dict[int, Fate], int]).decode
_decode_lane = msgspec.msgpack.Decoder(Lane).decode
_ADDRESS = _KEY.size + 1
_INDEX = [bytes([index]) for index in range(_CHUNK_ENTRIES)]


class Room:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.lanes: dict[int, Lane] = {}
        self._due: list[tuple[float, int, bytes]] = []
        """A heap of the next wait to end in each chunk that is new, or stored before `_cursor`."""
        self._cursor = b""
        self._next_key: bytes | None = None
        self._next_since = math.inf
        """No wait in the chunks stored from `_cursor` on began before this."""
        self._chunk_entries = _CHUNK_ENTRIES
        self._begin()

    def _begin(self) -> None:
        self._changes = no_changes()
        self._loaded: dict[bytes, Chunk] = {}
        self._dirty: dict[bytes, Chunk] = {}
        self._filling: dict[int, Chunk] = {}
        self._known: dict[str, dict[bytes, bytes | None]] = {IDS: {}, EARLY: {}}
        self.loaded_bytes = 0
        """The memory of the chunks that have been read since the last `save`."""

    def size_chunks(self, entry_bytes: float) -> None:
        """Fit new chunks to entries of about this size."""
        self._chunk_entries = int(min(max(_CHUNK_BYTES // max(entry_bytes, 1), 1), _CHUNK_ENTRIES))

    def refresh(self) -> None:
        """Take in what was restored to the store, if anything was."""
        if self._store.reloaded:
            self._store.reloaded, self._due = False, []
            self.lanes = {int(key): _decode_lane(lane) for key, lane in self._store.items(LANES)}
            self._begin()
            self._seek(b"")

    def lane(self, partition: int) -> Lane:
        return self.lanes.get(partition) or self.lanes.setdefault(partition, Lane())

    def note_field_names(self, names: list[str], partition: int) -> None:
        self.lane(partition).field_names = names
        self.touch(partition)

    def touch(self, partition: int) -> None:
        """Have `save` write this lane's counters, even if nothing else in it has changed."""
        self._changes[partition][LANES] = {}

    def field_names(self) -> set[str] | None:
        """Those of the latest messages, or None if there have been none."""
        noted = [lane.field_names for lane in self.lanes.values() if lane.field_names is not None]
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
        """Of the ids fetched, those that labels are waiting for."""
        return {key for key, listed in self._known[EARLY].items() if listed}

    def places(self, table: str, key: bytes) -> list[Place]:
        """The entries that `table` lists for an id."""
        if key not in self._known[table]:
            self.fetch(table, [key])
        listed = self._known[table].get(key)
        return list(filter(None, map(self.place_at, _addresses(listed)))) if listed else []

    def place_at(self, address: bytes) -> Place | None:
        """Return the entry at an address, unless its wait has ended."""
        chunk, index = self._chunk(address[: _KEY.size]), address[_KEY.size]
        return (chunk, index) if chunk and chunk.holds(index) else None

    def point(self, table: str, key: bytes, places: list[Place], partition: int) -> None:
        listed = b"".join([chunk.key + _INDEX[index] for chunk, index in places]) or None
        self._known[table][key] = self._changes[partition][table][key] = listed

    def add(self, entries: list[Entry], partition: int) -> Place:
        """Queue a label, or messages to be found by id. Returns the last one's place."""
        done = 0
        while done < len(entries):
            chunk = self._filling.get(partition)
            if (
                chunk is None
                or len(chunk.entries) == self._chunk_entries
                or chunk.order
                or entries[done].since < chunk.entries[0].since
            ):
                chunk = self._start_chunk(entries[done], partition)
            first, key = len(chunk.entries), chunk.key
            taken = entries[done : done + self._chunk_entries - first]
            if len(taken) > 1:
                earliest = (chunk.entries or taken)[0].since
                taken = taken[: next((n for n, e in enumerate(taken) if e.since < earliest), None)]
            done += len(taken)
            chunk.entries += taken
            if taken[0].message:
                self.lanes[partition].messages += len(taken)
                found = {
                    e.id: key + at for e, at in zip(taken, _INDEX[first:], strict=False) if e.id
                }
                self._known[IDS].update(found)
                self._changes[partition][IDS].update(found)
        chunk = self._filling[partition]
        return chunk, len(chunk.entries) - 1

    def _start_chunk(self, first: Entry, partition: int) -> Chunk:
        lane = self.lane(partition)
        lane.chunks += 1
        key = _KEY.pack(int(max(first.since + _EPOCH, 0) * 1e6), lane.chunks, partition)
        chunk = Chunk(key, partition, [], [], {}, is_new=True)
        self._filling[partition] = self._loaded[key] = self._dirty[key] = chunk
        heapq.heappush(self._due, (first.since, first.position, key))
        return chunk

    def settle(self, place: Place, fate: Fate) -> None:
        chunk, index = place
        chunk.fates[index], self._dirty[chunk.key] = fate, chunk

    def _chunk(self, key: bytes) -> Chunk | None:
        if key not in self._loaded:
            (stored,) = self._store.get(QUEUE, [key])
            if stored is None:
                return None
            entries, classes = _decode_chunk(stored)
            chunk = Chunk(key, _KEY.unpack(key)[2], entries, classes, *self._stored_fates(key))
            chunk.order = _leaving_order(entries) if chunk.expired else []
            self._loaded[key] = chunk
            self.loaded_bytes += len(stored) + _ENTRY_OVERHEAD * len(entries)
        return self._loaded[key]

    def _stored_fates(self, key: bytes) -> tuple[dict[int, Fate], int]:
        (stored,) = self._store.get(FATES, [key])
        return _decode_fates(stored) if stored else ({}, 0)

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
            wait = waits[_leaving_order(waits)[self._stored_fates(key)[1]]]
            heapq.heappush(due, (wait.since, wait.position, key))
            self._seek(key + b"\0")
        return rank if due and (rank := due[0][:2]) <= last else None

    def end_next(self) -> Place:
        """Remove the entry that `next_to_end` has just found, and return it."""
        chunk = self._chunk(heapq.heappop(self._due)[2])
        assert chunk
        order = chunk.order = chunk.order or _leaving_order(chunk.entries)
        index, lane = order[chunk.expired], self.lane(chunk.partition)
        entry, chunk.expired, self._dirty[chunk.key] = (
            chunk.entries[index],
            chunk.expired + 1,
            chunk,
        )
        if chunk.expired < len(order):
            following = chunk.entries[order[chunk.expired]]
            heapq.heappush(self._due, (following.since, following.position, chunk.key))
        lane.messages -= bool(entry.message)
        for table in (IDS, EARLY) if lane.early_labels else (IDS,):
            if entry.id and entry.id not in self._known[table]:
                self.fetch(table, [other.id for other in chunk.entries])
        if self._known[IDS].get(entry.id) == chunk.key + _INDEX[index]:
            self.point(IDS, entry.id, [], chunk.partition)
        if lane.early_labels and (listed := self._known[EARLY].get(entry.id)):
            waiting = self.places(EARLY, entry.id)
            lane.early_labels -= len(listed) // _ADDRESS - len(waiting)
            self.point(EARLY, entry.id, waiting, chunk.partition)
        return chunk, index

    def save(self, clock: float, position: int, classes: list[str]) -> None:
        for key, chunk in self._dirty.items():
            changes = self._changes[chunk.partition]
            if chunk.expired == len(chunk.entries):
                if not chunk.is_new:
                    changes[QUEUE][key] = changes[FATES][key] = None
                continue
            if chunk.is_new:
                changes[QUEUE][key] = _encode((chunk.entries, classes))
                if key >= self._cursor:
                    self._expect(min(key, self._next_key or key))
            if chunk.fates or chunk.expired:
                changes[FATES][key] = _encode((chunk.fates, chunk.expired))
        self._due = sorted(wait for wait in self._due if wait[2] < self._cursor)
        for partition, changes in self._changes.items():
            lane = self.lane(partition)
            lane.clock, lane.position = max(lane.clock, clock), position
            changes[LANES][b"%d" % partition] = _encode(lane)
        self._store.write(self._changes)
        self._begin()


def _addresses(listed: bytes) -> list[bytes]:
    return [listed[at : at + _ADDRESS] for at in range(0, len(listed), _ADDRESS)]
