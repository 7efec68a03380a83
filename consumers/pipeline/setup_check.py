"""Catches a wrong set-up before anything is committed."""

from collections import Counter

import numpy as np

from streamnb.consumers.labels.plan import ParsedBatch
from streamnb.consumers.stream.batch import TOMBSTONE
from streamnb.errors import StreamnbError

FIRST_MESSAGES = 1000
_MAX_BAD_SHARE = 0.9


class SetupCheck:
    """Counts the bad and the usable among a stream's first messages."""

    def __init__(self, model_name: str) -> None:
        self._model_name = model_name
        self._reasons: Counter[str] = Counter()
        self._usable = False
        self.seen = 0

    @property
    def is_over(self) -> bool:
        return self.seen >= FIRST_MESSAGES

    def observe(self, parsed: ParsedBatch) -> None:
        if self.is_over:
            return
        problems, labels, usable = parsed.problems, parsed.batch.from_labels, parsed.have_fields()
        tombstones = [
            row for row, why in problems.items() if why == TOMBSTONE and row < len(usable)
        ]
        rows = np.delete(np.arange(len(usable)), tombstones)[: FIRST_MESSAGES - self.seen]
        self.seen += len(rows)
        self._usable |= bool((usable if labels is None else usable | labels)[rows].any())
        self._reasons.update(problems[row] for row in sorted(problems.keys() & rows.tolist()))

    def check(self, final: bool) -> None:
        if not self.seen or not (final or self.is_over):
            return
        if (bad := self._reasons.total()) > _MAX_BAD_SHARE * self.seen:
            ((reason, _),) = self._reasons.most_common(1)
            raise StreamnbError(
                f"{bad:,} of the first {self.seen:,} messages are bad ({reason}): "
                "check the input and its format"
            )
        if not self._usable:
            raise StreamnbError(
                f"none of the first {self.seen:,} messages has a field that the "
                f"{self._model_name} model can use: choose another --model, or check the "
                "fields that you declared"
            )
