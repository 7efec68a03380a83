import math

import pytest

from streamnb import MixedNB
from streamnb.consumers.stream.fields import field_value, id_key
from streamnb.support.packing import pack


@pytest.mark.parametrize(
    ("key", "ids"),
    [
        (b"7", [7, 7.0, "7", " 7\n"]),
        (b"7.0", ["7.0"]),  # Text is never read as a number, unlike a label.
        (b"007", ["007"]),
        (b"7.5", [7.5, "7.5"]),
        (b"10000000000000000", [10**16, 1e16]),
        (b"true", [True, "true"]),
        (b"True", ["True"]),
        (b"x" * 1000, ["x" * 1000]),
        (b"b'%s'" % (b"x" * 1000), [b"x" * 1000]),
        (b"", [None, "", " ", math.nan, [7], {"id": 7}]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_ids_that_name_one_message_have_one_key(key, ids):
    assert set(map(id_key, ids)) == {key}


@pytest.mark.parametrize(
    ("message", "value"),
    [
        ({"a.b.c": 1}, 1),
        ({"a": {"b": {"c": 1}}}, 1),
        ({"a.b": {"c": 1}}, 1),
        ({"a": {"b.c": [1]}}, [1]),
        ({"a": {"b": 1}}, None),
        ({"c": 1}, None),
        ("a.b.c", None),
    ],
)
def test_a_dotted_name_finds_what_the_kernel_finds(message, value):
    parser = MixedNB().stream_parser(["a.b.c"], ignore=[])
    parser.read(pack([message]))
    assert [field_value(message, "a.b.c")] == parser.picked("a.b.c").decoded() == [value]
