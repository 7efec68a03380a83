"""A model's statistics as flat columns: what is saved, merged and sent to other workers."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels.transfer import FieldColumns, TermColumns

KINDS = ("prior", "text", "category", "number")


@dataclass
class Snapshot:
    labels: list[Hashable]
    messages: NDArray[np.int64]
    """Learned for each label. A class that was unlearned keeps its place."""
    progress: dict[str, Any]
    """Clocks and counters."""
    fields: FieldColumns
    terms: TermColumns
    held: NDArray[np.float64]
    standby: "Snapshot | None" = None

    def field_names(self) -> list[str]:
        names, ends = self.fields.names.tobytes(), np.cumsum(self.fields.name_sizes).tolist()
        return [names[start:end].decode() for start, end in zip([0, *ends], ends, strict=False)]

    def spell(self, terms: NDArray[np.int64]) -> list[str]:
        ends = np.cumsum(self.terms.text_sizes, dtype=np.int64)[terms]
        spans = zip((ends - self.terms.text_sizes[terms]).tolist(), ends.tolist(), strict=True)
        return [
            self.terms.text[start:end].tobytes().decode(errors="replace") for start, end in spans
        ]

    def term_of_pair(self) -> NDArray[np.int64]:
        return np.repeat(np.arange(len(self.terms.fields)), self.terms.row_sizes)
