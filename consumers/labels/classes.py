"""Gives each label in a stream its class number in the model."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamnb.consumers.labels.mapping import adopt_label_rules, read_label_map
from streamnb.consumers.options.stream import StreamOptions
from streamnb.inputs.parser import Values
from streamnb.kernels.parsing.values import KNOWN
from streamnb.kernels.runtime.hashing import index_of
from streamnb.models.base import NaiveBayes
from streamnb.support.labels import label_key, label_text
from streamnb.support.log import log

NO_LABEL = -1
_MAX_SPELLINGS = 100_000


class Classes:
    """Numbers labels as a model does, after the label map and whatever their spelling."""

    def __init__(self, model: NaiveBayes, options: StreamOptions) -> None:
        self._model, self._case_sensitive = model, options.case_sensitive_labels
        path = options.label_map
        self._renames = read_label_map(path, self._case_sensitive) if path else {}
        self._names: list[str] = []
        self._numbers: dict[str, int] = {}
        self._exact: dict[str, int] = {}
        self._noticed_case = False
        self._forget_spellings()
        adopt_label_rules(model, self._renames, self._case_sensitive)

    def _forget_spellings(self) -> None:
        self._spellings = np.zeros(0, KNOWN)
        self._slots = index_of(self._spellings)

    def _key(self, label: Any) -> str:
        return label_key(label, self._case_sensitive)

    @property
    def names(self) -> list[str]:
        """Return each class's label as text, including those that merges have brought."""
        for label in self._model.engine.statistics.labels[len(self._names) :]:
            self._numbers.setdefault(self._key(label), len(self._names))
            self._names.append(label_text(label))
        return self._names

    def find(self, label: str) -> int:
        """Return a class's number, or NO_LABEL if the model does not have it yet."""
        if (key := self._key(label)) in self._renames:
            key = self._key(self._renames[key])
        return self._numbers.get(key, NO_LABEL) if self.names else NO_LABEL

    def number(self, value: Any) -> int:
        """Return a label's class, added if it is new. Raise ValueError if it cannot be one."""
        if type(value) is str and value in self._exact:
            return self._exact[value]
        try:
            text = label_text(value)
        except ValueError as error:
            raise ValueError(f"the label {error}") from None
        if not text:
            return NO_LABEL
        text = self._renames.get(self._key(text), text)
        if (number := self.find(text)) == NO_LABEL:
            return self._model.engine.statistics.number_of(text)
        if text == value == self._names[number]:
            self._exact[text] = number
        if text != self._names[number] and not self._noticed_case:
            self._noticed_case = True
            log.warning(
                f"The label {text!r} is read as {self._names[number]!r}, and likewise for other "
                "differences of case. --case-sensitive-labels keeps them apart."
            )
        return number

    def _is_new(self, value: Any) -> bool:
        try:
            return bool(text := label_text(value)) and self.find(text) == NO_LABEL
        except ValueError:
            return False

    def read(
        self, labels: Values, problems: dict[int, str], admits: Callable[[int], bool]
    ) -> NDArray[np.int32]:
        """Return each row's class. A row with a bad label is added to `problems`.

        Reading stops at the first row that would add a class and that `admits` turns down.
        """
        if problems:
            labels.starts[list(problems)] = -1
        numbers, new = labels.numbered(self._spellings, self._slots)
        if not len(new):
            return numbers

        # Reversed, so that each spelling is left with its first row.
        firsts = dict(zip(new["hash"][::-1].tolist(), new["number"][::-1].tolist(), strict=True))
        spellings, found, reasons = sorted(firsts, key=firsts.__getitem__), [], {}
        for key, value in zip(spellings, labels.decoded(sorted(firsts.values())), strict=True):
            try:
                if self._is_new(value) and not admits(firsts[key]):
                    break
                found.append((key, self.number(value)))
            except ValueError as error:
                reasons[key] = str(error)
        self._spellings = np.append(self._spellings, np.array(found, KNOWN))
        self._slots = index_of(self._spellings)
        numbers, bad = labels.numbered(self._spellings, self._slots)
        problems.update((row, reasons[key]) for key, row in bad.tolist() if key in reasons)
        if len(self._spellings) > _MAX_SPELLINGS:
            self._forget_spellings()
        return numbers
