"""Holds the features of a batch's rows, as many at a time as suit the processor's cache."""

import itertools
import secrets
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamnb.errors import SettingsError
from streamnb.kernels.parsing import features
from streamnb.kernels.parsing.features import Features
from streamnb.kernels.runtime import status
from streamnb.kernels.runtime.hashing import hash_of, index_of
from streamnb.kernels.runtime.workspace import Workspace, enlarged, record
from streamnb.text.settings import TextSettings

Extract = Callable[..., int]
"""An extracting kernel takes the features, then its source, the rows and a budget."""

_BUDGET = 2**14  # Parts and tokens at a time.
_AHEAD_BUDGET = 2**18

WEIGHTINGS = {"count": features.BY_COUNT, "binary": features.BINARY, "tfidf": features.TFIDF}
MAX_COMBINATIONS = 2000  # For each word.
MAX_TERMS = 4_000_000
MAX_TERMS_BYTES = 2**28
"""One message may make this many terms, repeats included, with this many bytes together."""
_MOST = {"tokens": MAX_TERMS + 1024, "spelling": MAX_TERMS_BYTES}
_SMALL = 2**20  # Items, up to which an array grows in large steps.

_ROUND, _PARTS, _TOKENS, _SPELLING = map(
    (features.STATE.names or ()).index, ("round", "parts", "tokens", "spelling")
)
_FULL_ARRAYS = {
    status.PARTS_FULL: "parts",
    status.TOKENS_FULL: "tokens",
    status.SPELLING_FULL: "spelling",
    status.SEEN_FULL: "seen",
}


class Extractor(Workspace[Features]):
    """Runs a kernel that makes features of a batch's rows, and holds what it makes."""

    def __init__(self, text: TextSettings, **settings: float) -> None:
        state = record(
            features.STATE,
            **{"weighting": WEIGHTINGS[text.weighting], "ngrams": text.ngrams} | settings,
            combines=text.combine > 1,
            salt=secrets.randbits(62),
            round=1,
        )
        self._counters = state.view(np.int64).data
        words: Any = text.stop_words or ()
        stop_words = np.array([(hash_of(word.encode()),) for word in words], features.STOP_WORD)
        super().__init__(
            Features(
                state=state,
                rows=np.zeros(1, features.ROW),
                parts=np.zeros(64, features.PART),
                tokens=np.zeros(1024, features.TOKEN),
                spelling=np.zeros(4096, np.uint8),
                seen=np.zeros(4096, np.uint32),
                patterns=np.array(_combination_patterns(text), np.int64),
                order=np.zeros(text.combine_window, np.int64),
                stop_words=stop_words,
                stop_slots=index_of(stop_words),
            )
        )

    def reserve(self, rows: int) -> None:
        """Claim memory for a batch of this many short messages."""
        self.claim(rows=rows, parts=4 * rows, tokens=32 * rows, spelling=128 * rows)

    def take(self, size: int, kernel: Extract, *source: Any) -> None:
        """Begin on a batch of `size` rows."""
        self._kernel, self._source = kernel, source
        self._counters[_ROUND] += 1
        if size > len(self.arrays.rows):
            self.grow("rows", at_least=size, factor=2, keep=0)

    def extract(self, rows: NDArray[np.int32], budget: int = _BUDGET) -> None:
        """Drop the features that are held, and extract as many of `rows` as the budget allows."""
        self._start_round()
        while full := self._kernel(self.box, *self._source, rows, budget):
            self._grow(_FULL_ARRAYS[full])

    def _start_round(self) -> None:
        counters = self._counters  # Much faster than a numpy record.
        counters[_ROUND] += 1
        counters[_PARTS] = counters[_TOKENS] = counters[_SPELLING] = 0

    def _grow(self, name: str, most: int = sys.maxsize) -> None:
        size = len(getattr(self.arrays, name))
        size = min(max(2 * size, min(16 * size, _SMALL)), most)
        used = self.arrays.state[name][0] if name != "seen" else 0
        self.replace(**{name: enlarged(getattr(self.arrays, name)[:used], size)})

    def fits(self, row: int) -> bool:
        """Extract a row alone, and say whether its terms are within the limits."""
        self._start_round()
        # The answer must not depend on how far earlier batches grew the arrays.
        self.replace(**{name: getattr(self.arrays, name)[:most] for name, most in _MOST.items()})
        while full := self._kernel(self.box, *self._source, np.array([row], np.int32), _BUDGET):
            most = _MOST.get(name := _FULL_ARRAYS[full], sys.maxsize)
            if len(getattr(self.arrays, name)) == most:
                return False
            self._grow(name, most)
        tokens = self.arrays.tokens[: self._counters[_TOKENS]]
        return bool(tokens["end"].sum() - tokens["start"].sum() <= MAX_TERMS_BYTES)

    def extract_ahead(self, rows: NDArray[Any]) -> None:
        """Extract far more at once: beside a busy thread, a kernel that stops waits for the GIL."""
        self.extract(rows.astype(np.int32), _AHEAD_BUDGET)

    def name(self, part: Any) -> str:
        """Return the field name of a message's part."""
        source = self.arrays.parts[part["source"]]
        return str(self.arrays.spelling.data[source["name_start"] : source["name_end"]], "utf-8")

    def spell(self, tokens: NDArray[Any]) -> list[str]:
        """Return the text of a message's tokens."""
        text, sources = self.arrays.spelling.data, self.arrays.tokens[tokens["source"]]
        return [str(text[start:end], "utf-8") for start, end in sources[["start", "end"]].tolist()]


def _combination_patterns(text: TextSettings) -> list[int]:
    """Return, as bits, each set of places in the window that holds the first and some others."""
    sets = itertools.chain.from_iterable(
        itertools.combinations(range(1, text.combine_window), size)
        for size in range(1, text.combine)
    )
    patterns = [
        1 + sum(1 << place for place in places)
        for places in itertools.islice(sets, MAX_COMBINATIONS + 1)
    ]
    if len(patterns) > MAX_COMBINATIONS:
        raise SettingsError(
            f"combine {text.combine} in a window of {text.combine_window} makes over "
            f"{MAX_COMBINATIONS:,} terms for each word: lower one of them"
        )
    return patterns
