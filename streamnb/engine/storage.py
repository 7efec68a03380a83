"""The memory behind a model's tables: how it is laid out, grown and copied."""

import copy
import math
import secrets
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels.parsing.features import TFIDF
from streamnb.kernels.runtime import status, workspace
from streamnb.kernels.runtime.changes import Changes
from streamnb.kernels.runtime.compiler import RecordArray
from streamnb.kernels.runtime.hashing import Slots, index_of, insert_all, keys_of, slots_for
from streamnb.kernels.runtime.simd import WIDTH
from streamnb.kernels.runtime.workspace import Workspace, as_bytes, copied, enlarged, zeros
from streamnb.kernels.scoring.variant import Variant
from streamnb.kernels.tables import layout
from streamnb.kernels.tables.arrays import PER_CLASS, PER_FIELD, PER_PAIR, PER_TERM
from streamnb.kernels.tables.eviction import keep_terms
from streamnb.kernels.tables.layout import PER_LISTED, Tables

_NAMING_STATE = (
    *("salt", "learned", "fields", "max_fields", "field_names"),
    *("text_fields", "last_text_field"),
)
_NAMING_ARRAYS = ("classes", "fields", "field_slots", "field_names", "mistakes", "scores")
_PLAIN_ARRAYS = {status.FIELD_NAMES_FULL: "field_names", status.MEMO_FULL: "memo"}
_TERM_ARRAYS = ("terms", "term_fields", "documents")
_PAIRS_PER_TERM, _BYTES_PER_TERM = 4, 8
_AMPLE = {"terms": 2**22, "labels": 2**24, "term_text": 2**24}
"""The sizes up to which arrays grow in large steps. The first holds the default cap on terms."""
_CLAIMED_AHEAD = 2**15  # Memory is claimed for this many terms at a time.


class TableSpec(NamedTuple):
    """Holds what a model's kind and settings decide about its tables."""

    variant: Variant
    state: Mapping[str, float]
    fixed_priors: Mapping[Any, float]
    weighting: int


def _index(entries: RecordArray, capacity: int) -> Slots:
    slots = zeros((slots_for(capacity),), np.dtype(np.uint32))
    workspace.claim_pages(as_bytes(slots))  # A page that is read first would be handed over twice.
    return index_of(entries, slots)


class Storage(Workspace[Tables]):
    """Owns the arrays that `Tables` and a variant declare."""

    def __init__(self, spec: TableSpec) -> None:
        self.spec, self.variant = spec, spec.variant
        self.labels: list[Hashable] = []
        """Each class's label, by first appearance. It only grows, so numbers keep their meaning."""
        self.numbers: dict[Hashable, int] = {}
        self.field_limit = layout.MAX_FIELDS
        """The most fields that the model takes with the classes that it has."""
        self._claimed: dict[str, int] = {}
        self._pair_arrays = ("labels", *self.variant.tables_type.pair_values)
        self._items_per_term = {
            **dict.fromkeys((*_TERM_ARRAYS, "term_ends"), 1),
            **dict.fromkeys(self._pair_arrays, _PAIRS_PER_TERM),
            **{"term_slots": 2, "term_text": _BYTES_PER_TERM},
        }
        lengths = self._lengths(8, 2 * WIDTH) | {
            PER_TERM: layout.FIRST_TERMS,
            PER_PAIR: 8 * layout.FIRST_TERMS,
        }
        arrays = {
            name: zeros(array.shape_for(lengths), array.dtype)
            for name, array in self.variant.arrays.items()
        }
        if spec.weighting != TFIDF:
            arrays["documents"] = np.zeros(0)
        arrays["free_blocks"][:] = -1
        start = {
            "unconfirmed_time": math.nan,
            "pause_at": math.inf,
            "max_fields": layout.MAX_FIELDS,
        }
        start |= {"may_restart": self.variant.restarts, "salt": secrets.randbits(62)}
        arrays["state"] = workspace.record(layout.STATE, **{**start, **spec.state})
        self.state = arrays["state"][0]
        super().__init__(self.variant.tables_type(**arrays))

    def _lengths(self, fields: int, classes: int) -> dict[str, int]:
        lengths = {PER_FIELD: fields, PER_CLASS: classes, PER_LISTED: (layout.CHUNK + 1) * classes}
        return self.variant.lengths() | lengths

    def _shapes(self, fields: int, classes: int) -> dict[str, tuple[int, ...]]:
        """Return the shapes of the arrays that depend on the numbers of fields and classes."""
        lengths, axes = self._lengths(fields, classes), {PER_FIELD, PER_CLASS, PER_LISTED}
        return {
            name: array.shape_for(lengths)
            for name, array in self.variant.arrays.items()
            if not axes.isdisjoint(array.shape)
        }

    def _reshape(self, fields: int, classes: int) -> None:
        """Make room for this many fields and classes. Large tables keep little to spare."""
        arrays, used = self.arrays, int(self.state["fields"])
        had_fields, had_classes = len(arrays.fields), len(arrays.classes)
        rows = had_fields if fields <= had_fields else max(2 * had_fields, fields)
        width = had_classes if classes <= had_classes else max(2 * had_classes, classes)
        if rows * width > layout.FIELD_BUDGET // 2:
            rows, width = min(rows, fields + fields // 8 + 1), min(width, classes + classes // 8)
        width = max(-(-width // WIDTH), 2) * WIDTH
        kept, reshaped = self._shapes(used, width), {}
        for name, shape in self._shapes(rows, width).items():
            reshaped[name] = enlarged(getattr(arrays, name)[tuple(map(slice, kept[name]))], *shape)
        self.replace(**reshaped, field_slots=_index(arrays.fields[:used], rows))

    def make_room(self, full: int, at_least: int) -> None:
        """Grow the array that a kernel's status names."""
        if full == status.FIELDS_FULL:
            self._reshape(at_least, len(self.labels))
        elif full == status.TERMS_FULL:
            used, size = int(self.state["terms"]), len(self.arrays.term_slots) // 2
            size = slots_for(max(size * (4 if size < 2**20 else 2), at_least)) // 2
            if size > len(self.arrays.terms):
                larger = self._extended(size, used, *_TERM_ARRAYS)
                ends = enlarged(self.arrays.term_ends[: used + 1], len(larger["terms"]) + 1)
                self.replace(**larger, term_ends=ends)
            self.replace(term_slots=_index(self.arrays.terms[:used], size))
        elif full == status.PAIRS_FULL:
            self.replace(**self._extended(at_least, self.state["pairs"], *self._pair_arrays))
        elif full == status.TERM_TEXT_FULL:
            used = self.arrays.term_ends[self.state["terms"]]
            self.replace(**self._extended(at_least, used, "term_text"))
        else:
            self.grow(_PLAIN_ARRAYS[full], at_least=at_least, factor=2)

    def _extended(self, at_least: int, used: int, *names: str) -> dict[str, NDArray[Any]]:
        """Return copies far longer than is needed yet: memory costs nothing until it is used."""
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
            self.make_room(status.TERM_TEXT_FULL, _BYTES_PER_TERM * terms)
            self.make_room(status.PAIRS_FULL, _PAIRS_PER_TERM * terms)
            self.claim(**{name: each * terms for name, each in self._items_per_term.items()})
            self._claimed = {"terms": terms}

    def _used(self) -> dict[str, int]:
        """Return the items in use of each array that is filled from its start."""
        terms, pairs = int(self.state["terms"]), int(self.state["pairs"])
        return {
            **dict.fromkeys(_TERM_ARRAYS, terms),
            **dict.fromkeys(self._pair_arrays, pairs),
            **{"term_ends": terms + 1, "term_text": self.arrays.term_ends[: terms + 1][-1]},
        }

    def _in_use(self) -> dict[str, NDArray[Any]]:
        """Return every array, without the end that holds nothing."""
        used = self._used() | {
            name: len(array.export(self.arrays))
            for name, array in self.variant.saved.items()
            if array.export and len(array.shape) == 1
        }
        return {name: array[: used.get(name)] for name, array in self.arrays._asdict().items()}

    @property
    def nbytes(self) -> int:
        """Return the size, without the unused pages of large arrays, which cost nothing."""
        pairs = zip(self.arrays, self._in_use().values(), strict=True)
        return sum((whole if whole.flags.owndata else used).nbytes for whole, used in pairs)

    @property
    def scratch(self) -> dict[str, NDArray[Any]]:
        """Return the arrays that a prediction writes in."""
        arrays = self.variant.arrays
        return {name: getattr(self.arrays, name) for name in arrays if arrays[name].scratch}

    def claim_ahead(self) -> None:
        """Get the next terms' memory from the system. Another thread may be learning meanwhile."""
        if self.state["terms"] < self._claimed.get("terms", 0) - _CLAIMED_AHEAD // 2:
            return
        for name, used in self._used().items():
            start = max(used, self._claimed.get(name, 0))
            end = self._claimed[name] = used + _CLAIMED_AHEAD * self._items_per_term[name]
            workspace.claim_pages(as_bytes(getattr(self.arrays, name)[start:end]))

    def for_thread(self) -> Self:
        """Return the same tables, with copies of the scratch."""
        twin, own = copy.copy(self), {name: copied(array) for name, array in self.scratch.items()}
        Workspace.__init__(twin, self.arrays._replace(**own))
        twin.state = twin.arrays.state[0]
        return twin

    def _with_labels(self, **arrays: NDArray[Any]) -> Self:
        """Return new tables that have these arrays, and a copy of the labels."""
        other = type(self)(self.spec)
        other.labels, other.numbers = self.labels.copy(), self.numbers.copy()
        other.field_limit = self.field_limit
        other.replace(**arrays)
        other.state = other.arrays.state[0]
        return other

    def copy(self, spare: Self | None = None) -> Self:
        """Return a copy. It is faster with a `spare`, which is an earlier copy to write over."""
        copies = {}
        for whole, (name, used) in zip(self.arrays, self._in_use().items(), strict=True):
            target = getattr(spare.arrays, name) if spare else None
            if target is None or target.shape != whole.shape:
                target = zeros(whole.shape, whole.dtype)
            as_bytes(target)[: used.nbytes] = as_bytes(used)
            copies[name] = target
        return self._with_labels(**copies)

    def without_counts(self) -> Self:
        """Return tables with only these clocks, fields, classes and counts of messages."""
        arrays = self.arrays._asdict()
        blank = {name: zeros(arrays[name].shape, arrays[name].dtype) for name in self._shapes(0, 0)}
        bare = self._with_labels(**blank | {name: arrays[name].copy() for name in _NAMING_ARRAYS})
        bare.arrays.fields["terms"] = bare.arrays.fields["mass"] = 0
        for name in *_NAMING_STATE, *layout.SAVED_STATE:
            bare.state[name] = self.state[name]
        return bare

    def emptied(self) -> Self:
        """Return empty tables with this one's memory for terms. It cannot be used again."""
        empty = type(self)(self.spec)
        self.arrays.term_slots[:] = 0
        empty.replace(**{name: getattr(self.arrays, name) for name in self._items_per_term})
        return empty
