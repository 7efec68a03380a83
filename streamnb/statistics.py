"""Owns a model's tables: grows them, and moves them in and out of snapshots."""

import math
import secrets
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels import status, tables, transfer
from streamnb.kernels.hashing import index_of
from streamnb.kernels.tables import CLASS_FIELD, MAX_CLASSES, MAX_FIELDS, Tables
from streamnb.kernels.transfer import FieldColumns, TermColumns
from streamnb.snapshot import Snapshot
from streamnb.workspace import Workspace, enlarged, record

_SAVED_STATE = ("age", "time", "unconfirmed_time", "times_agreed", "judged", "reported_fields")
_WORK_ROWS = 2


class Layout(NamedTuple):
    """What a model's settings decide about its tables."""

    state: Mapping[str, float]
    fixed_priors: Mapping[Any, float]
    derived_width: int
    drift_blocks: int


def _key(label: Hashable) -> str:
    """A prior typed on a command line is text, in any case."""
    return str(label).casefold()


class Statistics(Workspace[Tables]):
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.labels: list[Hashable] = []
        """In order of first appearance. This only grows, so class numbers keep their meaning."""
        self.numbers: dict[Hashable, int] = {}
        self._fixed_by_key = {_key(label): share for label, share in layout.fixed_priors.items()}
        fields, terms, classes = 8, 1024, 2
        state = record(
            tables.STATE, **layout.state, salt=secrets.randbits(62), unconfirmed_time=math.nan
        )
        self.state = state[0]
        super().__init__(
            Tables(
                state=state,
                classes=np.zeros(classes, tables.CLASS),
                fields=np.zeros(fields, tables.FIELD),
                field_slots=np.zeros(2 * fields, np.int64),
                field_names=np.zeros(4096, np.uint8),
                totals=np.zeros((fields, classes), tables.TOTAL),
                derived=np.zeros((fields, classes, layout.derived_width)),
                terms=np.zeros(terms, tables.TERM),
                term_slots=np.zeros(2 * terms, np.int64),
                term_ends=np.zeros(terms + 1, np.int64),
                term_text=np.zeros(16 * terms, np.uint8),
                pairs=np.zeros(8 * terms, tables.PAIR),
                free_blocks=np.full(16, -1, np.int64),
                mistakes=np.zeros(layout.drift_blocks),
                scores=np.zeros(classes),
                work=np.zeros((_WORK_ROWS, classes)),
            )
        )

    @property
    def class_weights(self) -> NDArray[np.float64]:
        return self.arrays.totals["weight"][CLASS_FIELD, : len(self.labels)]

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
                totals=enlarged(arrays.totals, fields, classes),
                derived=enlarged(arrays.derived, fields, classes),
                scores=np.zeros(classes),
                work=np.zeros((_WORK_ROWS, classes)),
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
            self.grow("fields", "totals", "derived", at_least=at_least, factor=2)
            fields = self.arrays.fields
            self.replace(field_slots=index_of(fields[: self.state["fields"]], len(fields)))
        elif full == status.TERMS_FULL:
            size = len(self.arrays.terms)
            size = max(size * (4 if size < 2**18 else 2), at_least)
            terms = enlarged(self.arrays.terms, size)
            self.replace(terms=terms, term_ends=enlarged(self.arrays.term_ends, size + 1))
            self.replace(term_slots=index_of(terms[: self.state["terms"]], size))
        else:
            name = {status.FIELD_NAMES_FULL: "field_names", status.TERM_TEXT_FULL: "term_text"}
            self.grow(name.get(full, "pairs"), at_least=at_least)

    def copy(self) -> "Statistics":
        twin, state = Statistics(self.layout), self.state
        twin.labels, twin.numbers = self.labels.copy(), self.numbers.copy()
        text = self.arrays.term_ends[state["terms"]]
        used = {"terms": state["terms"], "term_text": text, "pairs": state["pairs"]}
        twin.replace(
            **{
                name: enlarged(array[: used.get(name)], *array.shape)
                for name, array in self.arrays._asdict().items()
            }
        )
        twin.state = twin.arrays.state[0]
        return twin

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
            documents=np.empty(count),
            stamps=np.empty(count),
            row_sizes=np.empty(count, np.uint16),
            labels=np.empty(pairs, np.uint16),
            counts=np.empty(pairs),
            extras=np.empty(pairs),
        )
        text, pairs = transfer.export_terms(self.box, keep, terms)
        return Snapshot(
            labels=self.labels.copy(),
            messages=arrays.classes["messages"][:classes].copy(),
            progress={name: state[name].item() for name in _SAVED_STATE}
            | {"mistakes": arrays.mistakes.tolist()},
            fields=FieldColumns(
                kinds=fields["kind"].copy(),
                name_sizes=fields["name_end"] - fields["name_start"],
                names=arrays.field_names[: state["field_names"]].copy(),
                weights=fields["weight"].copy(),
                stamps=fields["stamp"].copy(),
                totals=arrays.totals[: len(fields), :classes].copy(),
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
        self.arrays.mistakes[:] = snapshot.progress["mistakes"]
        self.absorb(snapshot, labels=labels)

    def absorb(
        self, other: Snapshot, sign: int = 1, labels: Sequence[Hashable] | None = None
    ) -> None:
        """Add a snapshot's statistics, taking both models' latest messages to be equally recent."""
        labels = other.labels if labels is None else labels
        self.check_labels(list(dict.fromkeys(labels)))
        state, fields, terms = self.state, other.fields, other.terms
        numbers = np.array([self.number_of(label) for label in labels], np.int64)
        state["classes"] = len(self.labels)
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
            (status.TERMS_FULL, arrays.terms, len(terms.fields) + 1),
            (status.TERM_TEXT_FULL, arrays.term_text, 2 * len(terms.text)),
            (status.PAIRS_FULL, arrays.pairs, 3 * len(terms.labels)),
        ):
            if needed > len(array):
                self.make_room(full, needed)

        shift = float(state["age"] - other.progress["age"])
        places, cursor = np.empty(len(fields.kinds), np.int64), np.zeros(3, np.int64)
        transfer.absorb_fields(self.box, fields, numbers, shift, float(sign), places)
        while full := transfer.absorb_terms(
            self.box, terms, places, numbers, shift, float(sign), cursor
        ):
            self.make_room(full)
