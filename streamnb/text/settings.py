"""The settings of models that read text."""

import itertools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamnb.errors import SettingsError
from streamnb.kernels.parsing import cells, features
from streamnb.kernels.runtime.hashing import hash_of, index_of
from streamnb.text.folding import fold, quote
from streamnb.text.segmenter import Segmenter
from streamnb.text.wordlists import Source, read_stop_words, read_user_dict

Tokenizer = Callable[[str], Iterable[str]]
Rewrite = Callable[[list[str]], list[str]]

WEIGHTINGS = {"count": features.BY_COUNT, "binary": features.BINARY, "tfidf": features.TFIDF}
MAX_NGRAMS = 8
MAX_WINDOW = 50
MAX_COMBINATIONS = 2000
"""For each word."""
MAX_EXPANDED_BYTES = 64 * 2**20
"""A message's text times the terms made for each word."""
MAX_REWRITTEN_BYTES = 8 * 2**20
"""A message's text that Python must fold or split, which takes far more memory."""


def whole_number(name: str, value: Any, low: int, high: int) -> None:
    if not isinstance(value, int | np.integer) or not low <= value <= high:
        raise SettingsError(
            f"{name} must be a whole number from {low:,} to {high:,}: got {value!r}"
        )


def _tags(name: str, given: str | Iterable[str] | None) -> tuple[str, ...] | None:
    tags = re.findall(r"[^,，\s]+", given) if isinstance(given, str) else list(given or ())
    if not all(tag.isascii() and tag.isalpha() for tag in tags):
        raise SettingsError(f"{name} takes jieba's tags, such as n,v: got {given!r}")
    return tuple(sorted(set(tags))) or None


@dataclass(kw_only=True, eq=False, repr=False)
class TextSettings:
    """How text becomes terms. docs/text.md describes each setting."""

    tokenizer: str | Tokenizer = "unicode"
    user_dict: Source | None = None
    stop_words: Source | None = None
    keep_pos: str | Iterable[str] | None = None
    drop_pos: str | Iterable[str] | None = None
    ngrams: int = 1
    combine: int = 1
    combine_window: int = 8
    weighting: str = "count"

    def settle_text(self) -> None:
        """Check the settings, and read any files into them so that the model stands alone."""
        if not callable(self.tokenizer) and self.tokenizer not in ("unicode", "jieba"):
            raise SettingsError(
                f"tokenizer is unicode, jieba or a function: got {self.tokenizer!r}"
            )
        if self.weighting not in WEIGHTINGS:
            raise SettingsError(f"weighting is count, binary or tfidf: got {self.weighting!r}")
        for name in ("user_dict", "keep_pos", "drop_pos"):
            if getattr(self, name) and self.tokenizer != "jieba":
                raise SettingsError(f"{name} needs the jieba tokenizer")
        whole_number("ngrams", self.ngrams, 1, MAX_NGRAMS)
        whole_number("combine", self.combine, 1, 5)
        whole_number("combine_window", self.combine_window, self.combine, MAX_WINDOW)
        self.user_dict = read_user_dict(self.user_dict or ()) or None
        self.stop_words = read_stop_words(self.stop_words or ()) or None
        self.keep_pos = _tags("keep_pos", self.keep_pos)
        self.drop_pos = _tags("drop_pos", self.drop_pos)


def combination_patterns(text: TextSettings) -> list[int]:
    """Each set of places in the window that holds the first place and some others, as bits."""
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


def terms_per_word(text: TextSettings) -> int:
    return text.ngrams + len(combination_patterns(text))


def stop_word_table(text: TextSettings) -> dict[str, Any]:
    words: Any = text.stop_words or ()
    entries = np.array([(hash_of(word.encode()),) for word in words], features.STOP_WORD)
    return {"stop_words": entries, "stop_slots": index_of(entries)}


def rewriter(text: TextSettings) -> tuple[Rewrite, int]:
    """What Python does to text, and which text needs it beyond what kernels cannot fold."""
    tokenizer: Any = text.tokenizer
    if callable(tokenizer):
        return lambda texts: [quote(_terms(tokenizer, text)) for text in texts], cells.ALL_TEXT
    if tokenizer == "jieba":
        given: Any = (text.user_dict or (), text.keep_pos or (), text.drop_pos or ())
        segmenter = Segmenter(*given)
        return segmenter, cells.ALL_TEXT if segmenter.has_ascii_words else cells.NON_ASCII_TEXT
    return lambda texts: list(map(fold, texts)), cells.NO_TEXT


def _terms(tokenizer: Tokenizer, text: str) -> list[str]:
    terms = tokenizer(text)
    listed = [None] if isinstance(terms, str) or not isinstance(terms, Iterable) else list(terms)
    if not all(isinstance(term, str) for term in listed):
        raise TypeError(f"a tokenizer must return a list of strings: got {terms!r:.80}")
    return listed  # type: ignore[return-value]
