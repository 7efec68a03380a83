from dataclasses import dataclass, field

import pytest

from streamnb.consumers.files import log_file
from streamnb.consumers.files.options import FileOptions
from streamnb.consumers.files.read import read_logs
from streamnb.support.packing import unpack


@dataclass
class Read:
    messages: list = field(default_factory=list)
    places: list = field(default_factory=list)
    """The line or row of each message."""
    bad: list = field(default_factory=list)
    """(line, bytes, reason)"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Write a log and read it back, checking that tiny blocks give the same result."""

    def read_once(path, known, options):
        result = Read()
        for batch in read_logs([str(path)], FileOptions(**options), known):
            for row, message in zip(range(batch.size), unpack(batch.messages), strict=True):
                position = batch.origin.position(row)
                place = position.get("line") or position["row"]
                assert position["file"] == str(path)
                if row in batch.problems:
                    assert message is None
                    result.bad.append((place, batch.origin.raw(row), batch.problems[row]))
                else:
                    result.messages.append(message)
                    result.places.append(place)
        return result

    def read(content, name="log.csv", known=None, **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        result = read_once(path, known, options)
        if len(content) < 10_000:
            with monkeypatch.context() as patch:
                text = log_file.LogFile.text
                patch.setattr(log_file.LogFile, "text", lambda self: in_pieces(*text(self)))
                assert read_once(path, known, options) == result
        return result

    return read


def in_pieces(head, chunks):
    return head, (chunk[at : at + 3] for chunk in chunks for at in range(0, len(chunk), 3))
