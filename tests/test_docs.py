"""Runs the manual's examples on generated logs and a real broker, and follows its links."""

import functools
import itertools
import json
import re
import shlex
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from streamnb import load
from streamnb.consumers import Daemon
from tests.support import jobs

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]
NEEDS_ANOTHER_SERVER = ("example.com", "--schema-registry")
TOPIC_FLAGS = ("--topic", "--labels-topic", "--output", "--model-topic", "--group", "--dead-letter")

all_logs = functools.cache(jobs.logs)


def examples(page):
    """Python blocks, and the `streamnb` commands of shell blocks as lists of arguments."""
    blocks = re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    for language, block in blocks:
        if language == "python":
            yield block
            continue
        for line in block.replace("\\\n", " ").splitlines():
            if line.startswith("streamnb ") and not any(
                word in line for word in NEEDS_ANOTHER_SERVER
            ):
                yield shlex.split(line.removesuffix("&"), comments=True)[1:]


class Reader:
    """Does what a page says, with topics of its own that hold the log of the same name."""

    def __init__(self, request, folder):
        self.request, self.folder = request, folder
        self.streamnb, self.prefix = map(request.getfixturevalue, ("streamnb", "topic"))
        self.filled = set()

    @property
    def bootstrap(self):
        return self.request.getfixturevalue("broker").bootstrap

    def file(self, name):
        if (rows := all_logs().get(name.partition(".")[0])) and re.search(r"\.(jsonl|csv)", name):
            jobs.write(self.folder / name, rows)
        return name

    def topic(self, name):
        if name in all_logs() and name not in self.filled:
            self.filled.add(name)
            timed = ["--timestamp", "ts"] * ("ts" in all_logs()[name][0])
            self.run(["produce", f"{name}.jsonl", "--bootstrap", "", "--topic", name, *timed])
        return self.prefix + name

    def run(self, arguments, *more):
        actual = arguments[:1]
        for flag, value in itertools.pairwise(arguments):
            if flag == "--topic" and arguments[0] == "produce":
                self.filled.add(value)
            if flag in TOPIC_FLAGS:
                actual.append(self.topic(value))
            else:
                local = {
                    "--bootstrap": lambda: self.bootstrap,
                    "--http": lambda: "0",
                    "--to": lambda: "0s",
                }
                actual.append(local.get(flag, lambda value=value: self.file(value))())
        result = self.streamnb(*actual, *["--until-end"] * (arguments[0] == "run"), *more)
        assert result.status == 0, (arguments, result.err)
        return result

    def daemon(self, bootstrap, topic, output, **options):
        names = {"topic": self.topic(topic), "output": self.topic(output)}
        return Daemon(bootstrap=self.bootstrap, until_end=True, **names, **options)


@pytest.fixture
def reader(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Reader(request, tmp_path)


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if any(examples(p)) and p.stem != "recipes"],
    ids=lambda page: page.name,
)
def test_examples_run(page, reader):
    for example in examples(page):
        if isinstance(example, str):
            with mock.patch("streamnb.consumers.Daemon", reader.daemon):
                exec(compile(example, page.name, "exec"), {})
        else:
            reader.run(example)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles
            ]


def recipe(reader, number):
    """Rehearses, then runs. Returns the rehearsal's predictions and the daemon's model."""
    rehearsal, live = list(examples(ROOT / "docs/recipes.md"))[2 * number : 2 * number + 2]
    reader.run(rehearsal, "--predictions", "out.jsonl")
    reader.run(live)
    predictions = [json.loads(line) for line in Path("out.jsonl").read_bytes().splitlines()]
    return predictions, load(Path(live[live.index("--state") + 1], "model.snb"))


def flag_rates(predictions, truth, positive):
    """Of the positives, and of the rest."""
    flagged = np.array([prediction["prediction"] == positive for prediction in predictions])
    actual = np.array([truth[prediction["id"]] == positive for prediction in predictions])
    return flagged[actual].mean(), flagged[~actual].mean()


def test_tickets_end_up_learned_as_their_last_queue(reader):
    (predictions, model), truth = recipe(reader, 0), jobs.tickets()[2]
    assert np.mean([p["prediction"] == truth[p["id"]] for p in predictions[1000:]]) > 0.85
    assert model.class_counts == {
        queue: list(truth.values()).count(queue) for queue in set(truth.values())
    }


def test_the_true_prior_keeps_good_sms_from_being_flagged(reader):
    (predictions, model), truth = recipe(reader, 1), jobs.sms()[1]
    assert model.learned < 0.01 * len(truth)
    recall, false_alarms = flag_rates(predictions[15_000:], truth, "spam")
    reader.run(["replay", "sms.jsonl", "--predictions", "out.jsonl"])
    biased = [json.loads(line) for line in Path("out.jsonl").read_bytes().splitlines()]
    assert recall > 0.2
    assert false_alarms < 0.01 < 0.05 < flag_rates(biased[15_000:], truth, "spam")[1]


def test_silence_teaches_what_a_good_payment_is(reader):
    (predictions, model), (_, chargebacks, truth) = recipe(reader, 2), jobs.payments()
    assert "only one class" in predictions[1400]["note"]
    recall, false_alarms = flag_rates(predictions[3000:], truth, "fraud")
    assert recall > 0.7
    assert false_alarms < 0.03
    assert model.class_counts["fraud"] == len(chargebacks)
    assert model.class_counts["ok"] > 4000
