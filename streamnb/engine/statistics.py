"""A model's tables with the labels of their classes, moved in and out of snapshots."""

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamnb.engine.snapshot import Snapshot
from streamnb.engine.storage import Storage, TableSpec
from streamnb.errors import LimitError
from streamnb.inputs.limits import class_limit, field_limit
from streamnb.kernels.parsing.cells import PRIOR
from streamnb.kernels.parsing.features import AHEAD, TFIDF
from streamnb.kernels.runtime.box import Box
from streamnb.kernels.runtime.changes import Changes
from streamnb.kernels.runtime.compiler import Floats
from streamnb.kernels.runtime.hashing import PADDING
from streamnb.kernels.runtime.workspace import copied, padded
from streamnb.kernels.tables import layout, transfer
from streamnb.kernels.tables.arrays import PER_FIELD, PER_PAIR, PER_TERM
from streamnb.kernels.tables.inliers import slot_of
from streamnb.kernels.tables.layout import CLASS_FIELD, MAX_CLASSES, MAX_FIELDS, WEIGHT
from streamnb.kernels.tables.transfer import FieldColumns, Merge, TermColumns
from streamnb.support.missing import is_missing


def _key(label: Hashable) -> str:
    """Return a label as it is matched to a prior, which on a command line is text in any case."""
    return str(label).casefold()


class Statistics(Storage):
    """Holds one set of tables with its labels. A model has two while one stands by."""

    def __init__(self, spec: TableSpec) -> None:
        super().__init__(spec)
        self._fixed_by_key = {_key(label): share for label, share in spec.fixed_priors.items()}

    @property
    def class_weights(self) -> Floats:
        return self.arrays.totals[CLASS_FIELD, WEIGHT, : len(self.labels)]

    def field_numbers(self) -> dict[tuple[str, int], int]:
        """Return each field's number, by its name and kind."""
        names = self.arrays.field_names[: self.state["field_names"]].tobytes()
        fields = self.arrays.fields[: self.state["fields"]][["name_start", "name_end", "kind"]]
        return {
            (names[start:end].decode(), kind): number
            for number, (start, end, kind) in enumerate(fields.tolist())
        }

    @property
    def named_fields(self) -> int:
        """Return the number of fields, not counting the one that holds the class weights."""
        return max(int(self.state["fields"]) - 1, 0)

    def unused_shares(self) -> tuple[float, float]:
        """Return the shares of the classes, and of the fields, that hold nothing."""
        classes, fields = len(self.labels), slice(1, self.state["fields"])
        arrays, messages = self.arrays, self.arrays.classes["messages"][:classes]
        classes_unused = ((self.class_weights == 0) & (messages == 0)).sum()
        unused = (arrays.pooled["weight"][fields, 0] == 0) & (arrays.fields["terms"][fields] == 0)
        return classes_unused / max(classes, 1), unused.sum() / max(self.named_fields, 1)

    def check_labels(self, labels: Sequence[Hashable], new_fields: int = 0) -> int:
        """Raise unless all of these distinct labels can be classes, beside any `new_fields`.

        Return how many classes the model would then have.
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
        """Return a label's class number. A new class is not predicted until it is learned."""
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
        fixed, by_key = self.spec.fixed_priors, self._fixed_by_key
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

    def export(self, name: str) -> NDArray[Any]:
        """Return a copy of one of the variant's saved arrays, for the model or for its fields."""
        array = self.variant.saved[name]
        used = self.state["fields"] if array.shape[0] == PER_FIELD else None
        saved = array.export(self.arrays) if array.export else getattr(self.arrays, name)[:used]
        return copied(saved).view(array.stored_dtype)

    def snapshot(self) -> Snapshot:
        """Return a copy of the statistics that shares nothing."""
        arrays, state, classes = self.arrays, self.state, len(self.labels)
        fields, entries = arrays.fields[: state["fields"]], arrays.terms[: state["terms"]]
        count, pairs = state["live_terms"], int(entries["classes"].sum()) + 1  # One to write over.
        terms = TermColumns(
            fields=np.empty(count, np.uint16),
            text_sizes=np.empty(count, np.uint16),
            text=np.empty(arrays.term_ends[state["terms"]] + len(PADDING), np.uint8),
            documents=np.empty(count * (self.spec.weighting == TFIDF)),
            stamps=np.empty(count),
            row_sizes=np.empty(count, np.uint16),
            labels=np.empty(pairs, np.uint16),
            counts=np.empty(pairs),
        )
        places = np.empty(pairs * bool(self.variant.saved), np.int64)
        text, pairs = transfer.export_terms(self.box, terms, places)
        own = {}
        for name, array in self.variant.saved.items():
            if array.shape[0] == PER_TERM:
                own[array.key] = entries[name][entries["classes"] > 0]
            elif array.shape[0] == PER_PAIR:
                own[array.key] = getattr(arrays, name).take(places[:pairs])
            else:
                own[array.key] = self.export(name)
        progress = {name: state[name].item() for name in layout.SAVED_STATE}
        progress["mistakes"] = arrays.mistakes.tolist()
        if inliers := arrays.inliers[arrays.inliers["weight"] > 0].tolist():
            progress["inliers"] = list(map(list, inliers))
        return Snapshot(
            labels=self.labels.copy(),
            messages=arrays.classes["messages"][:classes].copy(),
            progress=progress,
            fields=FieldColumns(
                kinds=fields["kind"].copy(),
                name_sizes=fields["name_end"] - fields["name_start"],
                names=arrays.field_names[: state["field_names"]].copy(),
                stamps=fields["stamp"].copy(),
                totals=arrays.totals[: len(fields), :, :classes].copy(),
                pooled=arrays.pooled[: len(fields)].copy(),
                recent_stamps=fields["recent_stamp"].copy(),
            ),
            terms=terms._replace(
                text=terms.text[:text], labels=terms.labels[:pairs], counts=terms.counts[:pairs]
            ),
            own=own,
        )

    def resume(self, snapshot: Snapshot, labels: Sequence[Hashable] | None = None) -> None:
        """Become a snapshot's model, from empty. `labels` renames its classes."""
        for name in layout.SAVED_STATE:
            self.state[name] = snapshot.progress[name]
        self.state["classes"] = 0
        changes, labels = Changes(), snapshot.labels if labels is None else labels
        self.check_labels(list(dict.fromkeys(labels)))
        self.arrays.mistakes[:] = snapshot.progress["mistakes"]
        self.absorb(changes, snapshot, labels, float(self.state["age"]))
        changes.apply()
        if not snapshot.renumbered:
            self._restore_inliers(snapshot, [self.numbers[label] for label in labels])
        for name, array in self.variant.saved.items():
            if not array.key[0]:  # The model's own arrays take no part in a merge.
                saved = snapshot.own[array.key]
                getattr(self.arrays, name)[tuple(map(slice, saved.shape))] = saved
        if snapshot.renumbered or self.labels != snapshot.labels:
            self.variant.forget_numbers(self.arrays)

    def _restore_inliers(self, snapshot: Snapshot, numbers: Sequence[int]) -> None:
        """Put back the moments that a snapshot had set aside. Its classes now have `numbers`."""
        for field, label, weight, mean, m2 in snapshot.progress.get("inliers", ()):
            moments = zip(layout.MOMENT_BOUNDS.values(), (weight, mean, m2), strict=True)
            known = 0 <= field < len(snapshot.fields.kinds) and 0 <= label < len(numbers)
            if not (known and weight and all(of.low <= value <= of.high for of, value in moments)):
                raise ValueError("its inliers are out of range")
            label = numbers[label]
            self.arrays.inliers[slot_of(field, label)] = field, label, weight, mean, m2
            self.arrays.fields["has_inliers"][field] = True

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
        if len(other.terms.documents) != len(other.terms.fields) * (self.spec.weighting == TFIDF):
            raise ValueError("the statistics are of another kind of model")
        self.add_labels(labels)
        state, fields, variant = self.state, other.fields, self.variant
        numbers = np.array([self.numbers[label] for label in labels], np.int64)
        merge = Merge(
            fields=fields._replace(names=padded(fields.names)),
            terms=other.terms._replace(text=padded(other.terms.text)),
            own=Box(variant.saved_type(*(other.own[of.key] for of in variant.saved.values()))),
            sign=float(sign),
            shift=float(age - other.progress["age"]),
            our_messages=float(state["learned"]),
            their_messages=float(other.messages.sum()),
            field_numbers=np.empty(len(fields.kinds), np.int64),
            labels=numbers[: other.progress["classes"]],
            field_keys=np.empty(len(fields.kinds), np.int64),
            keys=np.zeros(len(other.terms.fields) + 3 * AHEAD, np.int64),
            hints=np.zeros(AHEAD, np.int32),
        )
        classes = int(max(state["classes"], merge.labels.max(initial=-1) + 1))
        new_fields, *growth = transfer.survey(self.box, merge, classes)
        limit = MAX_FIELDS if whole else state["max_fields"]
        most_fields = min(state["fields"] + new_fields, limit)
        new_fields = int(max(most_fields - state["fields"], 0))
        while full := transfer.check_room(self.box, new_fields, len(merge.fields.names), *growth):
            self.make_room(full, int(state["needed"]))

        messages = self.arrays.classes["messages"].copy()
        np.add.at(messages, numbers, sign * other.messages)
        changes.put(self.arrays.classes, "messages", messages.clip(0, out=messages))
        changes.update(state, classes=classes, learned=messages.sum(), max_fields=most_fields)
        changes.update(state, age=age, time=max(state["time"], other.progress["time"]))
        changes.run(transfer.absorb_fields, self.box, merge)
        changes.run(transfer.absorb_terms, self.box, merge)
        changes.update(state, max_fields=state["max_fields"], stale=variant.refresh is not None)
