"""Catches a wrong set-up before anything is committed."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from streamnb.consumers.stream.batch import TOMBSTONE
from streamnb.errors import StreamnbError

TRIAL_MESSAGES = 1000
_MAX_BAD_SHARE = 0.9


class SetupCheck:
    """Watches a stream's first messages."""

    def __init__(self, model_name: str) -> None:
        self._model_name = model_name
        self._reasons: Counter[str] = Counter()
        self._usable = False
        self.seen = 0

    @property
    def is_over(self) -> bool:
        return self.seen >= TRIAL_MESSAGES

    def observe(self, problems: dict[int, str], has_fields: NDArray[np.bool_]) -> None:
        counted = np.ones(len(has_fields), np.bool_)
        for row, reason in problems.items():
            counted[row] = reason != TOMBSTONE
        rows = counted.nonzero()[0][: TRIAL_MESSAGES - self.seen]
        self.seen += len(rows)
        self._usable |= bool(has_fields[rows].any())
        if problems:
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
