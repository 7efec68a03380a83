"""Matches late labels to the messages that they name, whichever comes first. See docs/labels.md.

In `Matcher`, `_take_label` looks for a label's message, `_take_message` looks for a message's early
labels, and `_relabel` acts on a match.
"""

import bisect
import itertools
import math
from pathlib import Path

import numpy as np

from streamnb.consumers.checkpoints.checkpoint import Rollbacks
from streamnb.consumers.labels.classes import NO_LABEL, Classes
from streamnb.consumers.labels.join.index import LabelState, Place, WaitingIndex, WaitingRecord
from streamnb.consumers.labels.join.late_steps import LateSteps, pieces
from streamnb.consumers.labels.join.store import EARLY, IDS, WaitingStore
from streamnb.consumers.labels.plan import Cut, ParsedBatch, Plan, Unmatched
from streamnb.consumers.options.stream import RETRACT, StreamOptions
from streamnb.consumers.stream.batch import WaitRank
from streamnb.consumers.stream.books import Books
from streamnb.consumers.stream.fields import id_key
from streamnb.engine.job import Job
from streamnb.errors import SettingsError
from streamnb.kernels.runtime.compiler import Floats
from streamnb.kernels.scoring.steps import AS_PREDICTED
from streamnb.support.labels import label_text
from streamnb.support.spans import parse_duration

_MAX_EARLY_LABELS = 100  # No more labels than this may wait for one id.
_MAX_FIELD_NAMES = 100
_MAX_EARLIER_STATES = 8


class Join:
    """The messages and labels that wait for each other, in the scratch `folder`.

    In a group (`share`), each partition's records are kept apart, and every change is logged.
    """

    def __init__(
        self,
        folder: Path,
        options: StreamOptions,
        classes: Classes,
        rollbacks: Rollbacks,
        share: bool,
    ) -> None:
        if options.default_label is not None and not label_text(options.default_label):
            raise SettingsError("--default-label cannot be empty")
        self.options, self.classes, self.rollbacks, self.share = options, classes, rollbacks, share
        self.store = WaitingStore(folder, share)
        self.index = WaitingIndex(self.store)
        self.wait = parse_duration(options.label_wait)
        self.to_give_up: list[bytes] | None = None
        """Once the stream has ended, these are the addresses of the labels that still wait."""
        self.silent_label()  # Numbered now, so that its number owes nothing to batching.

    def plan(self, parsed: ParsedBatch, job: Job) -> Plan:
        """Match as much of a batch as memory allows, and return the steps that follow from that."""
        return Matcher(self, parsed, job).plan()

    def silent_label(self) -> int:
        """Return the class that a message is learned as when its wait ends with no label."""
        default = self.options.default_label
        return AS_PREDICTED if default is None else self.classes.number(default)

    def time_reached(self, partition: int) -> float:
        """Return the watermark that the stored waiting messages of a partition were left at."""
        self.index.refresh()
        state = self.index.partitions.get(partition if self.share else 0)
        return state.watermark if state else 0.0


class Matcher:
    """Takes one batch's good records through the join in order. `at` is an index among those."""

    def __init__(self, join: Join, parsed: ParsedBatch, job: Job) -> None:
        self._join, self._index, self._classes = join, join.index, join.classes
        self._parsed, self._batch, self._rows = parsed, parsed.batch, parsed.good_rows()
        batch, parser, rows = parsed.batch, parsed.parser, self._rows
        self._index.refresh()
        self._index.size_bundles(parsed.memo_bytes + len(batch.messages) / max(batch.size, 1))
        self._retracts, self._messages = parser.picked(RETRACT), parser.messages()
        self._have_fields = parsed.have_fields()
        self._on_kafka = batch.partitions is not None  # Only a daemon's work can be rolled back.
        self._learns_silence = join.options.learns_from_silence

        self._ids = list(map(id_key, parser.picked(join.options.id).decoded(rows)))
        self._labels = parsed.labels[rows]
        self._are_labels = np.zeros(len(rows), bool)
        self._partitions = np.zeros(len(rows), np.int32)
        if batch.from_labels is not None:
            self._are_labels = batch.from_labels[rows]
        if join.share and batch.partitions is not None:
            self._partitions = batch.partitions[rows]
        times = (parsed.times if batch.watermarks is None else batch.watermarks)[rows]
        watermarks = np.fmax.accumulate(np.append(self._index.watermark, times))[1:]
        self._watermarks: list[float] = watermarks.tolist()
        self._records = self._make_records(watermarks)
        self._singles = self._find_singles(watermarks)

        self._late = LateSteps(job, self._classes, self._records)
        self._books = Books()
        self._rejects: dict[int, str] = {}
        self._unmatched: list[Unmatched] = []
        self._whole_labels: list[int] = []
        """These labels are whole messages, which are predicted only in order to be learned."""
        self._latest_message: int | None = None
        self._last_wait: WaitRank | None = None

    def _make_records(self, watermarks: Floats) -> list[WaitingRecord]:
        """Make each row a record. One that is behind its partition's time waits from that time."""
        parsed, rows, states = self._parsed, self._rows, self._index.partitions
        starts = parsed.times if self._batch.wait_starts is None else self._batch.wait_starts
        numbers = range(self._partitions.max(initial=0) + 1)
        reached = np.array([states[n].watermark if n in states else -math.inf for n in numbers])
        since = np.fmax(starts[rows], np.maximum(watermarks, reached[self._partitions])).tolist()
        positions = itertools.count(self._index.position + 1)
        times, weights = parsed.times[rows].tolist(), parsed.weights[rows].tolist()
        spans = parsed.parser.arrays.rows
        messages = pieces(parsed.parser.data, spans["start"][rows], spans["end"][rows])
        return list(map(WaitingRecord, self._ids, since, positions, weights, times, messages))

    def _find_singles(self, watermarks: Floats) -> list[int]:
        """Return the records that must be taken singly. The others just wait, and go in runs.

        A run spans less than one wait, so that none of its own waits can end within it.
        """
        ids, index, partitions = self._ids, self._index, self._partitions
        named = list(itertools.compress(ids, self._are_labels.tolist()))
        _, early_labels = index.counts
        index.fetch(IDS, named)
        index.fetch(EARLY, ids if early_labels else [])
        wanted = index.with_early() | set(named) | (set() if self._learns_silence else {b""})
        periods = np.floor(watermarks / max(self._join.wait, 1e-3))
        singles = self._are_labels | (self._labels != NO_LABEL)
        singles |= (partitions != np.roll(partitions, 1)) | (periods != np.roll(periods, 1))
        singles |= np.fromiter(map(wanted.__contains__, ids), bool, len(ids))
        return list(np.flatnonzero(singles).tolist())

    def plan(self) -> Plan:
        index, done, cut = self._index, self._take_records(), None
        index.position += done
        index.watermark = self._watermarks[done - 1] if done else index.watermark
        if done < len(self._rows):
            cut = Cut(int(self._rows[done]), self._last_wait)
        elif self._parsed.size == self._batch.size and not self._finish_batch():
            cut = Cut(self._batch.size, self._last_wait)
        self._note_field_names()

        steps, own = self._late.lay_out(self._parsed, self._rows[:done])
        published, not_predicted = own[~self._are_labels[:done]], self._are_labels[:done].copy()
        not_predicted[self._whole_labels] = False
        steps["action"][own[not_predicted]] = 0
        return Plan(
            steps, published, self._remember, self._books, self._rejects, self._unmatched, cut
        )

    def _remember(self) -> None:
        self._late.fill_in()
        if not self._join.share:
            self._index.touch(0)  # A checkpoint must hold the watermark.
        self._index.save(self._classes.names)

    def _take_records(self) -> int:
        """Take records in order until memory runs short. Return how many were taken."""
        done, records = 0, self._records
        for at in [*self._singles, len(records)]:
            if at > done:
                due = self._end_waits(self._watermarks[at - 1])
                end = at if due is None else max(self._first_record_past(due[0]), done)
                if end > done:
                    self._index.add(records[done:end], int(self._partitions[done]))
                    self._latest_message = end - 1
                if end < at:
                    return end
            if at < len(records):
                if self._end_waits(self._watermarks[at]) or (at and self._is_full()):
                    return at
                take = self._take_label if self._are_labels[at] else self._take_message
                take(at, records[at], int(self._labels[at]), int(self._partitions[at]))
            done = at + 1
        return len(records)

    def _finish_batch(self) -> bool:
        """End the waits that end after the last row. Return False if memory ran short first."""
        batch, join, index = self._batch, self._join, self._index
        if batch.last_wait and self._end_waits_through(batch.last_wait):
            return False
        if batch.read_until is not None:
            if self._end_waits(batch.read_until):
                return False
            index.watermark = max(index.watermark, batch.read_until)
        if batch.is_last and join.to_give_up is None:
            join.to_give_up = index.early_addresses()[::-1]
        while join.to_give_up:
            if place := index.place_at(join.to_give_up.pop()):
                self._give_up(place)
            if self._is_full():
                return False
        return True

    def _is_full(self) -> bool:
        return self._index.loaded_bytes + self._late.nbytes > self._parsed.memory

    def _take_message(self, at: int, message: WaitingRecord, label: int, partition: int) -> None:
        """Let a message wait, and apply its own label and any that came before it."""
        index, self._latest_message = self._index, at
        may_have_early = message.id and index.state(partition).early_labels
        if early := index.places(EARLY, message.id) if may_have_early else []:
            index.point(EARLY, message.id, [], partition)
            index.state(partition).early_labels -= len(early)
        if any(bundle.records[number].message for bundle, number in early):
            return  # It has been learned already, in full, from the labels topic.
        if not (message.id or label != NO_LABEL or self._learns_silence):
            return
        place = index.add([message], partition)
        if label != NO_LABEL:
            self._relabel(at, place, label, message.weight)
        for waiting in self._release(early):
            assert waiting.early
            try:
                label = self._classes.number(waiting.early[0])
            except ValueError as error:  # Other workers have since added the last classes.
                self._leave_unmatched(waiting, str(error))
            else:
                self._count(self._relabel(at, place, label, waiting.weight * message.weight))

    def _take_label(self, at: int, record: WaitingRecord, label: int, partition: int) -> None:
        """Apply a label to the waiting message with its id, or else let it wait for that."""
        index, origin, row = self._index, self._batch.origin, int(self._rows[at])
        retracts = self._retracts.starts[row] >= 0 and self._retracts.decoded([row])[0]
        retracts = str(retracts).strip().lower() in ("true", "1", "1.0")
        label = NO_LABEL if retracts else label
        if label == NO_LABEL and not retracts:
            self._books.empty += 1
            return
        if record.id and (found := index.places(IDS, record.id)):
            bundle, number = found[0]
            weight = record.weight * bundle.records[number].weight
            self._count(self._relabel(at, found[0], label, weight))
            return

        early = index.places(EARLY, record.id) if record.id else []
        if label != NO_LABEL and self._is_whole_message(row, record):
            self._whole_labels.append(at)
            place = index.add([record], partition)
            self._relabel(at, place, label, record.weight)
            # Labels that were waiting for this message are applied and corrected in one go.
            self._books.applied += 1 + len(self._release(early))
        elif not record.id or len(early) >= _MAX_EARLY_LABELS:
            lacks = f"it has no {self._join.options.id!r} field"
            reason = f"{_MAX_EARLY_LABELS} others wait for its message" if record.id else lacks
            self._rejects[row] = f"the label matches no message: {reason}"
            return
        else:
            text = "" if retracts else self._classes.names[label]
            record.message, record.early = b"", (text, origin.position(row), origin.raw(row))
            self._books.waiting += 1
            place = index.add([record], partition)
        if record.id:
            index.point(EARLY, record.id, [*early, place], partition)
            index.state(partition).early_labels += 1

    def _relabel(self, at: int, place: Place, label: int, weight: float) -> bool:
        """After record `at`, move a message to a class, or out of the model for NO_LABEL.

        Return False if it was there already.
        """
        bundle, number = place
        latest = bundle.states.get(number)
        old = self._still_in_effect(latest) if latest else None
        if old:
            learned_as = self._classes.find(old.label) if old.label else NO_LABEL
            if learned_as == label:
                return False
            if learned_as != NO_LABEL:
                self._late.unlearn(at + 1, place, old, learned_as)
        new = LabelState()
        if label != NO_LABEL:
            new = LabelState(self._classes.names[label], self._watermarks[at], weight)
            self._late.learn(at + 1, place, new, label, weight, judge=latest is None)
        if self._on_kafka:
            source = self._batch.origin.position(int(self._rows[at]))
            new.source = source["topic"], source["partition"], source["offset"]
            if latest:
                new.earlier, latest.earlier = (latest, *latest.earlier)[:_MAX_EARLIER_STATES], ()
        self._index.set_state(place, new)
        return True

    def _still_in_effect(self, latest: LabelState) -> LabelState | None:
        """Return the latest of a message's label states that no rollback has undone."""
        if not self._on_kafka:
            return latest
        states, undid = (latest, *latest.earlier), self._join.rollbacks.undid
        return next((state for state in states if not undid(state.source, state.applied)), None)

    def _count(self, is_applied: bool) -> None:
        self._books.applied += is_applied
        self._books.repeat += not is_applied

    def _release(self, places: list[Place]) -> list[WaitingRecord]:
        """End the wait of those of these labels that have no outcome yet, and return them."""
        waiting = [(bundle, number) for bundle, number in places if number not in bundle.states]
        for place in waiting:
            self._index.set_state(place, LabelState())
        self._books.waiting -= len(waiting)
        return [bundle.records[number] for bundle, number in waiting]

    def _field_names(self, row: int) -> list[str]:
        own = {*self._join.options.role_fields, RETRACT}
        message = self._messages.decoded([row])[0]
        return [name for name, value in message.items() if name not in own and value is not None]

    def _note_field_names(self) -> None:
        if (at := self._latest_message) is not None:
            names, self._latest_message = self._field_names(int(self._rows[at])), None
            self._index.note_field_names(names[:_MAX_FIELD_NAMES], int(self._partitions[at]))

    def _is_whole_message(self, row: int, label: WaitingRecord) -> bool:
        """Return whether a label has the input's fields, not just remarks such as who gave it."""
        if not self._have_fields[row]:
            return False
        self._note_field_names()
        latest = self._index.field_names()
        return not label.id or latest is None or not latest.isdisjoint(self._field_names(row))

    def _end_waits(self, watermark: float) -> WaitRank | None:
        """End the waits that are over by `watermark`. If memory runs short, return the next."""
        return self._end_waits_through((watermark - self._join.wait, -1))

    def _end_waits_through(self, last: WaitRank) -> WaitRank | None:
        while rank := self._index.next_to_end(last):
            if self._is_full():
                return rank
            bundle, number = place = self._index.end_next()
            record, self._last_wait = bundle.records[number], rank
            if record.early:
                self._give_up(place)
            elif self._learns_silence and number not in bundle.states:
                before, label = self._first_record_past(record.since), self._join.silent_label()
                self._late.learn(before, place, None, label, record.weight, judge=True)
        return None

    def _first_record_past(self, since: float) -> int:
        """Return the record just before which a wait that began at `since` ends."""
        return bisect.bisect_right(self._watermarks, since, key=lambda at: at - self._join.wait)

    def _give_up(self, place: Place) -> None:
        for label in self._release([place]):
            cause = f"none with the id {label.id.decode()[:80]!r} came within the wait"
            self._leave_unmatched(label, f"the label matches no message: {cause}")

    def _leave_unmatched(self, label: WaitingRecord, reason: str) -> None:
        assert label.early
        self._unmatched.append((label.early[1], label.early[2], reason))
        self._books.unmatched += 1
