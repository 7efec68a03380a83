"""The waiting room: messages that wait for a label, and labels that wait for a message.

Both queue in order of arrival, in chunks that are written once. What becomes of each entry is kept
beside its chunk. Changes gather in memory and reach the store once a batch.
"""

import math
import struct
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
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

_CHUNK_ENTRIES = 32
_KEY = struct.Struct(">QQI")
"""Microseconds since the year 1, a serial number, and the partition."""
_EPOCH = 62_135_596_800


class Entry(msgspec.Struct, array_like=True, gc=False, omit_defaults=True):
    id: bytes
    since: float
    position: int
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
    faith: float = 0.0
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
    is_new: bool = False


Place = tuple[Chunk, int]

_encode = msgspec.msgpack.Encoder().encode
_decode_chunk = msgspec.msgpack.Decoder(tuple[list[Entry], list[str]]).decode
_decode_fates = msgspec.msgpack.Decoder(tuple[dict[int, Fate], int]).decode
_decode_lane = msgspec.msgpack.Decoder(Lane).decode
_ADDRESS = _KEY.size + 1
_INDEX = [bytes([index]) for index in range(_CHUNK_ENTRIES)]


class Room:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.lanes: dict[int, Lane] = {}
        self._oldest: Chunk | None = None
        self._cursor = b""
        self._stored_chunks_remain = True
        self._begin()

    def _begin(self) -> None:
        self._changes = no_changes()
        self._loaded: dict[bytes, Chunk] = {}
        self._dirty: dict[bytes, Chunk] = {}
        self._filling: dict[int, Chunk] = {}
        self._new: deque[Chunk] = deque()
        self._known: dict[str, dict[bytes, bytes | None]] = {IDS: {}, EARLY: {}}
        if self._oldest:
            self._loaded[self._oldest.key] = self._oldest

    def refresh(self) -> None:
        if self._store.reloaded:
            self._store.reloaded, self._oldest, self._cursor = False, None, b""
            self._stored_chunks_remain = True
            self.lanes = {int(key): _decode_lane(lane) for key, lane in self._store.items(LANES)}
            self._begin()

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

    def early_places(self) -> list[Place]:
        places = (place for key, _ in self._store.items(EARLY) for place in self.places(EARLY, key))
        return sorted(places, key=lambda place: (place[0].key, place[1]))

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
        listed, places = self._known[table].get(key) or b"", []
        for at in range(0, len(listed), _ADDRESS):
            chunk, index = self._chunk(listed[at : at + _KEY.size]), listed[at + _KEY.size]
            if chunk and index >= chunk.expired:
                places.append((chunk, index))
        return places

    def point(self, table: str, key: bytes, places: list[Place], partition: int) -> None:
        listed = b"".join([chunk.key + _INDEX[index] for chunk, index in places]) or None
        self._known[table][key] = self._changes[partition][table][key] = listed

    def add(self, entries: list[Entry], partition: int) -> Place:
        """Queue a label, or messages to be found by id. Returns the last one's place."""
        done = 0
        while done < len(entries):
            chunk = self._filling.get(partition)
            if chunk is None or len(chunk.entries) == _CHUNK_ENTRIES or chunk.expired:
                chunk = self._start_chunk(entries[done].since, partition)
            first, key = len(chunk.entries), chunk.key
            taken = entries[done : done + _CHUNK_ENTRIES - first]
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

    def _start_chunk(self, since: float, partition: int) -> Chunk:
        lane = self.lane(partition)
        lane.chunks += 1
        key = _KEY.pack(int(max(since + _EPOCH, 0) * 1e6), lane.chunks, partition)
        chunk = Chunk(key, partition, [], [], {}, is_new=True)
        self._filling[partition] = self._loaded[key] = self._dirty[key] = chunk
        self._new.append(chunk)
        return chunk

    def settle(self, place: Place, fate: Fate) -> None:
        chunk, index = place
        chunk.fates[index], self._dirty[chunk.key] = fate, chunk

    def _chunk(self, key: bytes, stored: bytes | None = None) -> Chunk | None:
        if key not in self._loaded:
            stored = stored or self._store.get(QUEUE, [key])[0]
            if stored is None:
                return None
            (fates,) = self._store.get(FATES, [key])
            known, expired = _decode_fates(fates) if fates else ({}, 0)
            entries, classes = _decode_chunk(stored)
            self._loaded[key] = Chunk(key, _KEY.unpack(key)[2], entries, classes, known, expired)
        return self._loaded[key]

    def _front(self) -> Chunk | None:
        while not self._oldest or self._oldest.expired == len(self._oldest.entries):
            self._oldest = None
            stored = self._stored_chunks_remain and next(
                self._store.items(QUEUE, self._cursor), None
            )
            if stored:
                self._oldest = self._chunk(*stored)
            elif self._new:
                self._oldest = self._new.popleft()
            self._stored_chunks_remain = bool(stored)
            if not self._oldest:
                return None
            self._cursor = self._oldest.key + b"\0"
        return self._oldest

    def expire(self, before: float) -> Iterator[Place]:
        """Remove, oldest first, the entries that have waited since before that time."""
        while (chunk := self._front()) and chunk.entries[chunk.expired].since < before:
            self._dirty[chunk.key] = chunk
            first = last = chunk.expired
            while last < len(chunk.entries) and chunk.entries[last].since < before:
                last += 1
            lane, ids = (
                self.lane(chunk.partition),
                [entry.id for entry in chunk.entries[first:last]],
            )
            for table in (IDS, EARLY) if lane.early_labels else (IDS,):
                self.fetch(table, ids)
            for index in range(first, last):
                entry, chunk.expired = chunk.entries[index], index + 1
                lane.messages -= bool(entry.message)
                if self._known[IDS].get(entry.id) == chunk.key + _INDEX[index]:
                    self.point(IDS, entry.id, [], chunk.partition)
                if lane.early_labels and (listed := self._known[EARLY].get(entry.id)):
                    waiting = self.places(EARLY, entry.id)
                    lane.early_labels -= len(listed) // _ADDRESS - len(waiting)
                    self.point(EARLY, entry.id, waiting, chunk.partition)
                yield chunk, index

    def save(self, clock: float, position: int, classes: list[str]) -> None:
        for key, chunk in self._dirty.items():
            changes = self._changes[chunk.partition]
            if chunk.expired == len(chunk.entries):
                changes[QUEUE][key] = changes[FATES][key] = None
                continue
            if chunk.is_new:
                chunk.is_new, chunk.classes = False, classes.copy()
                changes[QUEUE][key] = _encode((chunk.entries, classes))
                self._stored_chunks_remain = True
                if chunk is not self._oldest:
                    self._cursor = min(self._cursor, key)
            if chunk.fates or chunk.expired:
                changes[FATES][key] = _encode((chunk.fates, chunk.expired))
        for partition, changes in self._changes.items():
            lane = self.lane(partition)
            lane.clock, lane.position = clock, position
            changes[LANES][b"%d" % partition] = _encode(lane)
        self._store.write(self._changes)
        self._begin()
