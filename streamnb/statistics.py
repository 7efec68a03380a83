"""Owns a model's tables: grows them, and moves them in and out of snapshots."""

import math
import secrets
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels import status, tables, transfer
from streamnb.kernels.hashing import PADDING, Records, Slots, index_of, slots_for
from streamnb.kernels.moments import MEMORIES
from streamnb.kernels.pages import claim_pages
from streamnb.kernels.tables import CLASS_FIELD, MAX_CLASSES, MAX_FIELDS, WEIGHT, Tables
from streamnb.kernels.transfer import FieldColumns, TermColumns
from streamnb.kernels.tuning import MAX_HELD, MAX_HELD_FLOATS
from streamnb.kernels.vectors import WIDTH
from streamnb.snapshot import Snapshot
from streamnb.workspace import Workspace, as_bytes, enlarged, record, zeros

_SAVED_STATE = (
    *("age", "time", "unconfirmed_time", "times_agreed", "restarted"),
    *("judged", "errors", "pause_at", "reported_fields", "classes"),
)
_NAMING_STATE = ("salt", "learned", "fields", "field_names", "text_fields", "last_text_field")
_NAMING_ARRAYS = ("classes", "fields", "field_slots", "field_names", "mistakes", "scores")
_SUMS = ("totals", "pooled", "derived", "blend", "products", "exponents", "work", "listed")
_PLAIN_ARRAYS = {
    status.FIELD_NAMES_FULL: "field_names",
    status.MEMO_FULL: "memo",
}
_TERM_ARRAYS = {
    **dict.fromkeys(("terms", "term_fields", "documents", "term_ends"), 1),
    **dict.fromkeys(("labels", "counts", "extras"), 4),
    **{"term_slots": 2, "term_text": 8},
}
"""With about how many items each has for a term."""
_AMPLE = 2**24
_CLAIMED_AHEAD = 2**15
"""Terms."""
_WORK_ROWS = 10
_DRIFT_BLOCKS = 64
_FULL_SAY = 2000
"""Messages after which a model's blend weights count no more in a merge."""


class Layout(NamedTuple):
    """What a model's settings decide about its tables."""

    state: Mapping[str, float]
    fixed_priors: Mapping[Any, float]
    derived_width: int
    counts_documents: bool


def _key(label: Hashable) -> str:
    """A prior typed on a command line is text, in any case."""
    return str(label).casefold()


def _index(entries: Records, capacity: int) -> Slots:
    slots = zeros((slots_for(capacity),), np.dtype(np.uint32))
    claim_pages(as_bytes(slots))  # A page that is read first would be handed over twice.
    return index_of(entries, slots)


def _padded(text: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return enlarged(text, len(text) + len(PADDING))


class Statistics(Workspace[Tables]):
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.labels: list[Hashable] = []
        """In order of first appearance. This only grows, so class numbers keep their meaning."""
        self.numbers: dict[Hashable, int] = {}
        self._claimed: dict[str, int] = {}
        self._fixed_by_key = {_key(label): share for label, share in layout.fixed_priors.items()}
        fields, terms, classes = 8, 1024, 2 * WIDTH
        state = record(tables.STATE, **layout.state, salt=secrets.randbits(62))
        state["unconfirmed_time"], state["pause_at"] = math.nan, math.inf
        blends = bool(state["blends"][0])
        memories = MEMORIES if blends else 1
        self.state = state[0]
        super().__init__(
            Tables(
                state=state,
                classes=np.zeros(classes, tables.CLASS),
                fields=np.zeros(fields, tables.FIELD),
                field_slots=np.zeros(2 * fields, np.uint32),
                field_names=np.zeros(4096, np.uint8),
                totals=np.zeros((fields, 1 + 3 * memories, classes)),
                pooled=np.zeros((fields, memories), tables.MOMENTS),
                derived=np.zeros((fields, classes, layout.derived_width)),
                terms=np.zeros(terms, tables.TERM),
                term_fields=np.zeros(terms, np.uint16),
                documents=np.zeros(terms * layout.counts_documents),
                term_slots=np.zeros(2 * terms, np.uint32),
                term_ends=np.zeros(terms + 1, np.int64),
                term_text=np.zeros(16 * terms, np.uint8),
                labels=np.zeros(8 * terms, np.uint16),
                counts=np.zeros(8 * terms),
                extras=np.zeros(8 * terms * (blends or layout.derived_width > 0)),
                free_blocks=np.full(16, -1, np.int64),
                mistakes=np.zeros(_DRIFT_BLOCKS),
                scores=np.zeros(classes),
                products=np.zeros(classes),
                exponents=np.zeros(classes),
                work=np.zeros((_WORK_ROWS, classes)),
                listed=np.zeros((tables.STRETCH + 1) * classes, tables.LISTED),
                memo=np.zeros(256),
                blend=np.zeros((fields, tables.VIEWS * blends), tables.BLEND),
                tuning=record(tables.TUNING),
                held=zeros((MAX_HELD_FLOATS * blends,), np.dtype(float)),
                held_order=np.empty(MAX_HELD * blends, np.int64),
            )
        )

    @property
    def class_weights(self) -> NDArray[np.float64]:
        return self.arrays.totals[CLASS_FIELD, WEIGHT, : len(self.labels)]

    @property
    def _held(self) -> NDArray[np.float64]:
        return self.arrays.held[: int(self.arrays.tuning["held_floats"][0])]

    def field_numbers(self) -> dict[tuple[str, int], int]:
        """By name and kind."""
        names = self.arrays.field_names[: self.state["field_names"]].tobytes()
        fields = self.arrays.fields[: self.state["fields"]][["name_start", "name_end", "kind"]]
        return {
            (names[start:end].decode(), kind): number
            for number, (start, end, kind) in enumerate(fields.tolist())
        }

    def check_labels(self, labels: Sequence[Hashable]) -> None:
        """Raise unless all of these distinct labels can be classes."""
        new = [label for label in labels if label not in self.numbers]
        for label in new:
            if label is None or type(label).__name__ == "NAType" or label != label:
                raise ValueError(f"a label cannot be {label}")
        if len(self.labels) + len(new) > MAX_CLASSES:
            raise ValueError(f"a model has at most {MAX_CLASSES:,} classes: is the label an id?")

    def number_of(self, label: Hashable) -> int:
        """A label's class number. A new class takes no part in predictions until it is learned."""
        if label in self.numbers:
            return self.numbers[label]
        self.check_labels([label])
        number, arrays = len(self.labels), self.arrays
        if number == len(arrays.classes):
            fields, classes = len(arrays.fields), 2 * number
            self.replace(
                classes=enlarged(arrays.classes, classes),
                totals=enlarged(arrays.totals, *arrays.totals.shape[:2], classes),
                derived=enlarged(arrays.derived, fields, classes),
                scores=np.zeros(classes),
                products=np.zeros(classes),
                exponents=np.zeros(classes),
                work=np.zeros((_WORK_ROWS, classes)),
                listed=np.zeros((tables.STRETCH + 1) * classes, tables.LISTED),
            )
        fixed = self.layout.fixed_priors
        self.arrays.classes[number] = (
            0,
            fixed.get(label, self._fixed_by_key.get(_key(label), math.nan)),
        )
        self.labels.append(label)
        self.arrays.scores[self.state["classes"] :] = -1
        self.numbers[label] = number
        return number

    def make_room(self, full: int, at_least: int = 0) -> None:
        """Grow the array that a kernel's status names."""
        if full == status.FIELDS_FULL:
            self.grow("fields", "totals", "derived", "pooled", "blend", at_least=at_least, factor=2)
            fields = self.arrays.fields
            self.replace(field_slots=_index(fields[: self.state["fields"]], len(fields)))
        elif full == status.TERMS_FULL:
            used, size = int(self.state["terms"]), len(self.arrays.term_slots) // 2
            size = slots_for(max(size * (4 if size < 2**20 else 2), at_least)) // 2
            if size > len(self.arrays.terms):
                self._extend(size, used, "terms", "term_fields", "documents")
                self.replace(
                    term_ends=enlarged(
                        self.arrays.term_ends[: used + 1], len(self.arrays.terms) + 1
                    )
                )
            self.replace(term_slots=_index(self.arrays.terms[:used], size))
        elif full == status.PAIRS_FULL:
            self._extend(at_least, self.state["pairs"], "labels", "counts", "extras")
        elif full == status.TERM_TEXT_FULL:
            self._extend(at_least, self.arrays.term_ends[self.state["terms"]], "term_text")
        else:
            self.grow(_PLAIN_ARRAYS[full], at_least=at_least)

    def _extend(self, at_least: int, used: int, *names: str) -> None:
        """By far more than is needed yet: room costs nothing until it is used, and copying does."""
        size = len(getattr(self.arrays, names[0]))
        size = max(at_least, 2 * size, min(32 * max(size, at_least // 2), _AMPLE))
        for name in names:
            if len(getattr(self.arrays, name)):
                self.grow(name, at_least=size, factor=1, keep=used)

    def reserve(self, terms: int) -> None:
        """Make room for about this many terms, and have the system hand the memory over now."""
        if 2 * terms > len(self.arrays.term_slots):
            self.make_room(status.TERMS_FULL, terms)
            self.make_room(status.TERM_TEXT_FULL, 8 * terms)
            self.make_room(status.PAIRS_FULL, 4 * terms)
            self.claim(**{name: each * terms for name, each in _TERM_ARRAYS.items()})
            self._claimed = {"terms": terms}

    def _used(self) -> dict[str, int]:
        """The items in use of each array that is filled from its start."""
        terms, pairs = int(self.state["terms"]), int(self.state["pairs"])
        return {
            **dict.fromkeys(("terms", "term_fields", "documents"), terms),
            **dict.fromkeys(("labels", "counts", "extras"), pairs),
            **{"term_ends": terms + 1, "term_text": self.arrays.term_ends[: terms + 1][-1]},
        }

    @property
    def nbytes(self) -> int:
        """Without the room that has never been touched."""
        used = self._used() | {"held": len(self._held)}
        return sum(array[: used.get(name)].nbytes for name, array in self.arrays._asdict().items())

    def claim_ahead(self) -> None:
        """For a thread with time to spare, while another learns: get the next terms' memory."""
        if self.state["terms"] < self._claimed.get("terms", 0) - _CLAIMED_AHEAD // 2:
            return
        for name, used in self._used().items():
            start = max(used, self._claimed.get(name, 0))
            end = self._claimed[name] = used + _CLAIMED_AHEAD * _TERM_ARRAYS[name]
            claim_pages(as_bytes(getattr(self.arrays, name)[start:end]))

    def copy(self, spare: "Statistics | None" = None) -> "Statistics":
        """`spare` is an earlier copy to write over, which is much faster than new memory."""
        twin, arrays = Statistics(self.layout), self.arrays
        twin.labels, twin.numbers = self.labels.copy(), self.numbers.copy()
        used = self._used() | {"held": len(self._held)}
        copies = {}
        for name, array in arrays._asdict().items():
            target = getattr(spare.arrays, name) if spare else None
            if target is None or target.shape != array.shape:
                target = zeros(array.shape, array.dtype)
            as_bytes(target[: used.get(name)])[:] = as_bytes(array[: used.get(name)])
            copies[name] = target
        twin.replace(**copies)
        twin.state = twin.arrays.state[0]
        return twin

    def without_counts(self) -> "Statistics":
        """With the same clocks, fields and classes, and how many messages each class had."""
        bare, arrays = Statistics(self.layout), self.arrays
        bare.labels, bare.numbers = self.labels.copy(), self.numbers.copy()
        bare.replace(
            **{name: getattr(arrays, name).copy() for name in _NAMING_ARRAYS},
            **{name: enlarged(a[:0], len(a)) for name in _SUMS for a in [getattr(arrays, name)]},
        )
        bare.arrays.fields["terms"] = bare.arrays.fields["mass"] = 0
        for name in (*_SAVED_STATE, *_NAMING_STATE):
            bare.state[name] = self.state[name]
        return bare

    def emptied(self) -> "Statistics":
        """Empty statistics that take over this one's memory for terms. It cannot be used again."""
        empty, arrays = Statistics(self.layout), self.arrays
        arrays.term_slots[:] = arrays.documents[: self.state["terms"]] = 0
        empty.replace(**{name: getattr(arrays, name) for name in _TERM_ARRAYS})
        return empty

    def snapshot(self, keep: NDArray[np.bool_] | None = None) -> Snapshot:
        """A copy that shares nothing, with only the terms marked in `keep` if that is given."""
        arrays, state, classes = self.arrays, self.state, len(self.labels)
        fields = arrays.fields[: state["fields"]]
        if keep is None:
            keep = arrays.terms["size"][: state["terms"]] > 0
        count, pairs = np.count_nonzero(keep), state["pairs"]
        terms = TermColumns(
            fields=np.empty(count, np.uint16),
            text_sizes=np.empty(count, np.uint16),
            text=np.empty(arrays.term_ends[state["terms"]], np.uint8),
            documents=np.empty(count * self.layout.counts_documents),
            missed=np.empty(count * state["blends"]),
            stamps=np.empty(count),
            row_sizes=np.empty(count, np.uint16),
            labels=np.empty(pairs, np.uint16),
            counts=np.empty(pairs),
            extras=np.empty(pairs * state["blends"]),
        )
        text, pairs = transfer.export_terms(self.box, keep, terms)
        tuning = dict(zip(tables.TUNING.names or (), arrays.tuning[0].item(), strict=True))
        return Snapshot(
            labels=self.labels.copy(),
            messages=arrays.classes["messages"][:classes].copy(),
            progress={name: state[name].item() for name in _SAVED_STATE}
            | {"mistakes": arrays.mistakes.tolist(), "tuning": tuning},
            held=self._held.copy(),
            fields=FieldColumns(
                kinds=fields["kind"].copy(),
                name_sizes=fields["name_end"] - fields["name_start"],
                names=arrays.field_names[: state["field_names"]].copy(),
                stamps=fields["stamp"].copy(),
                totals=arrays.totals[: len(fields), :, :classes].copy(),
                pooled=arrays.pooled[: len(fields)].copy(),
                recent_stamps=fields["recent_stamp"].copy(),
                blend=arrays.blend[: len(fields)].copy(),
            ),
            terms=terms._replace(
                text=terms.text[:text],
                labels=terms.labels[:pairs],
                counts=terms.counts[:pairs],
                extras=terms.extras[:pairs],
            ),
        )

    def resume(self, snapshot: Snapshot, labels: Sequence[Hashable] | None = None) -> None:
        """Become a snapshot's model, from empty. `labels` renames its classes."""
        for name in _SAVED_STATE:
            self.state[name] = snapshot.progress[name]
        self.state["classes"] = 0
        self.arrays.mistakes[:] = snapshot.progress["mistakes"]
        self.absorb(snapshot, labels=labels)
        tuning, held = snapshot.progress["tuning"], snapshot.held
        if self.labels != snapshot.labels:  # Held memos number the classes as they were.
            tuning, held = tuning | {"held": 0, "held_floats": 0}, held[:0]
        self.arrays.tuning[0] = tuple(tuning[name] for name in tables.TUNING.names or ())
        self.arrays.held[: len(held)] = held

    def absorb(
        self, other: Snapshot, sign: int = 1, labels: Sequence[Hashable] | None = None
    ) -> None:
        """Add a snapshot's statistics, taking both models' latest messages to be equally recent."""
        labels = other.labels if labels is None else labels
        documents = len(other.terms.fields) * self.layout.counts_documents
        if (
            other.fields.blend.shape[1] != self.arrays.blend.shape[1]
            or len(other.terms.documents) != documents
        ):
            raise ValueError("the statistics are of another kind of model")
        self.check_labels(list(dict.fromkeys(labels)))
        state, fields = self.state, other.fields._replace(names=_padded(other.fields.names))
        terms = other.terms._replace(text=_padded(other.terms.text))
        numbers = np.array([self.number_of(label) for label in labels], np.int64)
        state["classes"] = max(
            state["classes"], numbers[: other.progress["classes"]].max(initial=-1) + 1
        )
        ours, theirs = (min(n, _FULL_SAY) for n in (state["learned"], other.messages.sum()))
        state["time"] = max(state["time"], other.progress["time"])
        messages = self.arrays.classes["messages"]
        np.add.at(messages, numbers, sign * other.messages)
        state["learned"] = messages.clip(0, out=messages).sum()
        state["stale"] = self.layout.derived_width > 0

        arrays = self.arrays
        for full, array, needed in (
            (
                status.FIELDS_FULL,
                arrays.fields,
                min(state["fields"] + len(fields.kinds), MAX_FIELDS),
            ),
            (status.FIELD_NAMES_FULL, arrays.field_names, state["field_names"] + len(fields.names)),
            (status.TERMS_FULL, arrays.term_slots[::2], len(terms.fields) + 1),
            (status.TERM_TEXT_FULL, arrays.term_text, 2 * len(terms.text)),
            (status.PAIRS_FULL, arrays.counts, 3 * len(terms.labels)),
        ):
            if needed > len(array):
                self.make_room(full, needed)

        shift = float(state["age"] - other.progress["age"])
        places, cursor = np.empty(len(fields.kinds), np.int64), np.zeros(3, np.int64)
        say, numbers = float(theirs / max(ours + theirs, 1)), numbers[: other.progress["classes"]]
        transfer.absorb_fields(self.box, fields, numbers, shift, float(sign), say, places)
        while full := transfer.absorb_terms(
            self.box, terms, places, numbers, shift, float(sign), cursor
        ):
            self.make_room(full)
