"""The settings of models that read text."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from streamnb.errors import SettingsError
from streamnb.support.settings import WordList, check_whole_number, setting

Tokenizer = Callable[[str], Iterable[str]]
_Tags = str | Iterable[str] | None
_TokenizerName = Literal["unicode", "jieba"]
_Weighting = Literal["count", "binary", "tfidf"]

MAX_NGRAMS = 8
MAX_WINDOW = 50


def _tags(name: str, given: _Tags) -> tuple[str, ...] | None:
    tags = re.findall(r"[^,，\s]+", given) if isinstance(given, str) else list(given or ())
    if not all(tag.isascii() and tag.isalpha() for tag in tags):
        raise SettingsError(f"{name} takes jieba's tags, such as n,v: got {given!r}")
    return tuple(sorted(set(tags))) or None


@dataclass(kw_only=True, eq=False, repr=False)
class TextSettings:
    """How text becomes terms. docs/text.md describes each setting."""

    tokenizer: str | Tokenizer = setting("unicode", _TokenizerName, "Default: unicode.")
    user_dict: WordList | None = setting(None, Path, "Your own words, in jieba's format.", "FILE")
    keep_pos: _Tags = setting(None, str, "Keep Chinese words with these tags: n,v.", "TAGS")
    drop_pos: _Tags = setting(None, str, "Drop Chinese words with these tags: c,q.", "TAGS")
    stop_words: WordList | None = setting(None, Path, "Words to leave out, one to a line.", "FILE")
    ngrams: int = setting(1, int, "Add runs of up to N adjacent terms.", "N")
    combine: int = setting(1, int, "Add unordered sets of up to N terms.", "N")
    combine_window: int = setting(8, int, "Combine within N terms. Default: 8.", "N")
    weighting: str = setting("count", _Weighting, "How terms are counted.")

    def _normalize_text(self) -> None:
        """Check the settings, and read any files into them so that the model stands alone."""
        from streamnb.text.wordlists import read_stop_words, read_user_dict  # It imports numba.

        if not callable(self.tokenizer) and self.tokenizer not in get_args(_TokenizerName):
            raise SettingsError(
                f"tokenizer is unicode, jieba or a function: got {self.tokenizer!r}"
            )
        if self.weighting not in get_args(_Weighting):
            raise SettingsError(f"weighting is count, binary or tfidf: got {self.weighting!r}")
        for name in ("user_dict", "keep_pos", "drop_pos"):
            if getattr(self, name) and self.tokenizer != "jieba":
                raise SettingsError(f"{name} needs the jieba tokenizer")
        check_whole_number("ngrams", self.ngrams, 1, MAX_NGRAMS)
        check_whole_number("combine", self.combine, 1, 5)
        check_whole_number("combine_window", self.combine_window, self.combine, MAX_WINDOW)
        self.user_dict = read_user_dict(self.user_dict or ()) or None
        self.stop_words = read_stop_words(self.stop_words or ()) or None
        self.keep_pos = _tags("keep_pos", self.keep_pos)
        self.drop_pos = _tags("drop_pos", self.drop_pos)
