"""What the kernels need in order to make terms as a model's text settings say."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from streamnb.errors import SettingsError
from streamnb.kernels.parsing import cells, features
from streamnb.kernels.runtime.hashing import hash_of, index_of
from streamnb.text.folding import fold, quote
from streamnb.text.segmenter import Segmenter
from streamnb.text.settings import TextSettings, Tokenizer

Rewrite = Callable[[list[str]], list[str]]

WEIGHTINGS = {"count": features.BY_COUNT, "binary": features.BINARY, "tfidf": features.TFIDF}
MAX_COMBINATIONS = 2000  # For each word.
MAX_EXPANDED_BYTES = 64 * 2**20  # A message's text times the terms made for each word.
MAX_REWRITTEN_BYTES = 8 * 2**20  # Of text that Python folds or splits, which takes far more memory.


def combination_patterns(text: TextSettings) -> list[int]:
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


def terms_per_word(text: TextSettings) -> int:
    return text.ngrams + len(combination_patterns(text))


def stop_word_table(text: TextSettings) -> dict[str, Any]:
    words: Any = text.stop_words or ()
    entries = np.array([(hash_of(word.encode()),) for word in words], features.STOP_WORD)
    return {"stop_words": entries, "stop_slots": index_of(entries)}


def rewriter(text: TextSettings) -> tuple[Rewrite, int]:
    """Return what Python does to text, and which text needs it besides what kernels cannot fold."""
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
