import json
from typing import NamedTuple

import pytest

from tests.support.generated import messages


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def scores(self):
        """The JSON summary, without what differs from one run to the next."""
        return {key: value for key, value in self.json.items() if key != "seconds"}


@pytest.fixture
def replay(tmp_path, monkeypatch, streamnb):
    """Runs `streamnb replay` in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: Result(**vars(streamnb("replay", *arguments)))


@pytest.fixture
def write(tmp_path):
    """Writes dicts as JSON Lines; strings go in as they are."""

    def write(rows, name="log.jsonl"):
        lines = (row if isinstance(row, str) else json.dumps(row) for row in rows)
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return name

    return write


@pytest.fixture(scope="session")
def rows():
    return [{"id": n, **x, "label": y} for n, (x, y) in enumerate(messages(1200))]
