"""Numbers as spreadsheets and people write them: 1,234.5, 1.234,5, (12), $5, n/a."""

import re
import unicodedata
from collections.abc import Iterable

from streamnb.support.missing import spells_missing

_LONGEST = 48
_SIGNS = re.compile(r"[$€£¥₹₩₽] ?| ?[$€£¥₹₩₽%]")
_NEGATIVE = re.compile(r"\((.*)\)|(.*)-")
_OTHER_MARK = {".": ",", ",": "."}
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:[1-9]\d{{0,2}}(?:[{other} '’]\d{{3}})+|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:e[+-]\d+|e\d\d?)?|[+-]?inf(?:inity)?"
    )
    for mark, other in _OTHER_MARK.items()
}
_GROUPING = {mark: str.maketrans(mark, ".", f"{other} '’") for mark, other in _OTHER_MARK.items()}


def readings(cell: str) -> dict[str, float]:
    """Return a cell's value under each decimal mark that makes it a number."""
    if len(cell) > _LONGEST:
        return {}
    text = _SIGNS.sub("", unicodedata.normalize("NFKC", cell).strip().lower()).replace("−", "-")
    if negative := _NEGATIVE.fullmatch(text):
        text = f"-{negative[1] or negative[2]}"
    return {
        mark: float(text.translate(_GROUPING[mark]))
        for mark, number in _NUMBER.items()
        if number.fullmatch(text)
    }


def read_number(cell: str, mark: str | None) -> float | None:
    """Return a cell's value: NaN if it is missing, None if it is text.

    Raises ValueError if it goes against the column's decimal `mark`, or needs one to be known.
    """
    if spells_missing(cell):
        return float("nan")
    values = readings(cell)
    if not values:
        return None
    if mark in values:
        return values[mark]
    if mark:
        raise ValueError(f"{cell!r} does not have the decimal mark {mark!r}; check --decimal")
    if len(set(values.values())) > 1:
        raise ValueError(ambiguity(cell))
    return values.popitem()[1]


def ambiguity(cell: str) -> str:
    values = readings(cell)
    return (
        f"{cell!r} is {values['.']:g} with --decimal point and {values[',']:g} with --decimal comma"
    )


def likeliest_mark(sample: Iterable[dict[str, float]]) -> str | None:
    """Return the decimal mark that most of the cells with only one reading have."""
    marks = [next(iter(values)) for values in sample if len(values) == 1]
    return max(".,", key=marks.count) if marks else None
