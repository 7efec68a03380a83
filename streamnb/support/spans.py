"""Lengths of a stream, in messages or in time: `10000`, `90s`, `7d`."""

import re
from datetime import timedelta
from typing import NamedTuple

from streamnb.errors import SettingsError

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_SPAN = re.compile(r"(\d+(?:\.\d+)?(?:e[+-]?\d{1,2})?) ?(ms|[smhdw])?")


class Span(NamedTuple):
    """A length of a stream, in seconds or else in messages."""

    length: float
    in_seconds: bool


def parse_span(value: float | str | timedelta) -> Span:
    """Read a span: a bare number counts messages, and one with a unit is a duration."""
    if isinstance(value, timedelta):
        value = f"{value.total_seconds()}s"
    match = _SPAN.fullmatch(str(value).strip())
    if not match:
        raise SettingsError(
            f"{value!r} is neither a number of messages nor a duration such as 90s, 15m, 2h or 7d"
        )
    number, unit = match.groups()
    return Span(float(number) * _SECONDS.get(unit, 1), unit is not None)


def parse_duration(value: str | timedelta) -> float:
    """Return the seconds in a duration, which must have a unit."""
    span = parse_span(value)
    if not span.in_seconds:
        raise SettingsError(f"{value!r} needs a unit, as in 90s, 15m, 2h or 7d")
    return span.length
