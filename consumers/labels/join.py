"""Joins labels to the messages that they name, whichever comes first. See docs/labels.md."""

import itertools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from streamnb.consumers.labels.classes import NO_LABEL, Classes
from streamnb.consumers.labels.room import Entry, Fate, Place, Room
from streamnb.consumers.labels.steps import Steps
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


def _id_key(value: Any) -> bytes:
    """`7` and `"7"` name the same message. Empty if there is no usable id."""
    if type(value) is str:
        return value.strip().encode()
    return b"" if isinstance(value, list | dict) else label_text(value).encode()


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
        room, batch, options = self._room, arrivals.batch, self._options
        room.refresh()
        self._clock = max([self._clock, *(lane.clock for lane in room.lanes.values())])
        self._position = max([self._position, *(lane.position for lane in room.lanes.values())])
        self._arrivals, self._steps = arrivals, Steps(reader, job, self._classes)
        self._ids = list(map(_id_key, reader.picked(options.id).decoded()))
        self._retracts, self._messages = reader.picked(RETRACT), reader.messages()
        self._last_message: int | None = None
        from_labels = np.zeros(batch.size, bool) if batch.from_labels is None else batch.from_labels
        partitions = batch.partitions if self._share else None
        room.fetch(IDS, list(itertools.compress(self._ids, from_labels.tolist())))
        if self.counts[1]:
            room.fetch(EARLY, self._ids)

        rows = arrivals.good_rows()
        next_expiry = room.oldest_since() + self._wait
        for row, is_label, label, weight, time, partition in zip(
            rows.tolist(),
            from_labels[rows].tolist(),
            arrivals.labels[rows].tolist(),
            arrivals.weights[rows].tolist(),
            arrivals.times[rows].tolist(),
            itertools.repeat(0) if partitions is None else partitions[rows].tolist(),
            strict=False,
        ):
            if time > self._clock:
                self._clock = time
                if time > next_expiry:
                    self._expire()
                    next_expiry = room.oldest_since() + self._wait
            if next_expiry == math.inf:
                next_expiry = self._clock + self._wait
            self._position += 1
            entry = Entry(self._ids[row], self._clock, self._position, weight, time)
            (self._take_label if is_label else self._take_message)(row, entry, label, partition)
        if batch.read_until is not None:
            self._clock = max(self._clock, batch.read_until)
            self._expire()
        if self._giving_up and self.counts[1]:
            for place in room.early_places():
                self._set_aside(place)
        self._note_field_names()
        return self._steps.plan()

    def remember(self, plan: Plan, job: Job) -> None:
        self._steps.record(plan, job)
        if not self._share:
            self._room.touch(0)  # A checkpoint must hold the clock.
        self._room.save(self._clock, self._position, self._classes.names)

    def _take_message(self, row: int, entry: Entry, label: int, partition: int) -> None:
        room, options = self._room, self._options
        self._last_message, self._last_partition = row, partition
        step = self._steps.predict(row, entry, publish=True)
        early = room.places(EARLY, entry.id) if room.has_early(entry.id) else ()
        if early:
            room.point(EARLY, entry.id, [], partition)
            room.lane(partition).early_labels -= len(early)
        if any(chunk.entries[index].message for chunk, index in early):
            return  # It has been learned already, in full, from the labels topic.
        silence_teaches = options.default_label is not None or options.confirm_predictions
        if not (entry.id or label != NO_LABEL or silence_teaches):
            return
        place = self._hold(step, entry, partition)
        if label != NO_LABEL:
            self._relabel(place, label, entry.weight)
        for chunk, index in early:
            waiting = chunk.entries[index]
            assert waiting.early
            room.settle((chunk, index), Fate())
            self._relabel(
                place, self._classes.number(waiting.early[0]), waiting.weight * entry.weight
            )

    def _hold(self, step: int, entry: Entry, partition: int) -> Place:
        self._steps.hold(step, entry)
        return self._room.add(entry, partition)

    def _take_label(self, row: int, entry: Entry, label: int, partition: int) -> None:
        room, origin = self._room, self._arrivals.batch.origin
        retracts = self._retracts.starts[row] >= 0 and self._retracts.decoded([row])[0]
        retracts = str(retracts).strip().lower() in ("true", "1", "1.0")
        label = NO_LABEL if retracts else label
        if label == NO_LABEL and not retracts:
            return
        if entry.id and (found := room.places(IDS, entry.id)):
            chunk, index = found[0]
            self._relabel(found[0], label, entry.weight * chunk.entries[index].weight)
            return

        early = room.places(EARLY, entry.id) if entry.id else []
        if label != NO_LABEL and self._is_full_message(row):
            place = self._hold(self._steps.predict(row, entry, publish=False), entry, partition)
            self._relabel(place, label, entry.weight)
            for superseded in early:
                room.settle(superseded, Fate())
        elif not entry.id or len(early) >= _MAX_EARLY_LABELS:
            lacks = f"it has no {self._options.id!r} field"
            reason = f"{_MAX_EARLY_LABELS} others wait for its message" if entry.id else lacks
            self._arrivals.problems[row] = f"the label matches no message: {reason}"
            return
        else:
            text = "" if retracts else self._classes.names[label]
            entry.early = text, origin.position(row), origin.raw(row)
            place = room.add(entry, partition)
        if entry.id:
            room.point(EARLY, entry.id, [*early, place], partition)
            room.lane(partition).early_labels += 1

    def _field_names(self, row: int) -> list[str]:
        options = self._options
        own = {options.id, options.label, options.time, options.weight, RETRACT}
        message = self._messages.decoded([row])[0]
        return [name for name, value in message.items() if name not in own and value is not None]

    def _note_field_names(self) -> None:
        if self._last_message is not None:
            names = self._field_names(self._last_message)[:_MAX_FIELD_NAMES]
            self._last_message = None
            self._room.note_field_names(names, self._last_partition)

    def _is_full_message(self, row: int) -> bool:
        """Whether a label has the input's fields, not just notes such as who gave it."""
        if not self._steps.has_fields(row):
            return False
        self._note_field_names()
        latest = self._room.field_names()
        return not self._ids[row] or latest is None or not latest.isdisjoint(self._field_names(row))

    def _rolled_back(self, time: float) -> bool:
        return any(start < time <= end for start, end in self._notes.get("rolled_back", ()))

    def _relabel(self, place: Place, label: int, weight: float) -> None:
        """Move a message to the class `label`, or out of the model for NO_LABEL."""
        old = place[0].fates.get(place[1])
        if old and old.label and not self._rolled_back(old.applied):
            if (learned_as := self._classes.number(old.label)) == label:
                return
            self._steps.unlearn(place, old, learned_as)
        fate = Fate()
        if label != NO_LABEL:
            fate = Fate(self._classes.names[label], self._clock, weight)
            self._steps.learn(place, fate, label, weight, judge=old is None)
        self._room.settle(place, fate)

    def _expire(self) -> None:
        default = self._options.default_label
        for place in self._room.expire(self._clock - self._wait):
            chunk, index = place
            entry = chunk.entries[index]
            if index in chunk.fates:
                continue
            if entry.early:
                self._set_aside(place)
            elif default is not None or self._options.confirm_predictions:
                label = AS_PREDICTED if default is None else self._classes.number(default)
                self._steps.learn(place, None, label, entry.weight, judge=True)

    def _set_aside(self, place: Place) -> None:
        chunk, index = place
        if index not in chunk.fates and (early := chunk.entries[index].early):
            self._room.settle(place, Fate())
            name = chunk.entries[index].id.decode()[:80]
            reason = f"the label matches no message: none with the id {name!r} came within the wait"
            self._unmatched.append((early[1], early[2], reason))
