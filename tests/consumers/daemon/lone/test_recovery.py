"""A lone worker after a crash, an abort or damage, and the stops that guard its state."""

import errno
import random
import shutil
import threading
import time
from contextlib import closing
from dataclasses import replace

import msgspec
import pytest

from streamnb import load
from streamnb.consumers.daemon.lone import worker as lone
from streamnb.consumers.daemon.lone.journal import Journal
from streamnb.consumers.daemon.lone.state import StateFolder
from streamnb.consumers.daemon.retention import worth_keeping
from streamnb.consumers.daemon.rollback import roll_back_state
from streamnb.consumers.kafka import memory
from streamnb.errors import Interrupted, ModelFileError, SettingsError, StreamnbError
from tests.support.kafka import (
    CLIENTS,
    Crash,
    assert_same_model,
    daemon,
    eventually,
    fail_once,
    ids_of,
    learned_from,
    objects_of,
    on,
    put,
    rejects_in,
    running,
    tickets,
)

pytestmark = pytest.mark.usefixtures("small_steps")

FAULTS = {
    "before the journal": (Journal, "append", False),
    "after the journal": (Journal, "append", True),
    "after the rejects": (lone, "append_to", True),
    "after the offsets": (memory.MemoryWriter, "stage", True),
    "after the commit": (memory.MemoryWriter, "commit", True),
    "before a checkpoint": (StateFolder, "save", False),
    "after a checkpoint": (StateFolder, "save", True),
}


@pytest.fixture
def messages(client, topic):
    """300 good messages and 30 bad ones, on three partitions, with timestamps in a jumble."""
    good, jumble = tickets(300), random.Random(0)
    values = [value for n in range(0, 300, 10) for value in (*good[n : n + 10], b"bad")]
    times = [int(time.time() * 1000) - jumble.randrange(10**6) for _ in values]
    put(client, topic, values, partitions=3, times=times)
    return good


def assert_exactly_once(client, topic, state, messages):
    assert_same_model(load(state / "model.snb"), learned_from(messages))
    assert ids_of(client, f"{topic}-out") == list(range(300))
    places = [(reject["partition"], reject["offset"]) for reject in rejects_in(state)]
    assert len(places) == len(set(places)) == 30


def crash(monkeypatch, worker, fault="after the commit", error=Crash):
    owner, name, after = FAULTS[fault]
    with monkeypatch.context() as patches:
        fail_once(patches, owner, name, error, call=2 if owner is StateFolder else 3, after=after)
        with pytest.raises(error if isinstance(error, type) else type(error)):
            worker.run()


@on("memory")
@pytest.mark.parametrize("fault", FAULTS)
def test_resumed_equals_uninterrupted(
    connection, client, topic, state, messages, monkeypatch, fault
):
    """With forgetting the order across partitions matters, and shows in every later prediction."""
    settings = {"half_life": "50", "checkpoint_every": "1ms" if "checkpoint" in fault else "1h"}
    daemon(connection, topic, state / "whole", output="whole", **settings).run()
    for _ in range(2):
        crash(monkeypatch, daemon(connection, topic, state, **settings), fault)
        if "checkpoint" in fault:
            break
    daemon(connection, topic, state, **settings).run()
    published, whole = (
        sorted(objects_of(client, name), key=lambda prediction: prediction["id"])
        for name in (f"{topic}-out", "whole")
    )
    assert [(p["id"], p["learned"]) for p in published] == [(p["id"], p["learned"]) for p in whole]
    assert [p["confidence"] for p in published] == pytest.approx([p["confidence"] for p in whole])
    assert rejects_in(state) == rejects_in(state / "whole")


@on("memory")
@pytest.mark.parametrize("committed", [False, True])
def test_a_commit_in_doubt_is_ridden_out(
    connection, client, topic, state, messages, monkeypatch, committed
):
    fail_once(monkeypatch, memory.MemoryWriter, "commit", Interrupted("timed out"), after=committed)
    assert daemon(connection, topic, state).run().interruptions == 1
    assert_exactly_once(client, topic, state, messages)


@on("memory")
def test_a_state_that_vanishes_between_sessions_is_not_begun_again(
    connection, client, topic, state
):
    def lose_the_state(*_):
        shutil.rmtree(state, ignore_errors=True)
        worker.observers.clear()
        raise Interrupted("the broker is away")

    put(client, topic, tickets(10))
    worker = daemon(connection, topic, state, observers=[lose_the_state])
    with pytest.raises(StreamnbError, match="has committed offsets, but there is no model file"):
        worker.run()
    assert worker.status().predicted == 10


@on("memory")
def test_a_crash_is_not_recovered_from_with_a_decoder_that_rejects_what_was_learned(
    connection, client, topic, state
):
    def fail(*_):
        raise Crash

    decode = msgspec.msgpack.decode
    put(client, topic, [msgspec.msgpack.encode(message) for message in tickets(10)])
    with pytest.raises(Crash):
        daemon(connection, topic, state, decode=decode, observers=[fail]).run()
    with pytest.raises(StreamnbError, match="messages that the last run learned are now bad"):
        daemon(connection, topic, state).run()
    assert daemon(connection, topic, state, decode=decode).run().model_learned == 10


def test_at_least_once_repeats_predictions_but_learns_once(
    connection, client, topic, state, messages, monkeypatch
):
    crash(monkeypatch, daemon(connection, topic, state, at_least_once=True), "after the journal")
    daemon(connection, topic, state, at_least_once=True).run()
    assert_same_model(load(state / "model.snb"), learned_from(messages))
    assert set(ids_of(client, f"{topic}-out")) == set(range(300))
    assert len(rejects_in(state)) == 30


@on("memory")
@pytest.mark.parametrize("fault", ["after the journal", "after the rejects", "before a checkpoint"])
def test_a_full_disk_loses_nothing(connection, client, topic, state, messages, monkeypatch, fault):
    worker = daemon(connection, topic, state, checkpoint_every="1ms")
    crash(monkeypatch, worker, fault, OSError(errno.ENOSPC, "No space left on device"))
    with max((state / "journal").iterdir()).open("ab") as journal:
        journal.write(b'{"step":{"ranges":[[["t')
    daemon(connection, topic, state).run()
    assert_exactly_once(client, topic, state, messages)


@on("memory")
@pytest.mark.parametrize("damage", ["overwritten", "deleted"])
def test_a_damaged_model_file_names_the_copy_that_loses_nothing(
    connection, client, topic, state, messages, monkeypatch, damage
):
    crash(monkeypatch, daemon(connection, topic, state))
    daemon(connection, topic, state).run()
    newest = max((state / "checkpoints").iterdir()) / "model.snb"
    for path in (state / "model.snb", newest):
        path.unlink() if damage == "deleted" else path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ModelFileError if damage == "overwritten" else StreamnbError) as caught:
        daemon(connection, topic, state).run()
    shutil.copy(str(caught.value).split("copy ")[-1].split(" to ")[0], state / "model.snb")
    assert daemon(connection, topic, state).run().messages == 0
    assert_exactly_once(client, topic, state, messages)


@on("memory")
def test_expired_offsets_resume_from_the_state(
    connection, client, topic, state, messages, monkeypatch
):
    crash(monkeypatch, daemon(connection, topic, state), "after the rejects")
    client.group_offsets.clear()
    daemon(connection, topic, state).run()
    assert_exactly_once(client, topic, state, messages)


@on("kafka-python")
def test_a_state_can_change_clients(connection, client, topic, state, messages, monkeypatch):
    for kind in CLIENTS:
        crash(
            monkeypatch, daemon(replace(connection, client=kind), topic, state), "after the journal"
        )
    daemon(connection, topic, state).run()
    assert_exactly_once(client, topic, state, messages)


def test_lost_offsets_stop_and_name_the_remedy(connection, client, topic, state):
    put(client, topic, tickets(10))
    daemon(connection, topic, state).run()
    put(client, topic, tickets(10, first=10))
    client.delete_before({client.topic(topic).partitions[0]: 15})
    with pytest.raises(StreamnbError, match=r"offsets 10 to 14 .* retention.*--start-at earliest"):
        daemon(connection, topic, state).run()
    remedy = daemon(connection, topic, state / "new", load=state / "model.snb", start_at="earliest")
    assert remedy.run().model_learned == 15


@on(*CLIENTS)
def test_a_recreated_topic_stops(connection, client, topic, state, broker):
    from kafka import KafkaAdminClient

    put(client, topic, tickets(10))
    daemon(connection, topic, state).run()
    with closing(KafkaAdminClient(bootstrap_servers=broker.bootstrap)) as admin:
        admin.delete_topics([topic])
    eventually(lambda: client.topic(topic) is None)
    with pytest.raises(StreamnbError, match="does not exist"):
        daemon(connection, topic, state).run()
    put(client, topic, tickets(20))
    with pytest.raises(StreamnbError, match="deleted and recreated"):
        daemon(connection, topic, state).run()


@on("kafka-python")
def test_new_partitions_are_read_from_their_start(
    connection, client, topic, state, broker, monkeypatch
):
    from kafka import KafkaAdminClient

    monkeypatch.setattr("streamnb.consumers.daemon.worker._TOPIC_CHECK_SECONDS", 0.2)
    put(client, topic, tickets(10))
    worker = daemon(connection, topic, state, until_end=False)
    with running(worker), closing(KafkaAdminClient(bootstrap_servers=broker.bootstrap)) as admin:
        admin.create_partitions({topic: 3})
        eventually(lambda: client.topic(topic).size == 3)
        put(client, topic, tickets(30, first=10))
        eventually(lambda: worker.status().model_learned == 40)
    assert ids_of(client, f"{topic}-out") == list(range(40))


def test_a_second_worker_stops_and_the_first_goes_on(connection, client, topic, state):
    put(client, topic, tickets(10))
    first = daemon(connection, topic, state, group=topic, until_end=False)
    with running(first):
        eventually(lambda: first.status().learned == 10)
        with pytest.raises(StreamnbError, match="another worker is already using"):
            daemon(connection, topic, state).run()
        with pytest.raises(StreamnbError, match="committed offsets, but there is no model file"):
            daemon(connection, topic, state.with_name("second"), group=topic).run()
        put(client, topic, tickets(10, first=10))
        eventually(lambda: first.status().learned == 20)
    assert first.status().interruptions == 0


@on("memory")
def test_an_old_copy_of_a_state_stops_and_can_catch_up_in_silence(
    connection, client, topic, tmp_path
):
    put(client, topic, tickets(10))
    daemon(connection, topic, tmp_path / "live", group="g").run()
    shutil.copytree(tmp_path / "live", tmp_path / "backup")
    put(client, topic, tickets(10, first=10))
    daemon(connection, topic, tmp_path / "live").run()
    with pytest.raises(StreamnbError, match="another worker or a reset has moved"):
        daemon(connection, topic, tmp_path / "backup").run()
    put(client, topic, tickets(10, first=20))
    remedy = daemon(
        connection, topic, tmp_path / "new", group="g", load=tmp_path / "backup/model.snb"
    )
    assert remedy.run().model_learned == 30
    assert ids_of(client, f"{topic}-out") == list(range(30))


@on("memory")
def test_settings_must_agree_with_the_state(
    connection, client, topic, state, messages, monkeypatch
):
    crash(monkeypatch, daemon(connection, topic, state))
    put(client, "other", tickets(1))
    for settings, complaint in [
        ({"alpha": 0.5}, "disagree with the saved model"),
        ({"group": "other"}, "belongs to group"),
        ({"no_learn": True}, "--no-learn differs from the last run"),
    ]:
        with pytest.raises(SettingsError, match=complaint):
            daemon(connection, topic, state, **settings).run()
    with pytest.raises(SettingsError, match=f"reads topic {topic}"):
        daemon(connection, "other", state).run()
    daemon(connection, topic, state, label_wait="168h").run()  # The default, spelled otherwise.
    assert_exactly_once(client, topic, state, messages)


@on("memory")
def test_the_stream_goes_on_while_a_checkpoint_is_written(
    connection, client, topic, state, monkeypatch
):
    put(client, topic, tickets(10))
    worker = daemon(connection, topic, state, until_end=False, checkpoint_every="1ms")
    saving, released, save = threading.Event(), threading.Event(), StateFolder.save
    with running(worker):
        monkeypatch.setattr(
            StateFolder, "save", lambda *a: (saving.set(), released.wait(60), save(*a))[2]
        )
        put(client, topic, tickets(10, first=10))
        assert saving.wait(60)
        put(client, topic, tickets(10, first=20))
        eventually(lambda: worker.status().learned == 30)
        released.set()
    assert load(state / "model.snb").learned == 30


@on("memory")
@pytest.mark.parametrize("cleanly", [True, False])
def test_rollback_forgets_a_bad_day_for_good(
    connection, client, topic, state, monkeypatch, cleanly
):
    good, later = tickets(100), tickets(50, first=160)
    put(client, topic, good)
    daemon(connection, topic, state).run()
    before = time.time()
    put(client, topic, [message | {"label": "wrong"} for message in tickets(60, first=100)])
    if cleanly:
        daemon(connection, topic, state).run()
    else:
        with monkeypatch.context() as patches, pytest.raises(Crash):
            fail_once(patches, lone.LoneWorker, "save", Crash, call=1)
            daemon(connection, topic, state).run()
    with pytest.raises(StreamnbError, match="no checkpoint is as old as"):
        roll_back_state(state, before - 3600)
    assert roll_back_state(state, before).learned == 100
    assert_same_model(load(state / "model.snb"), learned_from(good))
    put(client, topic, later)
    daemon(connection, topic, state).run()
    assert_same_model(load(state / "model.snb"), learned_from(good + later))
    assert ids_of(client, f"{topic}-out") == list(range(210))


@on("memory")
def test_a_rollback_that_is_cut_short_changes_nothing(
    connection, client, topic, state, messages, monkeypatch
):
    crash(monkeypatch, daemon(connection, topic, state))
    with monkeypatch.context() as patches, pytest.raises(Crash):
        fail_once(patches, StateFolder, "save", Crash, call=1)
        roll_back_state(state, time.time())
    daemon(connection, topic, state).run()
    assert_exactly_once(client, topic, state, messages)


def test_checkpoints_thin_with_age_but_still_reach_back():
    hour, kept = 3600, set()
    for now in range(0, 10 * 24 * hour, 120):
        kept = worth_keeping(kept | {now}, now, reach=7 * 24 * hour)
        assert len(kept) <= 44
    for age, slack in [(0.1, 0.04), (2, 0.25), (12, 2), (3 * 24, 24), (7 * 24, 24)]:
        wanted = now - age * hour
        assert wanted - max(at for at in kept if at <= wanted) <= slack * hour + 120
    assert min(kept) > now - 8 * 24 * hour
