"""User dictionaries and stop words, from a file or from Python."""

import itertools
import os
import re
from pathlib import Path
from typing import Any

from streamnb.errors import SettingsError
from streamnb.support.settings import WordList
from streamnb.text.folding import fold

UserWord = tuple[str, int | None, str | None]  # The word, its frequency and its tag.

MAX_WORD_LENGTH = 100
MAX_FREQUENCY = 10**12

# ICTCLAS tags, as jieba uses them. Any other word at the end of a line is part of the entry.
_TAG = re.compile(
    r"[a-hj-mo-uw-z]|i|n[grstz]?|nrt|nrfg|nw|a[dgn]|d[fg]|m[gq]|r[grz]|tg|u[dgjlvz]|v[dginq]?|zg|xc|eng"
    r"|PER|LOC|ORG|TIME"
)
_FREQUENCY = re.compile(r"[0-9]+")
_NOT_A_FREQUENCY = re.compile(r"-[0-9]+|[0-9]+([.,][0-9]+)+")
_HAS_DIGIT = re.compile(r"[0-9]")


def _lines(source: WordList) -> tuple[str, list[Any]]:
    if not isinstance(source, str | os.PathLike):
        return "", list(source)
    try:
        return f"{source}, ", Path(source).read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise SettingsError(f"{source}, line {line}: not UTF-8; save the file as UTF-8") from None


def read_stop_words(source: WordList) -> tuple[str, ...]:
    """Read stop words, one to a line."""
    where, lines = _lines(source)
    words = [fold(line).strip() for line in lines]
    for number, word in enumerate(words, 1):
        if "\0" in word:
            raise SettingsError(f"{where}line {number}: not UTF-8; save the file as UTF-8")
    return tuple(sorted(set(words) - {""}))


def read_user_dict(source: WordList) -> tuple[UserWord, ...]:
    """Read lines in jieba's format: a word, an optional frequency and an optional tag."""
    where, lines = _lines(source)
    words: dict[str, UserWord] = {}
    for number, line in enumerate(lines, 1):
        try:
            if not isinstance(line, str):
                words[fold(line[0])] = (fold(line[0]), line[1], line[2])
            elif line.strip():
                entry = _parse(line)
                words[entry[0]] = entry
        except ValueError as error:
            raise SettingsError(f"{where}line {number}: {error}: {line[:60]!r}") from None
    return tuple(words.values())


def _parse(line: str) -> UserWord:
    if "\0" in line:
        raise ValueError("not UTF-8; save the file as UTF-8")
    if re.search(r"[^,;，；]+[,;，；]\s*([0-9]+|[a-z]{1,4})\s*([,;，；]|$)", line.strip()):
        raise ValueError("separate the word, frequency and tag with spaces")
    items = line.split()
    if any(
        _FREQUENCY.fullmatch(a) and _TAG.fullmatch(b) for a, b in itertools.pairwise(items[1:-1])
    ):
        raise ValueError("nothing may come after the tag")
    tag = frequency = None
    after_number = len(items) > 2 and _FREQUENCY.fullmatch(fold(items[-2]))
    if len(items) > 1 and (_TAG.fullmatch(items[-1]) or (after_number and items[-1].isalpha())):
        tag = items.pop()
    if len(items) > 1 and _FREQUENCY.fullmatch(fold(items[-1])):
        frequency = int(items.pop())
        if tag is None and len(items) > 1 and _TAG.fullmatch(items[-1]):
            tag = items.pop()
    elif len(items) > 1 and (
        _NOT_A_FREQUENCY.fullmatch(items[-1]) or (tag and _HAS_DIGIT.match(items[-1]))
    ):
        raise ValueError("a frequency is a whole number, 0 or more")
    word = fold(" ".join(items))
    if len(word) > MAX_WORD_LENGTH:
        raise ValueError(f"a word has at most {MAX_WORD_LENGTH} characters")
    if frequency is not None and frequency > MAX_FREQUENCY:
        raise ValueError(f"a frequency is at most {MAX_FREQUENCY:,}")
    return word, frequency, tag
