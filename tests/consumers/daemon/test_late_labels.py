"""A labels topic, with a lone worker and through rollbacks."""

import itertools
import json
import time

import pytest

from streamnb import load
from streamnb.consumers.cli.app import main
from streamnb.consumers.daemon.lone.journal import Journal
from streamnb.consumers.daemon.rollback import roll_back_group, roll_back_state
from streamnb.consumers.stream.clock import Clock
from tests.support.kafka import (
    Crash,
    LateLabels,
    assert_same_model,
    daemon,
    eventually,
    export_model,
    fail_once,
    flags,
    ids_of,
    learned_from,
    on,
    put,
    rejects_in,
    running,
    tickets,
)


def test_a_backlog_joins_as_it_would_have_live(connection, client, topic, state, monkeypatch):
    monkeypatch.setattr("streamnb.consumers.kafka.feed.BATCH_BYTES", 100_000)
    monkeypatch.setattr("streamnb.consumers.kafka.feed.BUFFER_BYTES", 600_000)
    stream = LateLabels(5000)
    daemon(connection, topic, state, **stream.put(client, topic, 3)).run()
    assert_same_model(load(state / "model.snb"), learned_from(stream.expected))
    assert ids_of(client, f"{topic}-out") == list(range(5000))
    rejects = rejects_in(state)
    assert len(rejects) == stream.unmatched
    assert {reject["topic"] for reject in rejects} == {f"{topic}-labels"}


@on("memory")
@pytest.mark.parametrize(
    "model", [{"model": "multinomial", "half_life": "2h"}, {"model": "adaptive"}]
)
def test_replay_and_run_end_with_the_same_model(
    connection, client, topic, tmp_path, model, small_steps
):
    stream = LateLabels(300)
    # The wall clock ends the last waits of a run. In a log, a last message has to.
    last = {"id": 300, "text": "the end", "ts": int(time.time()) - 60}
    stream.messages.append(last)
    settings = stream.put(client, topic, 1) | model
    daemon(connection, topic, tmp_path, **settings).run()
    for name in ("messages", "labels"):
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, getattr(stream, name))))
    del settings["labels_topic"]
    settings |= {"labels": tmp_path / "labels.jsonl", "save": tmp_path / "replayed.snb"}
    with pytest.raises(SystemExit, match="0"):
        main(["replay", str(tmp_path / "messages.jsonl"), *flags(settings)])
    ran, replayed = load(tmp_path / "model.snb"), load(tmp_path / "replayed.snb")
    assert ran.class_counts == replayed.class_counts
    for ticket in stream.messages[:20]:
        fields = {"text": ticket["text"]}
        assert ran.predict_proba_one(fields) == pytest.approx(replayed.predict_proba_one(fields))


@on("memory")
def test_waiting_messages_survive_crashes(
    connection, client, topic, state, monkeypatch, small_steps
):
    stream = LateLabels(300)
    settings = stream.put(client, topic, 2) | {"checkpoint_every": "5ms"}
    for name in ("append", "confirm") * 2:
        with monkeypatch.context() as patches, pytest.raises(Crash):
            fail_once(patches, Journal, name, Crash, call=5, after=name == "append")
            daemon(connection, topic, state, **settings).run()
    daemon(connection, topic, state, **settings).run()
    assert_same_model(load(state / "model.snb"), learned_from(stream.expected))
    assert len(rejects_in(state)) == stream.unmatched


@on("kafka-python")
def test_waits_end_on_a_quiet_stream(connection, client, topic, state):
    put(client, topic, [{"id": 1, "text": "all is well"}])
    put(client, f"{topic}-labels", [{"id": 2, "label": "fraud"}])
    settings = {"labels_topic": f"{topic}-labels", "label_wait": "1s", "default_label": "ok"}
    worker = daemon(connection, topic, state, until_end=False, **settings)
    with running(worker):
        eventually(lambda: (worker.status().learned, worker.status().rejected) == (1, 1))
    assert load(state / "model.snb").class_counts == {"ok": 1}


@on("memory")
def test_full_messages_on_the_labels_topic_alone_are_learned(connection, client, topic, state):
    put(client, topic, [])
    put(client, "labels", tickets(20))
    worker = daemon(connection, topic, state, labels_topic="labels", until_end=False)
    with running(worker):
        eventually(lambda: worker.status().learned == 20)
    assert ids_of(client, f"{topic}-out") == []


class TickingClock(Clock):
    """Moves on at each reading, by more than the millisecond to which checkpoints are timed."""

    def __init__(self):
        self.time = itertools.count(time.time(), 0.002).__next__


@on("memory")
@pytest.mark.parametrize("shared", [False, True])
def test_corrections_allow_for_what_was_rolled_back(
    connection, client, topic, state, shared, monkeypatch
):
    """The stream's clock stands still, as it does for labels that are backdated."""
    monkeypatch.setattr("streamnb.consumers.daemon.worker._IN_FLIGHT_SECONDS", 3600)
    clock = client.clock = TickingClock()
    messages, now = tickets(6), int(clock.time() * 1000)
    put(client, topic, [m | {"label": None} for m in messages], times=[now] * 6)
    where = {"group": topic, "model_topic": "model"} if shared else {"state": state}

    def run_with(labels):
        events = [{"id": n, "label": label, "retract": not label} for n, label in labels.items()]
        put(client, "labels", events, times=[now] * len(events))
        daemon(connection, topic, labels_topic="labels", clock=clock, **where).run()
        return clock.time()

    def roll_back(to):
        roll_back_group(client, "model", to) if shared else roll_back_state(state, to, clock)

    def assert_learned(labels):
        model = export_model(client, "model") if shared else load(state / "model.snb")
        expected = [m | {"label": y} for m, y in zip(messages, labels, strict=True) if y != "-"]
        assert_same_model(model, learned_from(expected))

    good = run_with({0: "a", 1: "a", 2: "a", 3: "a"})
    bad = run_with({0: "x", 1: "x", 2: None, 4: "x", 5: "x"})
    roll_back(good)
    assert_learned("aaaa--")
    run_with({0: "a", 1: "b", 2: "a", 3: "b", 4: "x", 5: "a"})
    assert_learned("ababxa")
    run_with({5: "b"})
    assert_learned("ababxb")
    roll_back(bad)
    assert_learned("xx-axx")
    run_with(dict.fromkeys(range(6), "c"))
    assert_learned("cccccc")
