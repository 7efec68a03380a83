"""Ways in which a daemon could lose or repeat work while it looked healthy."""

import os
import time
from contextlib import closing

import pytest
from kafka import KafkaAdminClient

from streamnb import load
from streamnb.consumers.daemon.group.model_log import Delta, write_entry
from streamnb.consumers.daemon.lone.journal import Journal
from streamnb.consumers.daemon.rollback import roll_back_state
from streamnb.consumers.kafka import memory
from streamnb.consumers.pipeline.learner import Learner
from streamnb.errors import Interrupted, SettingsError, StreamnbError
from tests.support.kafka import (
    CLIENTS,
    Crash,
    LateLabels,
    assert_same_model,
    daemon,
    eventually,
    export_model,
    fail_once,
    ids_of,
    learned_from,
    on,
    put,
    rejects_in,
    running,
    tickets,
)
from tests.support.streams import feed


@pytest.fixture
def admin(broker):
    admin = KafkaAdminClient(bootstrap_servers=broker.bootstrap)
    yield admin
    admin.close()


def in_group(topic):
    return {"group": topic, "model_topic": f"{topic}-model"}


@on(*CLIENTS)
def test_a_group_restores_more_waiting_messages_than_one_fetch_holds(connection, client, topic):
    messages = [message | {"note": os.urandom(4000).hex()} for message in tickets(3000)]
    keys, labels = [b"%d" % message["id"] for message in messages], f"{topic}-labels"
    put(client, topic, [message | {"label": None} for message in messages], 4, keys=keys)
    put(client, labels, [], 4)
    settings = in_group(topic) | {"labels_topic": labels, "ignore": ["note"]}
    daemon(connection, topic, **settings).run()
    put(client, labels, [{"id": m["id"], "label": m["label"]} for m in messages], keys=keys)
    assert daemon(connection, topic, **settings).run().outcomes["applied"] == 3000
    assert_same_model(export_model(client, f"{topic}-model"), learned_from(tickets(3000)))


@on("memory", "kafka-python")
def test_a_message_past_fields_times_classes_is_rejected_by_offset(
    connection, client, topic, state
):
    messages = [{"id": n, "size": n, "label": f"class {n}"} for n in range(301)]
    wide = {f"{n:x}": 1 for n in range(50_000)} | {"label": "class 0"}
    put(client, topic, [*messages[:300], wide, messages[300]])
    status = daemon(connection, topic, state, model="adaptive").run()
    ((offset, reason),) = [(reject["offset"], reject["reason"]) for reject in rejects_in(state)]
    assert (offset, status.learned) == (300, 301)
    assert "50,000 fields" in reason and "300 classes" in reason


@on("memory", "confluent")
def test_a_crash_between_the_parts_of_a_split_batch_changes_nothing(
    connection, client, topic, tmp_path, monkeypatch
):
    stream = LateLabels(200)
    settings = stream.put(client, topic, 3) | {"model": "adaptive"}
    daemon(connection, topic, tmp_path / "whole", **settings | {"output": None}).run()
    monkeypatch.setattr("streamnb.consumers.pipeline.planning.BATCH_MEMORY", 30_000)
    for name in "append", "confirm":
        with monkeypatch.context() as patches, pytest.raises(Crash):
            fail_once(patches, Journal, name, Crash, call=4)
            daemon(connection, topic, tmp_path / "split", **settings).run()
    daemon(connection, topic, tmp_path / "split", **settings).run()
    whole, split = (load(tmp_path / name / "model.snb") for name in ("whole", "split"))
    for message in stream.messages[:20]:
        assert split.predict_proba_one(message["text"]) == whole.predict_proba_one(message["text"])
    assert rejects_in(tmp_path / "split") == rejects_in(tmp_path / "whole")
    assert ids_of(client, f"{topic}-out") == list(range(200))


@on("memory")
@pytest.mark.parametrize("kind", ["lone", "group", "follower"])
@pytest.mark.parametrize("went_through", [False, True])
def test_a_commit_in_doubt_is_counted_once(
    connection, client, topic, state, monkeypatch, small_steps, kind, went_through
):
    put(client, topic, tickets(100))
    settings = {"state": state} if kind == "lone" else in_group(topic)
    if kind == "follower":
        daemon(connection, topic, **settings).run()
        settings |= {"group": "followers", "no_learn": True}
    fail_once(monkeypatch, memory.MemoryWriter, "commit", Interrupted("lost"), after=went_through)
    status = daemon(connection, topic, **settings).run()
    assert (status.interruptions, status.messages, status.outcomes["predicted"]) == (1, 100, 100)


@on(*CLIENTS)
@pytest.mark.parametrize("start_at", [None, "latest"])
def test_a_follower_goes_on_when_its_offsets_are_gone(
    connection, client, admin, topic, caplog, start_at
):
    put(client, topic, tickets(20), partitions=2)
    daemon(connection, topic, output=None, **in_group(topic)).run()
    settings = in_group(topic) | {"group": f"{topic}-f", "no_learn": True, "start_at": start_at}
    daemon(connection, topic, **settings).run()
    put(client, topic, tickets(5, first=20))
    daemon(connection, topic, **settings).run()
    admin.delete_groups([f"{topic}-f"])
    put(client, topic, tickets(5, first=25))
    daemon(connection, topic, **settings).run()
    assert ids_of(client, f"{topic}-out") == list(range(20 if start_at else 0, 30))
    assert f"The offsets of group {topic}-f have expired" in caplog.text


@on("memory")
def test_a_group_agrees_on_all_that_decides_what_is_learned(connection, client, topic, tmp_path):
    put(client, topic, tickets(30))
    put(client, "labels", [])
    renames = tmp_path / "map.json"
    renames.write_text('{"billing": "money"}')
    settings = in_group(topic) | {"labels_topic": "labels", "confirm_predictions": True}
    settings |= {"label_map": renames, "positive": "money", "threshold": 0.9}
    daemon(connection, topic, **settings).run()
    daemon(connection, topic, **settings | {"min_confidence": 0.5, "explain": True}).run()
    for change in {"label_map": None}, {"threshold": 0.5}, {"positive": "bugs"}:
        with pytest.raises(SettingsError, match=f"--{min(change).replace('_', '-')} disagrees"):
            daemon(connection, topic, **settings | change).run()
    renames.write_text('{"billing": "cash"}')
    follower = {
        "group": "f",
        "model_topic": f"{topic}-model",
        "no_learn": True,
        "label_map": renames,
    }
    for each in settings, follower:
        with pytest.raises(SettingsError, match="--label-map disagrees"):
            daemon(connection, topic, **each).run()


@on("memory")
def test_a_threshold_that_teaches_nothing_may_change(connection, client, topic):
    for number, threshold in enumerate([0.9, 0.5]):
        put(client, topic, tickets(10, first=10 * number))
        worker = daemon(
            connection, topic, positive="billing", threshold=threshold, **in_group(topic)
        )
        assert worker.run().learned == 10


@on("memory")
def test_a_label_map_reaches_the_export_of_a_loaded_model(connection, client, topic, tmp_path):
    learned_from([{"text": "refund", "label": "old"}]).save(tmp_path / "seed.snb")
    (tmp_path / "map.json").write_text('{"old": "new"}')
    put(client, topic, [{"text": "invoice", "label": "old"}])
    settings = {"load": tmp_path / "seed.snb", "label_map": tmp_path / "map.json"}
    daemon(connection, topic, **settings | in_group(topic)).run()
    assert export_model(client, f"{topic}-model").class_counts == {"new": 2}


@on("memory")
def test_an_export_has_one_class_for_labels_that_workers_spelled_apart(connection, client, topic):
    put(client, topic, [{"text": "refund", "label": "Billing"}])
    daemon(connection, topic, **in_group(topic)).run()
    other = Learner(export_model(client, f"{topic}-model").clone(), share=True)
    feed(other, [{"text": "invoice", "label": "billing"}])
    with closing(client.writer()) as writer:
        write_entry(writer, f"{topic}-model", Delta({}, 0.0, memoryview(other.delta.take())))
        writer.commit()
    assert export_model(client, f"{topic}-model").class_counts == {"Billing": 2}


@on("memory")
def test_a_rollback_syncs_its_waiting_messages_before_it_drops_the_journal(
    connection, client, topic, state, monkeypatch
):
    daemon(connection, topic, state, **LateLabels(30).put(client, topic, 1)).run()
    synced, fsync, unsynced = set(), os.fsync, []

    def dropping(*_):
        copy = max((state / "checkpoints").iterdir()) / "waiting"
        written = [copy, *(file for file in copy.iterdir() if file.stat().st_nlink == 1)]
        unsynced.append([path for path in written if path.stat().st_ino not in synced])

    monkeypatch.setattr(os, "fsync", lambda file: (synced.add(os.fstat(file).st_ino), fsync(file)))
    monkeypatch.setattr(Journal, "drop_before", dropping)
    roll_back_state(state, time.time())
    assert unsynced == [[]]


@on(*CLIENTS)
def test_a_deleted_output_is_named(connection, client, admin, topic, state, caplog, monkeypatch):
    monkeypatch.setattr("streamnb.consumers.daemon.worker._TOPIC_CHECK_SECONDS", 0.2)
    put(client, topic, tickets(10))
    worker = daemon(connection, topic, state, until_end=False)
    with running(worker):
        eventually(lambda: worker.status().predicted == 10)
        admin.delete_topics([f"{topic}-out"])
        eventually(lambda: f"Topic {topic}-out was deleted while" in caplog.text)
        put(client, topic, tickets(5, first=10))
        eventually(lambda: worker.status().predicted == 15)
    assert ids_of(client, f"{topic}-out") == list(range(10, 15))


@on("kafka-python")
def test_a_deleted_changelog_stops_the_group(connection, client, admin, topic):
    put(client, topic, tickets(10))
    put(client, f"{topic}-labels", [])
    settings = in_group(topic) | {"labels_topic": f"{topic}-labels"}
    daemon(connection, topic, **settings).run()
    admin.delete_topics([f"{topic}-model.waiting"])
    eventually(lambda: client.topic(f"{topic}-model.waiting") is None)
    with pytest.raises(StreamnbError, match="was deleted, and the waiting messages with it"):
        daemon(connection, topic, **settings).run()
