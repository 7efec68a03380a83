"""A model's tables with the labels of their classes, moved in and out of snapshots."""

import math
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from streamnb.engine import inliers
from streamnb.engine.snapshot import Snapshot
from streamnb.engine.storage import Storage, TableSpec
from streamnb.errors import LimitError
from streamnb.inputs.limits import class_limit, field_limit
from streamnb.kernels.parsing.cells import PRIOR
from streamnb.kernels.parsing.features import AHEAD
from streamnb.kernels.runtime.changes import Changes
from streamnb.kernels.runtime.hashing import PADDING
from streamnb.kernels.runtime.workspace import padded
from streamnb.kernels.tables import layout as tables
from streamnb.kernels.tables import transfer
from streamnb.kernels.tables.layout import (
    CLASS_FIELD,
    MAX_CLASSES,
    MAX_FIELDS,
    WEIGHT,
)
from streamnb.kernels.tables.transfer import FieldColumns, Merge, TermColumns
from streamnb.support.missing import is_missing

_SAVED_STATE = (
    *("age", "time", "unconfirmed_time", "times_agreed", "restarted"),
    *("judged", "errors", "pause_at", "reported_fields", "classes"),
)
_FULL_SAY = 2000
"""Messages after which a model's blend weights count no more in a merge."""


def _key(label: Hashable) -> str:
    """A prior typed on a command line is text, in any case."""
    return str(label).casefold()


class Statistics(Storage):
    def __init__(self, layout: TableSpec) -> None:
        super().__init__(layout)
        self.numbers: dict[Hashable, int] = {}
        self.field_limit = MAX_FIELDS
        """The most fields that the model takes with the classes that it has."""
        self._fixed_by_key = {_key(label): share for label, share in layout.fixed_priors.items()}

    @property
    def class_weights(self) -> NDArray[np.float64]:
        return self.arrays.totals[CLASS_FIELD, WEIGHT, : len(self.labels)]

    def field_numbers(self) -> dict[tuple[str, int], int]:
        """By name and kind."""
        names = self.arrays.field_names[: self.state["field_names"]].tobytes()
        fields = self.arrays.fields[: self.state["fields"]][["name_start", "name_end", "kind"]]
        return {
            (names[start:end].decode(), kind): number
            for number, (start, end, kind) in enumerate(fields.tolist())
        }

    @property
    def named_fields(self) -> int:
        """The number of fields, not counting the one that holds the class weights."""
        return max(int(self.state["fields"]) - 1, 0)

    def unused_shares(self) -> tuple[float, float]:
        """Return the shares of the classes, and of the fields, that hold nothing."""
        classes, fields = len(self.labels), slice(1, self.state["fields"])
        weights, arrays = self.class_weights, self.arrays
        unused_classes = (weights == 0) & (arrays.classes["messages"][:classes] == 0)
        unused_fields = (arrays.pooled["weight"][fields, 0] == 0) & (
            arrays.fields["terms"][fields] == 0
        )
        return unused_classes.sum() / max(classes, 1), unused_fields.sum() / max(
            self.named_fields, 1
        )

    def check_labels(self, labels: Sequence[Hashable], new_fields: int = 0) -> int:
        """Raise unless all of these distinct labels can be classes, beside any `new_fields`.

        Returns how many classes the model would then have.
        """
        new = [label for label in labels if label not in self.numbers]
        for label in new:
            if is_missing(label):
                raise ValueError(f"a label cannot be {label}")
        classes, fields = len(self.labels) + len(new), self.named_fields + new_fields
        if classes > MAX_CLASSES:
            raise LimitError(f"a model has at most {MAX_CLASSES:,} classes: is the label an id?")
        if fields >= MAX_FIELDS:
            raise LimitError(f"a model has at most {MAX_FIELDS:,} fields: are their names ids?")
        if (new or new_fields) and classes > class_limit(fields):
            raise LimitError(
                f"a model with {fields:,} fields has at most {class_limit(fields):,} classes, "
                f"not {classes:,}: are the fields' names ids?"
            )
        return classes

    def check_merge(self, other: Snapshot, labels: Sequence[Hashable]) -> None:
        """Raise if adding all of a snapshot would take the model past its limits."""
        theirs = zip(other.field_names(), other.fields.kinds.tolist(), strict=True)
        new_fields = set(theirs) - set(self.field_numbers()) - {("", PRIOR)}
        self.check_labels(list(dict.fromkeys(labels)), len(new_fields))

    def number_of(self, label: Hashable) -> int:
        """A label's class number. A new class takes no part in predictions until it is learned."""
        if label not in self.numbers:
            self.check_labels([label])
            self.add_labels([label])
        return self.numbers[label]

    def add_labels(self, labels: Iterable[Hashable]) -> None:
        """Give each new label the next class number, whatever the limits."""
        new = [label for label in dict.fromkeys(labels) if label not in self.numbers]
        if not new:
            return
        first, classes = len(self.labels), len(self.labels) + len(new)
        if classes > len(self.arrays.classes):
            self._reshape(int(self.state["fields"]), classes)
        fixed, by_key = self.layout.fixed_priors, self._fixed_by_key
        self.arrays.classes[first:classes] = [
            (0, fixed.get(label, by_key.get(_key(label), math.nan))) for label in new
        ]
        self.arrays.scores[self.state["classes"] :] = -1
        changes, limit = Changes(), field_limit(classes)
        # First, because a label's own __eq__ may be written in Python, and fail.
        changes.call(self.numbers.update, dict(zip(new, range(first, classes), strict=True)))
        changes.call(self.labels.extend, new)
        changes.set(self, field_limit=limit)
        changes.update(self.state, max_fields=min(limit + 1, MAX_FIELDS))
        changes.apply()

    def copy(self, spare: "Statistics | None" = None) -> "Statistics":
        """`spare` is an earlier copy to write over, which is much faster than new memory."""
        twin = self._with_labels()
        twin._copy_from(self, spare)
        return twin

    def without_counts(self) -> "Statistics":
        """With the same clocks, fields and classes, and how many messages each class had."""
        bare = self._with_labels()
        bare._copy_names_from(self)
        for name in _SAVED_STATE:
            bare.state[name] = self.state[name]
        return bare

    def emptied(self) -> "Statistics":
        """Empty statistics that take over this one's memory for terms. It cannot be used again."""
        empty = Statistics(self.layout)
        empty._take_memory_from(self)
        return empty

    def _with_labels(self) -> "Statistics":
        other = Statistics(self.layout)
        other.labels, other.numbers = self.labels.copy(), self.numbers.copy()
        other.field_limit = self.field_limit
        return other

    def snapshot(self) -> Snapshot:
        """A copy that shares nothing."""
        arrays, state, classes = self.arrays, self.state, len(self.labels)
        fields = arrays.fields[: state["fields"]]
        count = state["live_terms"]
        pairs = int(arrays.terms["classes"][: state["terms"]].sum()) + 1  # And one to write over.
        terms = TermColumns(
            fields=np.empty(count, np.uint16),
            text_sizes=np.empty(count, np.uint16),
            text=np.empty(arrays.term_ends[state["terms"]] + len(PADDING), np.uint8),
            documents=np.empty(count * self.layout.counts_documents),
            missed=np.empty(count * state["blends"]),
            stamps=np.empty(count),
            row_sizes=np.empty(count, np.uint16),
            labels=np.empty(pairs, np.uint16),
            counts=np.empty(pairs),
            extras=np.empty(pairs * state["blends"]),
        )
        text, pairs = transfer.export_terms(self.box, terms)
        tuning = dict(zip(tables.TUNING.names or (), arrays.tuning[0].item(), strict=True))
        return Snapshot(
            labels=self.labels.copy(),
            messages=arrays.classes["messages"][:classes].copy(),
            progress={name: state[name].item() for name in _SAVED_STATE}
            | {"mistakes": arrays.mistakes.tolist(), "tuning": tuning}
            | inliers.stored(arrays),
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
        changes, labels = Changes(), snapshot.labels if labels is None else labels
        self.check_labels(list(dict.fromkeys(labels)))
        self.arrays.mistakes[:] = snapshot.progress["mistakes"]
        self.absorb(changes, snapshot, labels, float(self.state["age"]))
        changes.apply()
        inliers.restore(self.arrays, snapshot, [self.numbers[label] for label in labels])
        tuning, held = snapshot.progress["tuning"], snapshot.held
        if self.labels != snapshot.labels:  # Held memos number the classes as they were.
            tuning, held = tuning | {"held": 0, "held_floats": 0}, held[:0]
        self.arrays.tuning[0] = tuple(tuning[name] for name in tables.TUNING.names or ())
        self.arrays.held[: len(held)] = held

    def absorb(
        self,
        changes: Changes,
        other: Snapshot,
        labels: Sequence[Hashable],
        age: float,
        sign: int = 1,
        whole: bool = True,
    ) -> None:
        """Make room for a snapshot's statistics, and have `changes` add them.

        Both models' latest messages are taken to be from `age`. Unless the snapshot is taken
        `whole`, new fields past the model's limit are left out.
        """
        documents = len(other.terms.fields) * self.layout.counts_documents
        if (
            other.fields.blend.shape[1] != self.arrays.blend.shape[1]
            or len(other.terms.documents) != documents
        ):
            raise ValueError("the statistics are of another kind of model")
        self.add_labels(labels)
        state, fields = self.state, other.fields._replace(names=padded(other.fields.names))
        terms = other.terms._replace(text=padded(other.terms.text))
        numbers = np.array([self.numbers[label] for label in labels], np.int64)
        merge = Merge(
            fields=np.empty(len(fields.kinds), np.int64),
            labels=numbers[: other.progress["classes"]],
            field_keys=np.empty(len(fields.kinds), np.int64),
            keys=np.zeros(len(terms.fields) + 3 * AHEAD, np.int64),
            hints=np.zeros(AHEAD, np.int32),
        )
        classes = int(max(state["classes"], merge.labels.max(initial=-1) + 1))
        new_fields, *growth = transfer.survey(self.box, fields, terms, merge, classes)
        most_fields = min(
            state["fields"] + new_fields, MAX_FIELDS if whole else state["max_fields"]
        )
        new_fields = int(max(most_fields - state["fields"], 0))
        while full := transfer.check_room(self.box, new_fields, len(fields.names), *growth):
            self.make_room(full, int(state["needed"]))

        messages = self.arrays.classes["messages"].copy()
        np.add.at(messages, numbers, sign * other.messages)
        changes.put(self.arrays.classes, "messages", messages.clip(0, out=messages))
        changes.update(state, classes=classes, learned=messages.sum(), max_fields=most_fields)
        changes.update(state, age=age, time=max(state["time"], other.progress["time"]))
        ours, theirs = (min(n, _FULL_SAY) for n in (state["learned"], other.messages.sum()))
        shift, say = float(age - other.progress["age"]), float(theirs / max(ours + theirs, 1))
        changes.run(transfer.absorb_fields, self.box, fields, merge, shift, float(sign), say)
        changes.run(transfer.absorb_terms, self.box, terms, merge, shift, float(sign))
        changes.update(state, max_fields=state["max_fields"], stale=self.layout.derived_width > 0)
