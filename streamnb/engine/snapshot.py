"""A model's statistics as flat columns: what is saved, merged and sent to other workers."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels.parsing.cells import PRIOR
from streamnb.kernels.runtime.compiler import Integers
from streamnb.kernels.tables.arrays import PER_FIELD, PER_PAIR, PER_TERM
from streamnb.kernels.tables.layout import M2, MEAN, WEIGHT
from streamnb.kernels.tables.transfer import FieldColumns, TermColumns


@dataclass
class Snapshot:
    """Holds a copy of a model's statistics, without spare room or hashes."""

    labels: list[Hashable]
    messages: Integers
    """Each label has its count of messages learned. A class that was unlearned keeps its place."""
    progress: dict[str, Any]
    """The clocks and counters, and any `inliers` as lists of field, class, weight, mean and M2."""
    fields: FieldColumns
    terms: TermColumns
    own: dict[tuple[str, str], NDArray[Any]]  # The variant's saved arrays, by `ArraySpec.key`.
    standby: "Snapshot | None" = None
    renumbered: bool = False
    """Whether fields or classes have been left out, which changes the numbers of the rest."""

    def field_names(self) -> list[str]:
        names, ends = self.fields.names.tobytes(), np.cumsum(self.fields.name_sizes).tolist()
        return [names[start:end].decode() for start, end in zip([0, *ends], ends, strict=False)]

    def spell(self, terms: Integers) -> list[str]:
        text, sizes = self.terms.text, self.terms.text_sizes
        ends = np.cumsum(sizes, dtype=np.int64)[terms]
        spans = zip((ends - sizes[terms]).tolist(), ends.tolist(), strict=True)
        return [text[start:end].tobytes().decode(errors="replace") for start, end in spans]

    def term_of_pair(self) -> Integers:
        return np.repeat(np.arange(len(self.terms.fields)), self.terms.row_sizes)

    def _keeping(self, marks: dict[str, NDArray[np.bool_]], **changes: Any) -> "Snapshot":
        """Return a changed copy whose own arrays have only the items marked for their axes."""
        own = {key: array[marks.get(key[0], ...)] for key, array in self.own.items()}
        return replace(self, own=own, renumbered=True, **changes)

    def without_unused(self) -> "Snapshot":
        """Return the statistics without the classes and fields that unlearning has emptied."""
        weights, fields = self.fields.totals[:, WEIGHT], self.fields
        classes = (self.messages > 0) | weights[:1].any(axis=0)
        used = weights.any(axis=1) | (fields.kinds == PRIOR)
        used[self.terms.fields] = True
        if used.all():
            return self if classes.all() else self.with_classes(classes)
        columns = {name: of[used] for name, of in fields._asdict().items() if name != "names"}
        numbers = (np.cumsum(used) - 1)[self.terms.fields].astype(np.uint16)
        return self._keeping(
            {PER_FIELD: used},
            progress=self.progress | {"reported_fields": 0},
            fields=FieldColumns(names=fields.names[np.repeat(used, fields.name_sizes)], **columns),
            terms=self.terms._replace(fields=numbers),
        ).with_classes(classes)

    def with_classes(self, keep: NDArray[np.bool_]) -> "Snapshot":
        """Return the same statistics with only the marked classes, numbered afresh."""
        terms, totals = self.terms, np.ascontiguousarray(self.fields.totals[:, :, keep])
        pairs = keep[terms.labels]
        sizes = np.bincount(self.term_of_pair()[pairs], minlength=len(terms.fields))
        left = sizes > 0
        pooled = self.fields.pooled.copy()
        if self.fields.totals[:, WEIGHT::3, ~keep].any():
            weights, means, m2s = (totals[:, row::3] for row in (WEIGHT, MEAN, M2))
            pooled["weight"] = weights.sum(axis=2)
            pooled["mean"] = (weights * means).sum(axis=2) / pooled["weight"].clip(1e-300)
            pooled["m2"] = (m2s + weights * (means - pooled["mean"][..., None]) ** 2).sum(axis=2)
        classes = int(keep[: self.progress["classes"]].sum())
        return self._keeping(
            {PER_TERM: left, PER_PAIR: pairs},
            labels=[label for label, kept in zip(self.labels, keep, strict=True) if kept],
            messages=self.messages[keep],
            progress=self.progress | {"classes": classes},
            fields=self.fields._replace(totals=totals, pooled=pooled),
            terms=TermColumns(
                fields=terms.fields[left],
                text_sizes=terms.text_sizes[left],
                text=terms.text[np.repeat(left, terms.text_sizes)],
                documents=terms.documents[left[: len(terms.documents)]],
                stamps=terms.stamps[left],
                row_sizes=sizes[left].astype(np.uint16),
                labels=(np.cumsum(keep) - 1)[terms.labels[pairs]].astype(np.uint16),
                counts=terms.counts[pairs],
            ),
            standby=self.standby and self.standby.with_classes(keep[: len(self.standby.labels)]),
        )
