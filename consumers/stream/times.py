"""The time field of a message, as epoch seconds. A time without a zone is UTC."""

import functools
import math
import re
import time
from dataclasses import dataclass
from datetime import UTC, datetime

SERIAL_EPOCH = 25569  # The first day of 1970, as a spreadsheet counts days.

_DAY = 86400
_COMPACT_DATE = re.compile(r"((?:19|20)\d\d[01]\d[0-3]\d)(\d{6})?")
_DOTTED_DATE = re.compile(r"\d\d?\.\d\d?\.\d{4}\b")
_YEAR_FIRST = re.compile(r"\d{4}\D")
_YEAR = re.compile(r"\d{4}")
_CHINESE_DATE = str.maketrans({"年": "-", "月": "-", "日": " "})
_LONGEST = 64


@dataclass
class TimeField:
    """Reads the time field of a stream's messages, in their order."""

    name: str
    time_format: str | None = None  # As for `strptime`, or `serial` for a spreadsheet's days.
    always_required: bool = False  # If not, a message may lack a time once another has had one.
    _may_lack: bool = False

    def read(self, value: object) -> float:
        """Return epoch seconds, or NaN for no time. Raises ValueError if the message is bad."""
        try:
            if value in (None, ""):
                if self._may_lack:
                    return math.nan
                raise ValueError("it is missing; name it with --time")
            layout = self.time_format
            seconds = _parse_formatted(value, layout) if layout else parse_time(value)
        except ValueError as error:
            raise ValueError(f"the time field {self.name!r}: {error}") from None
        self._may_lack = not self.always_required
        return seconds


def latest_believable_time() -> float:
    """Return the time after which a message's own is taken for a mistake: a day from now."""
    return time.time() + _DAY


def parse_time(value: object) -> float:
    """Return the epoch seconds of a written date, or of a number of s, ms, µs or ns by its size.

    Raises ValueError if it is neither, or could be two different dates.
    """
    if isinstance(value, str):
        return _parse_text(value.strip())
    if isinstance(value, datetime):
        return _seconds(value)
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise ValueError(f"{value!r:.{_LONGEST}} is not a time")
    # 1e11 seconds is the year 5138, and 1e11 milliseconds is 1973.
    for per_second in (1, 10**3, 10**6, 10**9):
        if abs(value) < 10**11 * per_second:
            return value / per_second
    raise ValueError(f"{value} is too large to be a time")


def _parse_formatted(value: object, time_format: str) -> float:
    if time_format == "serial":
        return parse_time((float(str(value)) - SERIAL_EPOCH) * _DAY)
    return _seconds(datetime.strptime(str(value).strip(), time_format))


def _parse_text(text: str) -> float:
    if len(text) > _LONGEST:
        raise ValueError(f"{text[:_LONGEST]!r}... is not a time")
    if compact := _COMPACT_DATE.fullmatch(text):
        text = f"{compact[1]}T{compact[2] or '00'}"
    elif text.lstrip("-").replace(".", "", 1).isdecimal():
        return parse_time(float(text))
    try:
        return _seconds(datetime.fromisoformat(text))
    except ValueError:
        return _parse_spelled(text)


@functools.lru_cache(maxsize=1024)
def _parse_spelled(text: str) -> float:
    from dateutil import parser

    spelled = text.translate(_CHINESE_DATE)
    if _YEAR_FIRST.match(spelled):
        day_first = (False, False)
    elif _DOTTED_DATE.match(spelled):
        day_first = (True, True)
    else:
        day_first = (False, True)
    # dateutil fills what is missing from its default, so two defaults expose a partial date.
    defaults = datetime(2000, 1, 1), datetime(2004, 3, 3)
    try:
        one, other = (
            parser.parse(spelled, default=default, dayfirst=first, tzinfos=_zone_offset)
            for default, first in zip(defaults, day_first, strict=True)
        )
    except (parser.ParserError, OverflowError):
        raise ValueError(f"{text!r} is not a time") from None
    whole = (one.year, {one.month, one.day}) == (other.year, {other.month, other.day})
    if not whole or not _YEAR.search(text):
        raise ValueError(
            f"{text!r} needs a day, a month and a four-digit year; in a log, give --time-format"
        )
    if one != other:
        raise ValueError(
            f"{text!r} could be {one:%B %d} or {other:%B %d}; in a log, give --time-format"
        )
    return _seconds(one)


def _zone_offset(name: str | None, offset: int | None) -> int:
    if name and offset is None:
        raise ValueError(f"the time zone {name} is ambiguous; write an offset such as +08:00")
    return offset or 0


def _seconds(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
