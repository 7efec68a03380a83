"""The memory behind a model's tables: how it is laid out, grown and copied."""

import copy
import math
import secrets
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels.adaptive.tuning import MAX_HELD, MAX_HELD_FLOATS
from streamnb.kernels.runtime import status
from streamnb.kernels.runtime.changes import Changes
from streamnb.kernels.runtime.hashing import (
    RecordArray,
    Slots,
    index_of,
    insert_all,
    keys_of,
    slots_for,
)
from streamnb.kernels.runtime.pages import claim_pages
from streamnb.kernels.runtime.vectors import WIDTH
from streamnb.kernels.runtime.workspace import Workspace, as_bytes, enlarged, record, zeros
from streamnb.kernels.tables import layout as tables
from streamnb.kernels.tables.eviction import keep_terms
from streamnb.kernels.tables.layout import FIELD_BUDGET, MAX_FIELDS, Tables
from streamnb.kernels.tables.moments import MEMORIES

_NAMING_STATE = (
    *("salt", "learned", "fields", "max_fields", "field_names"),
    *("text_fields", "last_text_field"),
)
_NAMING_ARRAYS = ("classes", "fields", "field_slots", "field_names", "mistakes")
_FIELD_SUMS = ("totals", "pooled", "derived", "blend")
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
_AMPLE = {"terms": 2**22, "labels": 2**24, "term_text": 2**24}
"""The sizes up to which arrays grow in large steps. The first holds the default cap on terms."""
_CLAIMED_AHEAD = 2**15
"""Terms."""
_WORK_ROWS = 10
DRIFT_BLOCKS = 64


class TableSpec(NamedTuple):
    """What a model's settings decide about its tables."""

    state: Mapping[str, float]
    fixed_priors: Mapping[Any, float]
    derived_width: int
    counts_documents: bool


def _index(entries: RecordArray, capacity: int) -> Slots:
    slots = zeros((slots_for(capacity),), np.dtype(np.uint32))
    claim_pages(as_bytes(slots))  # A page that is read first would be handed over twice.
    return index_of(entries, slots)


def _scratch(classes: int) -> dict[str, NDArray[Any]]:
    return {
        "scores": np.full(classes, -1.0),
        "products": np.zeros(classes),
        "exponents": np.zeros(classes),
        "work": np.zeros((_WORK_ROWS, classes)),
        "listed": np.zeros((tables.STRETCH + 1) * classes, tables.LISTED),
    }


class Storage(Workspace[Tables]):
    def __init__(self, layout: TableSpec) -> None:
        self.layout = layout
        self.labels: list[Hashable] = []
        """Each class's label, by first appearance. It only grows, so numbers keep their meaning."""
        self._claimed: dict[str, int] = {}
        fields, terms, classes = 8, 1024, 2 * WIDTH
        state = record(tables.STATE, **layout.state, salt=secrets.randbits(62))
        state["unconfirmed_time"], state["pause_at"] = math.nan, math.inf
        state["max_fields"] = MAX_FIELDS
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
                mistakes=np.zeros(DRIFT_BLOCKS),
                inliers=np.zeros(tables.INLIER_SLOTS, tables.INLIERS),
                memo=np.zeros(256),
                blend=np.zeros((fields, tables.VIEWS * blends), tables.BLEND),
                tuning=record(tables.TUNING),
                held=zeros((MAX_HELD_FLOATS * blends,), np.dtype(float)),
                held_order=np.empty(MAX_HELD * blends, np.int64),
                **_scratch(classes),
            )
        )

    @property
    def _held(self) -> NDArray[np.float64]:
        return self.arrays.held[: int(self.arrays.tuning["held_floats"][0])]

    def _reshape(self, fields: int, classes: int) -> None:
        """Make room for this many fields and classes. Large tables keep little to spare."""
        arrays, used = self.arrays, int(self.state["fields"])
        had_fields, had_classes = len(arrays.fields), len(arrays.classes)
        rows = had_fields if fields <= had_fields else max(2 * had_fields, fields)
        width = had_classes if classes <= had_classes else max(2 * had_classes, classes)
        if rows * width > FIELD_BUDGET // 2:
            rows, width = min(rows, fields + fields // 8 + 1), min(width, classes + classes // 8)
        width = max(-(-width // WIDTH), 2) * WIDTH
        self.replace(
            classes=enlarged(arrays.classes[:width], width),
            fields=enlarged(arrays.fields[:used], rows),
            field_slots=_index(arrays.fields[:used], rows),
            totals=enlarged(arrays.totals[:used, :, :width], rows, arrays.totals.shape[1], width),
            derived=enlarged(arrays.derived[:used, :width], rows, width),
            pooled=enlarged(arrays.pooled[:used], rows),
            blend=enlarged(arrays.blend[:used], rows),
            **(_scratch(width) if width != had_classes else {}),
        )

    def make_room(self, full: int, at_least: int) -> None:
        """Grow the array that a kernel's status names."""
        if full == status.FIELDS_FULL:
            self._reshape(at_least, len(self.labels))
        elif full == status.TERMS_FULL:
            used, size = int(self.state["terms"]), len(self.arrays.term_slots) // 2
            size = slots_for(max(size * (4 if size < 2**20 else 2), at_least)) // 2
            if size > len(self.arrays.terms):
                larger = self._extended(size, used, "terms", "term_fields", "documents")
                ends = enlarged(self.arrays.term_ends[: used + 1], len(larger["terms"]) + 1)
                self.replace(**larger, term_ends=ends)
            self.replace(term_slots=_index(self.arrays.terms[:used], size))
        elif full == status.PAIRS_FULL:
            used = self.state["pairs"]
            self.replace(**self._extended(at_least, used, "labels", "counts", "extras"))
        elif full == status.TERM_TEXT_FULL:
            used = self.arrays.term_ends[self.state["terms"]]
            self.replace(**self._extended(at_least, used, "term_text"))
        else:
            self.grow(_PLAIN_ARRAYS[full], at_least=at_least, factor=2)

    def _extended(self, at_least: int, used: int, *names: str) -> dict[str, NDArray[Any]]:
        """Return copies far longer than is needed yet: room costs nothing until it is used."""
        arrays = {name: getattr(self.arrays, name) for name in names}
        size = len(arrays[names[0]])
        size = max(at_least, size + size // 2, min(32 * max(size, at_least // 2), _AMPLE[names[0]]))
        return {name: enlarged(array[:used], size) for name, array in arrays.items() if len(array)}

    def keep_only(self, changes: Changes, keep: NDArray[np.bool_]) -> None:
        """Add to `changes` the removal of each term not marked. New ones will have their memory."""
        slots, kept = self.arrays.term_slots, self.arrays.terms[: np.count_nonzero(keep)]
        changes.run(keep_terms, self.box, keep)
        changes.call(slots.fill, 0)
        changes.run(insert_all, slots, *keys_of(kept))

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
        """Without the room in large arrays, which the system has not handed over."""
        used = self._used() | {"held": len(self._held)}
        return sum(
            (array if array.flags.owndata else array[: used.get(name)]).nbytes
            for name, array in self.arrays._asdict().items()
        )

    def claim_ahead(self) -> None:
        """For a thread with time to spare, while another learns: get the next terms' memory."""
        if self.state["terms"] < self._claimed.get("terms", 0) - _CLAIMED_AHEAD // 2:
            return
        for name, used in self._used().items():
            start = max(used, self._claimed.get(name, 0))
            end = self._claimed[name] = used + _CLAIMED_AHEAD * _TERM_ARRAYS[name]
            claim_pages(as_bytes(getattr(self.arrays, name)[start:end]))

    def for_thread(self) -> Self:
        """The same tables, with copies of the few that a prediction writes in."""
        twin, arrays = copy.copy(self), self.arrays
        own = {name: getattr(arrays, name).copy() for name in ("state", "derived", "memo")}
        Workspace.__init__(twin, arrays._replace(**own, **_scratch(len(arrays.classes))))
        twin.state = twin.arrays.state[0]
        return twin

    def _copy_from(self, other: "Storage", spare: "Storage | None") -> None:
        used, copies = other._used() | {"held": len(other._held)}, {}
        for name, array in other.arrays._asdict().items():
            target = getattr(spare.arrays, name) if spare else None
            if target is None or target.shape != array.shape:
                target = zeros(array.shape, array.dtype)
            as_bytes(target[: used.get(name)])[:] = as_bytes(array[: used.get(name)])
            copies[name] = target
        self.replace(**copies)
        self.state = self.arrays.state[0]

    def _copy_names_from(self, other: "Storage") -> None:
        """Its fields and classes, with none of their counts."""
        arrays = other.arrays._asdict()
        self.replace(
            **{name: arrays[name].copy() for name in _NAMING_ARRAYS},
            **{name: zeros(arrays[name].shape, arrays[name].dtype) for name in _FIELD_SUMS},
            **_scratch(len(other.arrays.classes)),
        )
        self.arrays.fields["terms"] = self.arrays.fields["mass"] = 0
        for name in _NAMING_STATE:
            self.state[name] = other.state[name]

    def _take_memory_from(self, other: "Storage") -> None:
        other.arrays.term_slots[:] = 0
        self.replace(**{name: getattr(other.arrays, name) for name in _TERM_ARRAYS})
