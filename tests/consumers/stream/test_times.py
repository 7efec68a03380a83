import math

import pytest

from streamnb.consumers.stream.times import TimeField, parse_time

MIDNIGHT = 1706745600  # 2024-02-01 UTC


@pytest.mark.parametrize(
    "value",
    [
        *(MIDNIGHT * per_second for per_second in (1, 1.0, 10**3, 10**6, 10**9)),
        f" {MIDNIGHT}000 ",
        f"{MIDNIGHT}.0",
        "2024-02-01",
        "2024-02-01 00:00:00",
        "2024-02-01T00:00:00.000Z",
        "2024-02-01T08:00:00+08:00",
        "2024-01-31 16:00:00 -0800",
        "20240201",
        "20240201000000",
        "2024/02/01",
        "2024年2月1日",
        "01.02.2024 00:00",
        "1 Feb 2024",
        "February 1, 2024 12:00 AM",
        "Thu, 01 Feb 2024 00:00:00 GMT",
        "31/01/2024 23:00 -01:00",
        "1/31/2024 23:00 -01:00",
    ],
)
def test_spellings_of_one_moment(value):
    assert parse_time(value) == MIDNIGHT


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("01/02/2024", "could be January 02 or February 01.*--time-format"),
        ("1/2/24", "four-digit year"),
        ("10:30", "needs a day"),
        ("Feb 2024", "needs a day"),
        ("2024-02-01 10:00 CST", "time zone CST is ambiguous"),
        (10**30, "too large"),
        *((value, "not a time") for value in ["", "soon", "9" * 999, None, True, [1], 1e999]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_not_one_moment_names_the_cause(value, cause):
    with pytest.raises(ValueError, match=cause):
        parse_time(value)


@pytest.mark.parametrize("absent", [None, ""])
@pytest.mark.parametrize("time_format", [None, "%Y-%m-%d"])
def test_a_time_may_be_absent_only_after_the_first(absent, time_format):
    lenient, strict = (TimeField("ts", time_format, required) for required in (False, True))
    with pytest.raises(ValueError, match="the time field 'ts': it is missing"):
        lenient.read(absent)
    assert lenient.read("2024-02-01") == strict.read("2024-02-01") == MIDNIGHT
    assert math.isnan(lenient.read(absent))
    with pytest.raises(ValueError, match="it is missing"):
        strict.read(absent)
