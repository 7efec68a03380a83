import gzip
import json
import os
import subprocess
import sys

import pytest
import zstandard

from streamnb.consumers.files.options import FileOptions
from streamnb.consumers.files.read import read_logs
from streamnb.consumers.formats.decode import MAX_MESSAGE_BYTES
from streamnb.errors import SettingsError, StreamnbError
from streamnb.support.packing import unpack

MESSAGES = [{"text": "café 退款", "n": 1.5, "label": "a"}, {"user": {"tags": [1]}, "label": "b"}]
LINES = "".join(json.dumps(message, ensure_ascii=False) + "\n" for message in MESSAGES)
DATA = LINES.encode()


@pytest.mark.parametrize("name", ["log.jsonl", "log.json", "log"])
@pytest.mark.parametrize(
    "content",
    [
        LINES,
        LINES.rstrip(),
        LINES.replace("\n", "\r\n"),
        LINES.replace("\n", "\r"),
        LINES.replace("\n", " \n\n  \n"),
        "\ufeff" + LINES,
        json.dumps(MESSAGES),
        json.dumps(MESSAGES, indent=2),
        "[\n" + ",\n".join(LINES.splitlines()) + "\n]",
        "\n".join(json.dumps(message, indent=2) for message in MESSAGES),
        gzip.compress(DATA[:9], mtime=0) + gzip.compress(DATA[9:], mtime=0),
        zstandard.compress(DATA[:9]) + zstandard.compress(DATA[9:]),
    ],
    ids=range(12),
)
def test_json_as_it_is_saved(read, content, name):
    result = read(content, name)
    assert (result.messages, result.bad) == (MESSAGES, [])


@pytest.mark.parametrize("encoding", ["gb18030", "utf-16", "utf-8-sig"])
def test_encoding(read, encoding):
    assert read(LINES.encode(encoding), "log.jsonl", encoding=encoding).messages == MESSAGES


def test_bad_lines_are_named_and_the_rest_are_read(read):
    result = read(b'oops\n{"a":1}\r\n\r\n{"a":"caf\xe9"}\n{"a":2}\n{"a":', "log")
    assert (result.messages, result.places) == ([{"a": 1}, {"a": 2}], [2, 5])
    assert [bad[:2] for bad in result.bad] == [(1, b"oops"), (4, b'{"a":"caf\xe9"}'), (6, b'{"a":')]
    assert "--encoding" in result.bad[1][2]


def test_a_json_file_that_opens_with_a_comment_is_not_taken_for_a_table(read):
    result = read(b"// exported\n// today\n// by hand\n" + DATA, "log.json")
    assert (result.messages, [bad[0] for bad in result.bad]) == (MESSAGES, [1, 2, 3])


def test_a_split_object_and_a_doubled_line_do_not_cancel_out(read):
    result = read('{"a":{}\n}\n{"a":2}{"a":3}\n', "log.jsonl")
    assert [line for line, *_ in result.bad] == [1, 2, 3]


def test_huge_and_deep_lines_are_rejected_alone(read):
    huge, deep = '{"a":"' + "x" * 3 * MAX_MESSAGE_BYTES + '"}', '{"a":' * 50_000 + "}" * 50_000
    result = read(f"{huge}\n{deep}\n{LINES}", "log.jsonl")
    assert (result.messages, result.places) == (MESSAGES, [3, 4])
    assert "too large" in result.bad[0][2]
    assert "nested" in result.bad[1][2]
    assert len(result.bad[0][1]) < 2 * MAX_MESSAGE_BYTES


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(DATA * 99, mtime=0)[:-20], "cut short"),
        (gzip.compress(DATA * 99, mtime=0)[:30] + b"\xff" * 99, "damaged"),
        (zstandard.compress(DATA * 99)[:-5], "cut short"),
        (b'[{"a":1},{"a":2},{"a":}]', "row 3: JSON is malformed"),
        (b'[{"a":1},{"a":2}', "row 3: JSON is malformed"),
        (b'[{"a":"caf\xe9"}]', "--encoding"),
        (b'[{"a":"' + b"x" * 2 * MAX_MESSAGE_BYTES, "too large"),
        (b"PK\x03\x04....", "save it as CSV"),
    ],
    ids=range(8),
)
def test_a_file_that_cannot_be_read_on_stops_with_the_cause(read, content, cause):
    with pytest.raises(StreamnbError, match=cause):
        read(content, "log")


def test_options_that_would_be_ignored_are_refused(read):
    with pytest.raises(SettingsError, match="--columns is for CSV"):
        read(LINES, "log.jsonl", columns="a,b")
    with pytest.raises(SettingsError, match="not a text encoding"):
        FileOptions(encoding="zlib")


@pytest.mark.parametrize(("first", "second"), [(b'{"n":1}\n', b'{"n":2}\n'), (b"n\n1\n", b"2\n")])
def test_standard_input_that_trickles_is_not_kept_waiting(monkeypatch, first, second):
    reader, writer = os.pipe()
    with os.fdopen(reader) as stdin, os.fdopen(writer, "wb", buffering=0) as pipe:
        monkeypatch.setattr(sys, "stdin", stdin)
        batches = read_logs(["-"], FileOptions())
        for number, line in enumerate([first, second], 1):
            pipe.write(line)
            assert unpack(next(batches).messages) == [{"n": number}]


def test_json_lines_need_no_pyarrow():
    code = (
        "import sys; from streamnb.consumers.files.read import FileOptions, read_logs;"
        "print(sum(b.size for b in read_logs(['-'], FileOptions())), 'pyarrow' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], input=DATA) == b"2 False\n"
