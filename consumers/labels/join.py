"""Joins labels to the messages that they name, whichever comes first. See docs/labels.md."""

import bisect
import itertools
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamnb.consumers.labels.classes import NO_LABEL, Classes
from streamnb.consumers.labels.rollbacks import was_rolled_back
from streamnb.consumers.labels.steps import Steps, pieces
from streamnb.consumers.labels.store import EARLY, IDS, Store
from streamnb.consumers.labels.timing import Arrivals, Cut, Plan
from streamnb.consumers.labels.waiting import Entry, Fate, Place, Room
from streamnb.consumers.options.stream import RETRACT, StreamOptions
from streamnb.consumers.pipeline.outcome import Unmatched
from streamnb.consumers.stream.batch import WaitRank
from streamnb.consumers.stream.books import Books
from streamnb.consumers.stream.fields import id_key
from streamnb.consumers.stream.watermarks import Seconds
from streamnb.engine.job import Job
from streamnb.errors import SettingsError
from streamnb.inputs.parser import MessageParser
from streamnb.kernels.scoring.steps import AS_PREDICTED
from streamnb.support.labels import label_text
from streamnb.support.spans import parse_duration

_MAX_EARLY_LABELS = 100
"""For one id."""
_MAX_FIELD_NAMES = 100
_MAX_EARLIER_FATES = 8


class Join:
    def __init__(
        self,
        folder: Path,
        options: StreamOptions,
        classes: Classes,
        notes: Mapping[str, Any],
        share: bool,
    ) -> None:
        if options.default_label is not None and not label_text(options.default_label):
            raise SettingsError("--default-label cannot be empty")
        self.store = Store(folder, share)
        self._room = Room(self.store)
        self._options, self._classes, self._notes, self._share = options, classes, notes, share
        self._wait = parse_duration(options.label_wait)
        self.watermark = -math.inf
        """The time up to which every input has been read, and the waits that were due have ended.

        It is never restored: another worker's partitions may have been further on than ours.
        """
        self._position = 0
        self._unmatched: list[Unmatched] = []
        self._to_give_up: list[bytes] | None = None
        self._silence_teaches = options.default_label is not None or options.confirm_predictions
        self._latest_message: tuple[int, int] | None = None
        self._silent_label()  # Numbered now, so that its number owes nothing to batching.

    @property
    def counts(self) -> tuple[int, int]:
        """Messages waiting, and labels waiting for their message."""
        lanes = list(self._room.lanes.values())
        return sum(lane.messages for lane in lanes), sum(lane.early_labels for lane in lanes)

    def time_reached(self, partition: int) -> float:
        self._room.refresh()
        lane = self._room.lanes.get(partition if self._share else 0)
        return lane.clock if lane else -math.inf

    def take_unmatched(self) -> list[Unmatched]:
        unmatched, self._unmatched = self._unmatched, []
        return unmatched

    def plan(self, arrivals: Arrivals, parser: MessageParser, job: Job) -> Plan:
        room, batch, rows = self._room, arrivals.batch, arrivals.good_rows()
        room.refresh()
        room.size_chunks(arrivals.memo_bytes + len(batch.messages) / max(batch.size, 1))
        self._arrivals, self._rows, self._books = arrivals, rows, Books()
        self._retracts, self._messages = parser.picked(RETRACT), parser.messages()
        spans = parser.arrays.rows[: parser.size]
        self._has_fields = spans["last"] > spans["first"]
        ids = list(map(id_key, parser.picked(self._options.id).decoded(rows)))
        are_labels = (
            np.zeros(len(rows), bool) if batch.from_labels is None else batch.from_labels[rows]
        )
        shared = self._share and batch.partitions is not None
        partitions = batch.partitions[rows] if shared else np.zeros(len(rows), np.int32)  # type: ignore[index]
        marks = (arrivals.times if batch.watermarks is None else batch.watermarks)[rows]
        watermarks = np.fmax.accumulate(np.append(self.watermark, marks))[1:]
        self._watermarks: list[float] = watermarks.tolist()
        messages = pieces(parser.data, spans["start"][rows], spans["end"][rows])
        entries = self._make_entries(ids, messages, partitions, watermarks)
        self._steps = Steps(parser, job, self._classes, rows, entries)
        labels = arrivals.labels[rows]

        named = list(itertools.compress(ids, are_labels.tolist()))
        room.fetch(IDS, named)
        room.fetch(EARLY, ids if self.counts[1] else [])
        # Most arrivals are messages with nothing to do but wait, and those are queued in runs.
        # A run spans less than one wait, so that none of its own waits can end within it.
        unusual = room.with_early() | set(named) | (set() if self._silence_teaches else {b""})
        periods = np.floor(watermarks / max(self._wait, 1e-3))
        events = are_labels | (labels != NO_LABEL) | (partitions != np.roll(partitions, 1))
        events |= np.fromiter(map(unusual.__contains__, ids), bool, len(ids))
        events |= periods != np.roll(periods, 1)
        self._latest_message = None
        self._last_wait: WaitRank | None = None
        done = self._take_arrivals(
            entries, np.flatnonzero(events).tolist(), are_labels, labels, partitions
        )

        self._position += done
        self.watermark = self._watermarks[done - 1] if done else self.watermark
        cut = None
        if done < len(rows):
            cut = Cut(int(rows[done]), self._last_wait)
        elif arrivals.size == batch.size and not self._finish_batch():
            cut = Cut(batch.size, self._last_wait)
        self._note_field_names()
        plan = self._steps.plan(arrivals.times[rows[:done]], ~are_labels[:done])
        return plan._replace(labels=self._books, cut=cut)

    def _make_entries(
        self,
        ids: list[bytes],
        messages: Iterable[bytes],
        partitions: NDArray[np.int32],
        watermarks: Seconds,
    ) -> list[Entry]:
        """A record that is behind its partition's time still gets a whole wait from then."""
        arrivals, lanes, rows = self._arrivals, self._room.lanes, self._rows
        starts = (
            arrivals.times if arrivals.batch.wait_starts is None else arrivals.batch.wait_starts
        )
        numbers = range(partitions.max(initial=0) + 1)
        clocks = np.array([lanes[n].clock if n in lanes else -math.inf for n in numbers])
        since = np.fmax(starts[rows], np.maximum(watermarks, clocks[partitions])).tolist()
        self._position = max([self._position, *(lane.position for lane in lanes.values())])
        positions = itertools.count(self._position + 1)
        times, weights = arrivals.times[rows].tolist(), arrivals.weights[rows].tolist()
        return list(map(Entry, ids, since, positions, weights, times, messages))

    def _take_arrivals(
        self,
        entries: list[Entry],
        events: list[int],
        are_labels: NDArray[np.bool_],
        labels: NDArray[np.int32],
        partitions: NDArray[np.int32],
    ) -> int:
        """Take arrivals in order until memory runs short. Return how many were taken."""
        done = 0
        for at in [*events, len(entries)]:
            if at > done:
                due = self._end_waits(self._watermarks[at - 1])
                end = at if due is None else max(self._first_arrival_past(due[0]), done)
                if end > done:
                    self._room.add(entries[done:end], int(partitions[done]))
                    self._latest_message = end - 1, int(partitions[done])
                if end < at:
                    return end
            if at < len(entries):
                if self._end_waits(self._watermarks[at]) or (at and self._is_full()):
                    return at
                take = self._take_label if are_labels[at] else self._take_message
                take(at, entries[at], int(labels[at]), int(partitions[at]))
            done = at + 1
        return len(entries)

    def _finish_batch(self) -> bool:
        """End the waits that end after the last row. Return False if memory ran short first."""
        batch = self._arrivals.batch
        if batch.last_wait and self._end_waits_through(batch.last_wait):
            return False
        if batch.read_until is not None:
            if self._end_waits(batch.read_until):
                return False
            self.watermark = max(self.watermark, batch.read_until)
        if batch.is_last and self._to_give_up is None:
            self._to_give_up = self._room.early_addresses()[::-1]
        while self._to_give_up:
            if place := self._room.place_at(self._to_give_up.pop()):
                self._set_aside(place)
            if self._is_full():
                return False
        return True

    def _is_full(self) -> bool:
        return self._room.loaded_bytes + self._steps.lesson_bytes > self._arrivals.memory

    def remember(self, plan: Plan, job: Job) -> None:
        self._steps.record(plan, job)
        if not self._share:
            self._room.touch(0)  # A checkpoint must hold the clock.
        self._room.save(self.watermark, self._position, self._classes.names)

    def _take_message(self, at: int, entry: Entry, label: int, partition: int) -> None:
        room, self._latest_message = self._room, (at, partition)
        early = (
            room.places(EARLY, entry.id) if entry.id and room.lane(partition).early_labels else []
        )
        if early:
            room.point(EARLY, entry.id, [], partition)
            room.lane(partition).early_labels -= len(early)
        if any(chunk.entries[index].message for chunk, index in early):
            return  # It has been learned already, in full, from the labels topic.
        if not (entry.id or label != NO_LABEL or self._silence_teaches):
            return
        place = room.add([entry], partition)
        if label != NO_LABEL:
            self._relabel(at, place, label, entry.weight)
        for waiting in self._release(early):
            assert waiting.early
            try:
                number = self._classes.number(waiting.early[0])
            except ValueError as error:  # Other workers have since added the last classes.
                self._leave_unmatched(waiting, str(error))
            else:
                self._count(self._relabel(at, place, number, waiting.weight * entry.weight))

    def _release(self, places: list[Place]) -> list[Entry]:
        """End the wait of those of these labels that have no outcome yet, and return them."""
        waiting = [(chunk, index) for chunk, index in places if index not in chunk.fates]
        for place in waiting:
            self._room.settle(place, Fate())
        self._books.waiting -= len(waiting)
        return [chunk.entries[index] for chunk, index in waiting]

    def _count(self, is_applied: bool) -> None:
        self._books.applied += is_applied
        self._books.repeat += not is_applied

    def _take_label(self, at: int, entry: Entry, label: int, partition: int) -> None:
        room, origin, row = self._room, self._arrivals.batch.origin, int(self._rows[at])
        retracts = self._retracts.starts[row] >= 0 and self._retracts.decoded([row])[0]
        retracts = str(retracts).strip().lower() in ("true", "1", "1.0")
        label = NO_LABEL if retracts else label
        if label == NO_LABEL and not retracts:
            self._books.empty += 1
            return
        if entry.id and (found := room.places(IDS, entry.id)):
            chunk, index = found[0]
            weight = entry.weight * chunk.entries[index].weight
            self._count(self._relabel(at, found[0], label, weight))
            return

        early = room.places(EARLY, entry.id) if entry.id else []
        if label != NO_LABEL and self._is_full_message(row, entry):
            self._steps.unpublished.append(at)
            place = room.add([entry], partition)
            self._relabel(at, place, label, entry.weight)
            # Labels that were waiting for this message are applied and corrected in one go.
            self._books.applied += 1 + len(self._release(early))
        elif not entry.id or len(early) >= _MAX_EARLY_LABELS:
            lacks = f"it has no {self._options.id!r} field"
            reason = f"{_MAX_EARLY_LABELS} others wait for its message" if entry.id else lacks
            self._arrivals.problems[row] = f"the label matches no message: {reason}"
            return
        else:
            text = "" if retracts else self._classes.names[label]
            entry.message, entry.early = b"", (text, origin.position(row), origin.raw(row))
            self._books.waiting += 1
            place = room.add([entry], partition)
        if entry.id:
            room.point(EARLY, entry.id, [*early, place], partition)
            room.lane(partition).early_labels += 1

    def _field_names(self, row: int) -> list[str]:
        options = self._options
        own = {options.id, options.label, options.time, options.weight, RETRACT}
        message = self._messages.decoded([row])[0]
        return [name for name, value in message.items() if name not in own and value is not None]

    def _note_field_names(self) -> None:
        if self._latest_message:
            (at, partition), self._latest_message = self._latest_message, None
            names = self._field_names(int(self._rows[at]))
            self._room.note_field_names(names[:_MAX_FIELD_NAMES], partition)

    def _is_full_message(self, row: int, entry: Entry) -> bool:
        """Whether a label has the input's fields, not just notes such as who gave it."""
        if not self._has_fields[row]:
            return False
        self._note_field_names()
        latest = self._room.field_names()
        return not entry.id or latest is None or not latest.isdisjoint(self._field_names(row))

    def _relabel(self, at: int, place: Place, label: int, weight: float) -> bool:
        """After arrival `at`, move a message to a class, or out of the model for NO_LABEL.

        Return False if it was there already.
        """
        batch, history = self._arrivals.batch, []
        on_kafka = batch.partitions is not None  # Only a daemon's work can be rolled back.
        old = latest = place[0].fates.get(place[1])
        if latest and on_kafka:
            history = [latest, *latest.earlier]
            old = next((fate for fate in history if not was_rolled_back(fate, self._notes)), None)
        if old:
            learned_as = self._classes.find(old.label) if old.label else NO_LABEL
            if learned_as == label:
                return False
            if learned_as != NO_LABEL:
                self._steps.unlearn(at + 1, place, old, learned_as)
        fate = Fate()
        if label != NO_LABEL:
            fate = Fate(self._classes.names[label], self._watermarks[at], weight)
            self._steps.learn(at + 1, place, fate, label, weight, judge=latest is None)
        if on_kafka:
            record = batch.origin.position(int(self._rows[at]))
            fate.source = record["topic"], record["partition"], record["offset"]
            if latest:
                latest.earlier, fate.earlier = (), tuple(history[:_MAX_EARLIER_FATES])
        self._room.settle(place, fate)
        return True

    def _end_waits(self, watermark: float) -> WaitRank | None:
        """End the waits that are over by `watermark`. If memory runs short, return the next."""
        return self._end_waits_through((watermark - self._wait, -1))

    def _end_waits_through(self, last: WaitRank) -> WaitRank | None:
        while rank := self._room.next_to_end(last):
            if self._is_full():
                return rank
            chunk, index = place = self._room.end_next()
            entry, self._last_wait = chunk.entries[index], rank
            if entry.early:
                self._set_aside(place)
            elif self._silence_teaches and index not in chunk.fates:
                before = self._first_arrival_past(entry.since)
                self._steps.learn(
                    before, place, None, self._silent_label(), entry.weight, judge=True
                )
        return None

    def _first_arrival_past(self, since: float) -> int:
        """Return the arrival just before which a wait that began at `since` ends."""
        return bisect.bisect_right(self._watermarks, since, key=lambda at: at - self._wait)

    def _silent_label(self) -> int:
        default = self._options.default_label
        return AS_PREDICTED if default is None else self._classes.number(default)

    def _set_aside(self, place: Place) -> None:
        for entry in self._release([place]):
            cause = f"none with the id {entry.id.decode()[:80]!r} came within the wait"
            self._leave_unmatched(entry, f"the label matches no message: {cause}")

    def _leave_unmatched(self, label: Entry, reason: str) -> None:
        assert label.early
        self._unmatched.append((label.early[1], label.early[2], reason))
        self._books.unmatched += 1
