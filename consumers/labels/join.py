"""Joins labels to the messages that they name, whichever comes first. See docs/labels.md."""

import bisect
import itertools
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from streamnb.consumers.labels.classes import NO_LABEL, Classes
from streamnb.consumers.labels.rollbacks import was_rolled_back
from streamnb.consumers.labels.room import Entry, Fate, Place, Room
from streamnb.consumers.labels.steps import Steps, pieces
from streamnb.consumers.labels.store import EARLY, IDS, Store
from streamnb.consumers.labels.timing import Arrivals, Plan
from streamnb.consumers.options import RETRACT, StreamOptions
from streamnb.consumers.outcome import Unmatched
from streamnb.errors import SettingsError
from streamnb.job import Job
from streamnb.kernels.steps import AS_PREDICTED
from streamnb.labels import label_text
from streamnb.reader import Reader
from streamnb.spans import parse_duration

_MAX_EARLY_LABELS = 100
"""For one id."""
_MAX_FIELD_NAMES = 100
_MAX_EARLIER_FATES = 8


def _id_keys(values: list[Any]) -> list[bytes]:
    """`7` and `"7"` name the same message. Empty where there is no usable id."""
    return [
        value.strip().encode()
        if type(value) is str
        else b"%d" % value
        if type(value) is int
        else b""
        if isinstance(value, list | dict)
        else label_text(value).encode()
        for value in values
    ]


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
        self._clock, self._position = -math.inf, 0
        self._unmatched: list[Unmatched] = []
        self._giving_up = False
        self._silence_teaches = options.default_label is not None or options.confirm_predictions
        self._latest_message: tuple[int, int] | None = None
        self._silent_label()  # Numbered now, so that its number owes nothing to batching.

    @property
    def counts(self) -> tuple[int, int]:
        """Messages waiting, and labels waiting for their message."""
        lanes = list(self._room.lanes.values())
        return sum(lane.messages for lane in lanes), sum(lane.early_labels for lane in lanes)

    def give_up(self) -> None:
        """At the end of a log: the next batch sets aside every label that is still waiting."""
        self._giving_up = True

    def take_unmatched(self) -> list[Unmatched]:
        unmatched, self._unmatched = self._unmatched, []
        return unmatched

    def plan(self, arrivals: Arrivals, reader: Reader, job: Job) -> Plan:
        room, batch, rows = self._room, arrivals.batch, arrivals.good_rows()
        room.refresh()
        self._arrivals, self._rows = arrivals, rows
        self._retracts, self._messages = reader.picked(RETRACT), reader.messages()
        spans = reader.arrays.rows[: reader.size]
        self._has_fields = spans["last"] > spans["first"]
        ids = _id_keys(reader.picked(self._options.id).decoded(rows))
        entries = self._make_entries(
            ids, pieces(reader.data, spans["start"][rows], spans["end"][rows])
        )
        self._steps = Steps(reader, job, self._classes, rows, entries)
        are_labels = (
            np.zeros(len(rows), bool) if batch.from_labels is None else batch.from_labels[rows]
        )
        shared = self._share and batch.partitions is not None
        partitions = batch.partitions[rows] if shared else np.zeros(len(rows), np.int32)  # type: ignore[index]
        labels = arrivals.labels[rows]

        named = list(itertools.compress(ids, are_labels.tolist()))
        room.fetch(IDS, named)
        room.fetch(EARLY, ids if self.counts[1] else [])
        # Most arrivals are messages with nothing to do but wait, and those are queued in runs.
        unusual = room.with_early() | set(named) | (set() if self._silence_teaches else {b""})
        events = are_labels | (labels != NO_LABEL) | (partitions != np.roll(partitions, 1))
        events |= np.fromiter(map(unusual.__contains__, ids), bool, len(ids))
        done, self._latest_message = 0, None
        for at in [*np.flatnonzero(events).tolist(), len(rows)]:
            if at > done:
                room.add(entries[done:at], int(partitions[done]))
                self._latest_message = at - 1, int(partitions[done])
            if at < len(rows):
                self._expire(entries[at].since)
                take = self._take_label if are_labels[at] else self._take_message
                take(at, entries[at], int(labels[at]), int(partitions[at]))
            done = at + 1

        self._clock = max(self._clock, -math.inf if batch.read_until is None else batch.read_until)
        self._expire(self._clock)
        if self._giving_up and self.counts[1]:
            for place in room.early_places():
                self._set_aside(place)
        self._note_field_names()
        return self._steps.plan(arrivals.times[rows], ~are_labels)

    def _make_entries(self, ids: list[bytes], messages: Iterable[bytes]) -> list[Entry]:
        """Each waits from the latest time seen so far, so that the queue stays in order."""
        lanes, rows = self._room.lanes.values(), self._rows
        clock = max([self._clock, *(lane.clock for lane in lanes)])
        first = 1 + max([self._position, *(lane.position for lane in lanes)])
        times, weights = self._arrivals.times[rows], self._arrivals.weights[rows].tolist()
        clock, *self._clocks = np.fmax.accumulate(np.append(clock, times)).tolist()
        self._clock, self._position = self._clocks[-1] if ids else clock, first + len(ids) - 1
        positions = itertools.count(first)
        return list(map(Entry, ids, self._clocks, positions, weights, times.tolist(), messages))

    def remember(self, plan: Plan, job: Job) -> None:
        self._steps.record(plan, job)
        if not self._share:
            self._room.touch(0)  # A checkpoint must hold the clock.
        self._room.save(self._clock, self._position, self._classes.names)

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
        for chunk, index in early:
            waiting = chunk.entries[index]
            assert waiting.early
            room.settle((chunk, index), Fate())
            self._relabel(
                at, place, self._classes.number(waiting.early[0]), waiting.weight * entry.weight
            )

    def _take_label(self, at: int, entry: Entry, label: int, partition: int) -> None:
        room, origin, row = self._room, self._arrivals.batch.origin, int(self._rows[at])
        retracts = self._retracts.starts[row] >= 0 and self._retracts.decoded([row])[0]
        retracts = str(retracts).strip().lower() in ("true", "1", "1.0")
        label = NO_LABEL if retracts else label
        if label == NO_LABEL and not retracts:
            return
        if entry.id and (found := room.places(IDS, entry.id)):
            chunk, index = found[0]
            self._relabel(at, found[0], label, entry.weight * chunk.entries[index].weight)
            return

        early = room.places(EARLY, entry.id) if entry.id else []
        if label != NO_LABEL and self._is_full_message(row, entry):
            self._steps.unpublished.append(at)
            place = room.add([entry], partition)
            self._relabel(at, place, label, entry.weight)
            for superseded in early:
                room.settle(superseded, Fate())
        elif not entry.id or len(early) >= _MAX_EARLY_LABELS:
            lacks = f"it has no {self._options.id!r} field"
            reason = f"{_MAX_EARLY_LABELS} others wait for its message" if entry.id else lacks
            self._arrivals.problems[row] = f"the label matches no message: {reason}"
            return
        else:
            text = "" if retracts else self._classes.names[label]
            entry.message, entry.early = b"", (text, origin.position(row), origin.raw(row))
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

    def _relabel(self, at: int, place: Place, label: int, weight: float) -> None:
        """After arrival `at`, move a message to a class, or out of the model for NO_LABEL."""
        batch, history = self._arrivals.batch, []
        on_kafka = batch.partitions is not None  # Only a daemon's work can be rolled back.
        old = latest = place[0].fates.get(place[1])
        if latest and on_kafka:
            history = [latest, *latest.earlier]
            old = next((fate for fate in history if not was_rolled_back(fate, self._notes)), None)
        if old and old.label:
            if (learned_as := self._classes.number(old.label)) == label:
                return
            self._steps.unlearn(at + 1, place, old, learned_as)
        fate = Fate()
        if label != NO_LABEL:
            fate = Fate(self._classes.names[label], self._clocks[at], weight)
            self._steps.learn(at + 1, place, fate, label, weight, judge=latest is None)
        if on_kafka:
            record = batch.origin.position(int(self._rows[at]))
            fate.source = record["topic"], record["partition"], record["offset"]
            if latest:
                latest.earlier, fate.earlier = (), tuple(history[:_MAX_EARLIER_FATES])
        self._room.settle(place, fate)

    def _expire(self, clock: float) -> None:
        """End the waits that are over by `clock`, each just before the first arrival past it."""
        for place in self._room.expire(clock - self._wait):
            chunk, index = place
            entry = chunk.entries[index]
            if index in chunk.fates:
                continue
            if entry.early:
                self._set_aside(place)
            elif self._silence_teaches:
                before = bisect.bisect_right(
                    self._clocks, entry.since, key=lambda t: t - self._wait
                )
                self._steps.learn(
                    before, place, None, self._silent_label(), entry.weight, judge=True
                )

    def _silent_label(self) -> int:
        default = self._options.default_label
        return AS_PREDICTED if default is None else self._classes.number(default)

    def _set_aside(self, place: Place) -> None:
        chunk, index = place
        if index not in chunk.fates and (early := chunk.entries[index].early):
            self._room.settle(place, Fate())
            name = chunk.entries[index].id.decode()[:80]
            reason = f"the label matches no message: none with the id {name!r} came within the wait"
            self._unmatched.append((early[1], early[2], reason))
