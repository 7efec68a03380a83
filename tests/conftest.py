import gzip
import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, Phase, settings

from streamnb.consumers.monitor.status import Tracker
from streamnb.consumers.replay.trial import Trial

pytest_plugins = ["tests.support.kafka_fixtures", "tests.support.browser"]

settings.register_profile(
    "seeded",
    derandomize=True,
    phases=[Phase.generate] if os.environ.get("CI") else list(Phase),
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public labelled streams, which are not part of the project."""
    folder = Path(os.environ.get("DATA") or Path(__file__).parents[2] / "shared" / "data")
    if not (folder / "sms_spam.jsonl.gz").exists():
        pytest.skip(f"no public data sets in {folder}: set DATA to their folder")
    return folder.resolve()


@pytest.fixture(scope="session")
def data_set(shared_data):
    def read(name, limit=None):
        with gzip.open(shared_data / f"{name}.jsonl.gz", "rt", encoding="utf-8") as lines:
            return [json.loads(line) for line, _ in zip(lines, range(limit or 10**9), strict=False)]

    return read


@pytest.fixture(autouse=True)
def books_balance(monkeypatch):
    """In every test, the outcomes that a daemon or a replay reports add up to the records read."""
    record, summary, reports = Tracker.record, Trial.summary, []

    def recording(tracker, batch, outcome):
        record(tracker, batch, outcome)
        status = tracker.status()
        reports.append((sum(status.outcomes.values()), status.messages))

    def summarising(*arguments):
        result = summary(*arguments)
        reports.append((sum(result.outcomes.values()), result.records))
        return result

    monkeypatch.setattr(Tracker, "record", recording)
    monkeypatch.setattr(Trial, "summary", summarising)
    yield
    assert [(counted, read) for counted, read in reports if counted != read] == []


@pytest.fixture
def streamnb(capfd):
    """Runs the command line in this process."""
    from streamnb.consumers.cli.app import main

    def run(*arguments):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        out, err = capfd.readouterr()
        return SimpleNamespace(status=stop.value.code, out=out, err=err)

    return run
