"""Python splits text for a user's tokenizer, and runs of Han for jieba. Kernels split the rest."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable
from typing import Any

from streamnb.kernels.parsing import cells
from streamnb.text.folding import HAN_RANGES, QUOTE_MARK, fold, quote
from streamnb.text.settings import TextSettings, Tokenizer
from streamnb.text.wordlists import UserWord

_HAN = "".join(f"{chr(first)}-{chr(last)}" for first, last in HAN_RANGES)
_HAN_RUN = re.compile(f"([{_HAN}]+)")
_WORD_CHARACTER = f"[^\\W{_HAN}]"
_BETWEEN_TEXTS = "\x02"
_BETWEEN_WORDS = 2 * QUOTE_MARK


def rewriter(text: TextSettings) -> tuple[Callable[[list[str]], list[str]], int]:
    """Return what Python does to text, and which text needs it besides what kernels cannot fold."""
    if callable(tokenizer := text.tokenizer):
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


@functools.lru_cache(maxsize=4)
def _jieba(words: tuple[UserWord, ...]) -> Any:
    import rjieba

    jieba = rjieba.Jieba()
    for word, frequency, tag in words:
        jieba.add_word(word, frequency, tag)
    return jieba


def _any_of(words: Iterable[str], last: str = "") -> str:
    """Return a pattern for the longest of `words`, as a trie so that many cost little more."""
    branches, ending = [], []
    for first, group in itertools.groupby(sorted(words), lambda word: word[:1]):
        if not first:
            ending = [f"(?!{_WORD_CHARACTER})" if re.match(_WORD_CHARACTER, last) else ""]
            continue
        starts_word = not last and re.match(_WORD_CHARACTER, first)
        guard = f"(?<!{_WORD_CHARACTER}.)" if starts_word else ""
        branches.append(re.escape(first) + guard + _any_of((word[1:] for word in group), first))
    branches += ending
    return branches[0] if len(branches) == 1 else f"(?:{'|'.join(branches)})"


class Segmenter:
    """Rewrites texts with each Chinese word, and each word of the user's, quoted as one term."""

    def __init__(
        self, words: tuple[UserWord, ...], keep: tuple[str, ...], drop: tuple[str, ...]
    ) -> None:
        self._han_words = tuple(entry for entry in words if _HAN_RUN.fullmatch(entry[0]))
        self._tags = {word: tag for word, _, tag in words if tag}
        self._filters_tags = bool(keep or drop)
        self._passes = functools.cache(
            lambda tag: tag.startswith(keep or "") and not tag.startswith(drop)
        )
        phrases = [
            word
            for word, frequency, _ in words
            if frequency != 0 and not re.fullmatch(f"[{_HAN}]+|{_WORD_CHARACTER}+", word)
        ]
        self._phrase = re.compile(f"({_any_of(phrases)})") if phrases else None
        self.has_ascii_words = any(map(str.isascii, phrases))

    def __call__(self, texts: list[str]) -> list[str]:
        joined = _BETWEEN_TEXTS.join(fold(text).replace(_BETWEEN_TEXTS, " ") for text in texts)
        if not self._phrase:
            return self._segment(joined).split(_BETWEEN_TEXTS)
        pieces = self._phrase.split(joined)
        # Folded text holds no quote marks, so three in a row can only be these.
        around = self._segment(f" {3 * QUOTE_MARK} ".join(pieces[::2]))
        pieces[::2] = around.split(f" {3 * QUOTE_MARK} ")
        pieces[1::2] = [self._quote_phrase(phrase) for phrase in pieces[1::2]]
        return "".join(pieces).split(_BETWEEN_TEXTS)

    def _quote_phrase(self, phrase: str) -> str:
        tag = self._tags.get(phrase)
        dropped = tag and _HAN_RUN.search(phrase) and not self._passes(tag)
        return " " if dropped else QUOTE_MARK + phrase + QUOTE_MARK

    def _segment(self, text: str) -> str:
        pieces = _HAN_RUN.split(text)
        if len(pieces) > 1:
            words = _BETWEEN_WORDS.join(self._words("\n".join(pieces[1::2])))
            runs = f"{QUOTE_MARK}{words}{QUOTE_MARK}"
            pieces[1::2] = runs.split(f"{QUOTE_MARK}\n{QUOTE_MARK}")
        return "".join(pieces)

    def _words(self, runs: str) -> list[str]:
        jieba = _jieba(self._han_words)
        if not self._filters_tags:
            return jieba.cut(runs)  # type: ignore[no-any-return]
        # rjieba keeps its own tag for a word that it already has, so the user's is applied here.
        own_tag, passes = self._tags.get, self._passes
        return [word for word, tag in jieba.tag(runs) if word == "\n" or passes(own_tag(word, tag))]
