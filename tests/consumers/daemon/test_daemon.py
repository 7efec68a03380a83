"""A lone worker: what it publishes, where it starts, and what it does with bad messages."""

import base64
import json
import logging
import time

import pytest

from streamnb import load
from streamnb.consumers import Daemon
from streamnb.consumers.checkpoints.checkpoint import Checkpoint
from streamnb.consumers.kafka.topics import ensure_topic, format_time
from streamnb.errors import SettingsError, StreamnbError
from tests.support.kafka import (
    BAD_VALUES,
    assert_same_model,
    daemon,
    eventually,
    ids_of,
    learned_from,
    objects_of,
    on,
    put,
    records_of,
    rejects_in,
    running,
    tickets,
)


def test_predicts_learns_stops_and_resumes(connection, client, topic, state):
    messages = tickets(300)
    put(client, topic, [*messages[:200], *BAD_VALUES], partitions=3)
    first = daemon(connection, topic, state).run()
    assert (first.messages, first.learned, first.rejected, first.lag) == (206, 200, 6, 0)
    put(client, topic, messages[200:])
    assert daemon(connection, topic, state).run().messages == 100

    model = load(state / "model.snb")
    assert_same_model(model, learned_from(messages))
    assert sum(Checkpoint.of(model).offsets.values()) == 306
    assert ids_of(client, f"{topic}-out") == list(range(300))
    published = {
        json.loads(v)["id"]: (k, json.loads(v)) for k, v in records_of(client, f"{topic}-out")
    }
    key, prediction = published[7]
    assert (key, prediction["topic"], prediction["partition"], prediction["offset"]) == (
        b"k7",
        topic,
        1,
        2,
    )
    assert sorted(prediction["learned"] for _, prediction in published.values()) == list(range(300))

    kept = {(r["partition"], r["offset"]): r for r in rejects_in(state)}
    for row, value in enumerate(BAD_VALUES, 200):
        reject = kept.pop((row % 3, row // 3))
        raw = (
            reject["value"].encode()
            if "value" in reject
            else base64.b64decode(reject["value_base64"])
        )
        assert raw == (value or b"") and reject["reason"] and reject["topic"] == topic
    assert not kept


@on("memory")
def test_a_wrong_setup_commits_nothing_and_leaves_no_settings(connection, client, topic, state):
    put(client, topic, tickets(1500), partitions=2)
    with pytest.raises(StreamnbError, match=r"gaussian model can use.*nothing was committed"):
        daemon(connection, topic, state, group="g", model="gaussian", until_end=False).run()
    assert client.committed("g", client.topic(topic).partitions) == {}
    assert daemon(connection, topic, state, group="g").run().learned == 1500


@on("memory")
def test_bad_first_messages_are_held_until_the_verdict(connection, client, topic, state, caplog):
    put(client, topic, [b"a,b"] * 30)
    with pytest.raises(StreamnbError, match="30 of the first 30 messages are bad"):
        daemon(connection, topic, state).run()
    worker = daemon(connection, topic, state, until_end=False)
    with running(worker):
        eventually(lambda: "Committing nothing" in caplog.text)
        assert rejects_in(state) == []
        put(client, topic, tickets(10))
        eventually(lambda: worker.status().messages == 40)
        put(client, topic, [b"a,b"] * 2000)
        eventually(lambda: worker.status().rejected == 2030)
        assert worker.status().high_reject_rate
    assert len(rejects_in(state)) == 2030


@on("memory")
def test_tombstones_are_not_a_wrong_setup(connection, client, topic, state):
    put(client, topic, [None] * 1200 + tickets(3))
    status = daemon(connection, topic, state).run()
    assert (status.learned, status.rejected, status.high_reject_rate) == (3, 1200, False)


@on("memory")
@pytest.mark.parametrize("option", ["start_at", "publish_from"])
@pytest.mark.parametrize(("place", "first"), [("latest", 20), ("time", 10), ("30m", 10)])
def test_starting_later(connection, client, topic, state, option, place, first):
    now = time.time()
    times = [int(now - 3600) * 1000] * 10 + [int(now - 60) * 1000] * 10
    put(client, topic, tickets(20), partitions=2, times=times)
    setting = {option: format_time(now - 100) if place == "time" else place}
    daemon(connection, topic, state, **setting).run()
    put(client, topic, tickets(5, first=20))
    daemon(connection, topic, state, **setting).run()  # Only a new state heeds it.
    assert ids_of(client, f"{topic}-out") == list(range(first, 25))
    assert load(state / "model.snb").learned == (25 - first if option == "start_at" else 25)


@on("memory")
def test_load_seeds_only_an_empty_state_and_brings_its_offsets(connection, client, topic, tmp_path):
    put(client, topic, tickets(20))
    daemon(connection, topic, tmp_path / "old").run()
    put(client, topic, tickets(5, first=20))
    seed = {"load": tmp_path / "old" / "model.snb"}
    assert daemon(connection, topic, tmp_path / "new", **seed).run().messages == 5
    assert daemon(connection, topic, tmp_path / "new", **seed).run().model_learned == 25
    put(client, "other", tickets(7))
    assert daemon(connection, "other", tmp_path / "other", **seed).run().model_learned == 27


@on("memory")
def test_several_topics_and_no_learning(connection, client, topic, state):
    put(client, topic, tickets(10), partitions=2)
    daemon(connection, topic, state).run()
    put(client, "more", tickets(10, first=10), partitions=3)
    daemon(connection, [topic, "more"], state, output=f"{topic}-out", no_learn=True).run()
    assert ids_of(client, f"{topic}-out") == list(range(20))
    assert load(state / "model.snb").learned == 10


def test_transactional_input_is_followed_past_its_markers(connection, client, topic, state):
    (partition,) = ensure_topic(client, topic, 1).partitions
    for keep in (True, False):
        writer = client.writer(topic)
        writer.send(topic, [json.dumps(message).encode() for message in tickets(4)])
        writer.commit() if keep else writer.flush()
        writer.close()
    eventually(lambda: client.offsets([partition], "latest") == {partition: 10})
    assert daemon(connection, topic, state, group=topic).run().learned == 4
    assert client.committed(topic, [partition])[partition].offset == 10


@on("memory")
def test_a_timestamp_in_the_future_does_not_decay_the_model(connection, client, topic, state):
    now = int(time.time() * 1000)
    messages = tickets(50)
    put(client, topic, messages, times=[now] * 49 + [now * 1000])
    daemon(connection, topic, state, half_life="7d").run()
    assert_same_model(load(state / "model.snb"), learned_from(messages), tolerance=1e-3)


@on("memory")
def test_status_and_observers_follow_commits(connection, client, topic, state, caplog):
    caplog.set_level(logging.INFO, "streamnb")
    put(client, topic, [*tickets(400), *[{"text": "my parcel is late"}] * 100])
    visible = []
    worker = daemon(connection, topic, state, until_end=False, status_every="50ms")
    worker.observers.append(lambda *_: visible.append(len(objects_of(client, f"{topic}-out"))))
    with running(worker):
        eventually(lambda: "500 messages" in caplog.text)
        status = worker.status()
    assert visible == [500]
    assert status.ready and not worker.status().ready
    assert status.label_coverage == 0.8 and 0.7 < status.accuracy < 1
    assert status.predictions["shipping"] > 100
    assert status.checkpoint_age < 60 and status.model_bytes > 0


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"state": None}, "--state is needed"),
        ({"output": "in"}, "named twice"),
        ({"output": "a b"}, "not a topic name"),
        ({"model_topic": "m"}, "needs --group"),
        ({"model_topic": "m", "group": "g", "at_least_once": True}, "need transactions"),
        ({"start_at": "soon"}, "neither a time"),
        ({"checkpoint_every": "5"}, "needs a unit"),
        ({"publish_from": "latest"}, "without --output"),
        ({"colour": "red"}, "no option colour"),
    ],
)
def test_wrong_options_are_refused_before_connecting(settings, complaint, state):
    with pytest.raises(SettingsError, match=complaint):
        Daemon(**{"bootstrap": "memory://unused", "topic": "in", "state": state} | settings)
    assert not state.exists()


@on("memory")
def test_the_closing_status_includes_the_last_batch(connection, client, topic, state):
    put(client, topic, tickets(10))
    worker = daemon(connection, topic, state, until_end=False)
    worker.observers.append(lambda *_: worker.stop())
    status = worker.run()
    assert (status.messages, status.model_learned, status.lag) == (10, 10, 0)
