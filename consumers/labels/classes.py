"""Gives each label in a stream its class number in the model."""

import logging
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamnb.consumers.labels.mapping import read_label_map
from streamnb.consumers.options import StreamOptions
from streamnb.labels import label_key, label_text
from streamnb.models.base import NaiveBayes
from streamnb.reader import Values

log = logging.getLogger("streamnb")

NO_LABEL = -1
_BAD = -3
_MAX_SPELLINGS = 100_000


class Classes:
    def __init__(self, model: NaiveBayes, options: StreamOptions) -> None:
        self._model, self._case_sensitive = model, options.case_sensitive_labels
        self._renames = (
            read_label_map(options.label_map, self._case_sensitive) if options.label_map else {}
        )
        self._names: list[str] = []
        self._numbers: dict[str, int] = {}
        self._exact: dict[str, int] = {}
        self._noticed_case = False
        self._forget_spellings()
        if self._renames:
            labels = model.engine.statistics.labels
            model.rename_classes({old: self._renamed(old, labels) for old in labels})

    def _forget_spellings(self) -> None:
        self._hashes, self._by_hash = np.zeros(1, np.int64), np.full(1, NO_LABEL, np.int32)

    def _key(self, label: Any) -> str:
        return label_key(label, self._case_sensitive)

    def _renamed(self, old: Any, labels: list[Any]) -> Any:
        if (new := self._renames.get(self._key(old))) is None:
            return old
        same = (label for label in labels if self._key(label) == self._key(new) != self._key(old))
        return next(same, new)

    @property
    def names(self) -> list[str]:
        """Each class's label as text, including those that merges have brought."""
        for label in self._model.engine.statistics.labels[len(self._names) :]:
            self._numbers.setdefault(self._key(label), len(self._names))
            self._names.append(label_text(label))
        return self._names

    def find(self, label: str) -> int:
        """A class's number, or NO_LABEL if the model does not have it yet."""
        key = self._key(self._renames.get(self._key(label), label))
        return self._numbers.get(key, NO_LABEL) if self.names else NO_LABEL

    def number(self, value: Any) -> int:
        """The class of a label, added if it is new. Raises ValueError if it cannot be one."""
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

    def read(self, labels: Values, problems: dict[int, str]) -> NDArray[np.int32]:
        """Each row's class. A row with a bad label is added to `problems`."""
        hashes = labels.hashes()
        if problems:
            hashes[list(problems)] = 0
        places = self._hashes.searchsorted(hashes).clip(max=len(self._hashes) - 1)
        numbers: NDArray[np.int32] = self._by_hash[places]
        rows = np.flatnonzero(self._hashes[places] != hashes)
        if not len(rows):
            return numbers

        new, first, inverse = np.unique(hashes[rows], return_index=True, return_inverse=True)
        found, reasons, order = np.full(len(new), _BAD, np.int32), {}, np.argsort(first)
        for spelling, value in zip(order.tolist(), labels.decoded(rows[first[order]]), strict=True):
            try:
                found[spelling] = self.number(value)
            except ValueError as error:
                reasons[spelling] = str(error)
        numbers[rows] = found[inverse].clip(NO_LABEL)
        for at in np.flatnonzero(found[inverse] == _BAD).tolist():
            problems[int(rows[at])] = reasons[inverse[at]]

        if len(self._hashes) > _MAX_SPELLINGS:
            self._forget_spellings()
        good = found != _BAD
        places = self._hashes.searchsorted(new[good])
        self._hashes = np.insert(self._hashes, places, new[good])
        self._by_hash = np.insert(self._by_hash, places, found[good])
        return numbers
