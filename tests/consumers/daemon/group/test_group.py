"""Workers that share a model through its topic."""

import logging
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamnb import load
from streamnb.consumers.daemon.group.bases import next_base, write_base
from streamnb.consumers.daemon.group.model_log import Assembler, read_model_log
from streamnb.consumers.daemon.rollback import roll_back_group
from streamnb.consumers.kafka import memory
from streamnb.consumers.kafka.records import Records
from streamnb.consumers.kafka.topics import ensure_topic
from streamnb.consumers.stream.offsets import Partition
from streamnb.errors import Interrupted, SettingsError, StreamnbError
from tests.support.kafka import (
    CLIENTS,
    LateLabels,
    assert_same_model,
    daemon,
    eventually,
    export_model,
    fail_once,
    ids_of,
    learned_from,
    objects_of,
    on,
    put,
    running,
    tickets,
    values_of,
)

pytestmark = pytest.mark.usefixtures("small_steps")


def member(connection, topic, **settings):
    return daemon(connection, topic, **{"group": topic, "model_topic": f"{topic}-model"} | settings)


def run_together(*workers):
    with ThreadPoolExecutor(len(workers)) as threads:
        return list(threads.map(lambda worker: worker.run(), workers))


def feed_until_all_have_work(client, topic, workers, messages, keys=None):
    """Send a few of `messages` at a time until each worker has read one. Return how many."""
    sent = 0
    while not all(worker.status().messages for worker in workers):
        assert sent < len(messages), "some worker was given no partition"
        put(client, topic, messages[sent : sent + 12], keys=keys and keys[sent : sent + 12])
        sent += 12
        eventually(lambda: sum(w.status().messages for w in workers) >= sent)  # noqa: B023
        time.sleep(0.1)
    return sent


def test_workers_share_partitions_and_one_exact_model(connection, client, topic):
    messages = tickets(1500)
    ensure_topic(client, topic, 6)
    one, two = (member(connection, topic, until_end=False) for _ in range(2))
    follower = member(
        connection, topic, group=f"{topic}-f", no_learn=True, output=f"{topic}-f", until_end=False
    )
    with running(one), running(follower):
        with running(two):
            sent = feed_until_all_have_work(client, topic, [one, two], messages)
            put(client, topic, [*messages[sent:1400], b"bad"])
            eventually(lambda: {w.status().model_learned for w in (one, two, follower)} == {1400})
        put(client, topic, messages[1400:])
        eventually(lambda: one.status().model_learned == follower.status().predicted == 1500)
        eventually(lambda: follower.status().model_learned == 1500)
    assert [w.status().interruptions for w in (one, two, follower)] == [0, 0, 0]
    for model in (
        export_model(client, f"{topic}-model"),
        one.learner.model,
        follower.learner.model,
    ):
        assert_same_model(model, learned_from(messages))
    assert ids_of(client, f"{topic}-out") == ids_of(client, f"{topic}-f") == list(range(1500))
    assert [reject["value"] for reject in objects_of(client, f"{topic}-model.rejected")] == ["bad"]


@on("memory")
@pytest.mark.parametrize(
    ("settings", "exact"),
    [
        *(
            ({"model": name}, True)
            for name in ("bernoulli", "complement", "categorical", "gaussian", "mixed")
        ),
        ({"half_life": "7d"}, True),
        ({"half_life": "1000"}, False),
        ({"weighting": "tfidf"}, False),
        ({"max_terms": 100}, False),
        ({"model": "adaptive"}, False),
    ],
    ids=str,
)
def test_every_model_works_in_a_group(
    connection, client, topic, state, settings, exact, monkeypatch
):
    monkeypatch.setattr("streamnb.consumers.daemon.worker.POLL_SECONDS", 0.01)
    messages = [m | {"size": len(m["text"]) + len(m["label"]) * 9} for m in tickets(900)]
    put(client, "warm-up", messages[:20])
    member(connection, "warm-up", **settings).run()  # Compiling could outlast the waits below.
    ensure_topic(client, topic, 6)
    workers = [member(connection, topic, until_end=False, **settings) for _ in range(3)]
    with running(workers[0]), running(workers[1]), running(workers[2]):
        sent = feed_until_all_have_work(client, topic, workers, messages)
        put(client, topic, messages[sent:])
        eventually(lambda: sum(worker.status().messages for worker in workers) == 900)
        for worker in workers:  # Together, to save two rebalances.
            worker.stop()
    assert min(worker.status().learned for worker in workers) > 100
    daemon(connection, topic, state, output=None, **settings).run()
    shared, alone = export_model(client, f"{topic}-model"), load(state / "model.snb")
    assert shared.class_counts == alone.class_counts
    if exact:
        assert_same_model(shared, alone, tolerance=1e-6)
    else:
        unseen = tickets(200, first=5000)
        predicted = shared.predict_many([{"text": message["text"]} for message in unseen])
        assert (predicted == [message["label"] for message in unseen]).mean() > 0.5
        assert shared.n_terms <= settings.get("max_terms", alone.n_terms)


@on("memory")
@pytest.mark.parametrize("committed", [False, True])
def test_a_worker_in_doubt_rebuilds_from_the_topic(
    connection, client, topic, monkeypatch, committed
):
    messages = tickets(200)
    put(client, topic, messages, partitions=2)
    fail_once(
        monkeypatch, memory.MemoryWriter, "commit", Interrupted("lost"), call=4, after=committed
    )
    worker = member(connection, topic)
    assert worker.run().interruptions == 1
    assert_same_model(worker.learner.model, learned_from(messages))
    assert_same_model(export_model(client, f"{topic}-model"), learned_from(messages))
    assert ids_of(client, f"{topic}-out") == list(range(200))


def test_bases_keep_the_topic_in_proportion_to_the_model(connection, client, topic, monkeypatch):
    monkeypatch.setattr("streamnb.consumers.daemon.group.worker._SMALLEST_LOG_BYTES", 0)
    monkeypatch.setattr("streamnb.consumers.daemon.group.worker._DELETION_DELAY", 0.05)
    monkeypatch.setattr("streamnb.consumers.daemon.group.model_log._PIECE_BYTES", 1000)
    messages, log = tickets(1000), Partition(f"{topic}-model", 0)
    put(client, topic, messages, partitions=2)
    worker = member(connection, topic, until_end=False)
    with running(worker):
        eventually(lambda: worker.status().model_learned == 1000)
        eventually(lambda: client.offsets([log], "earliest")[log] > 0)
        assert_same_model(export_model(client, log.topic), learned_from(messages))
    model = export_model(client, log.topic)
    assert_same_model(model, learned_from(messages))
    assert sum(map(len, values_of(client, log.topic))) < 2 * len(model.to_bytes())
    assert read_model_log(client, log.topic).checkpoint.offsets == {
        (topic, 0): 500,
        (topic, 1): 500,
    }


@on(*CLIENTS)
def test_a_worker_without_partitions_stands_by(connection, client, topic, caplog):
    caplog.set_level(logging.INFO, "streamnb")
    ensure_topic(client, topic, 1)
    one, two = (member(connection, topic, until_end=False) for _ in range(2))
    with running(one), running(two):
        eventually(lambda: "Took partitions none" in caplog.text)
        put(client, topic, tickets(50))
        eventually(lambda: one.status().model_learned == two.status().model_learned == 50)
    assert one.status().interruptions == two.status().interruptions == 0


def test_an_entry_takes_effect_at_its_last_piece():
    keys = [b"delta/old/1/2", b"delta/a/0/2", b"delta/b/0/1", b"delta/a/1/2", b"delta/c/0/2"]
    assembler = Assembler("model")
    entries = assembler.entries(Records.of(range(5), [0] * 5, keys, [b"0", b"1", b"2", b"3", b"4"]))
    assert [(e.id, e.data, e.offset) for e in entries] == [("b", b"2", 2), ("a", b"13", 3)]
    assert assembler.first_unfinished(5) == 4


@on("memory")
def test_the_deltas_offsets_rule_when_the_groups_expire(connection, client, topic):
    put(client, topic, tickets(50), partitions=2)
    member(connection, topic).run()
    client.group_offsets.clear()
    put(client, topic, tickets(10, first=50))
    assert member(connection, topic).run().messages == 10


@on("memory")
def test_a_lone_worker_moves_to_a_group_and_back(connection, client, topic, tmp_path):
    messages = tickets(90)
    put(client, topic, messages[:30], partitions=2)
    daemon(connection, topic, tmp_path / "before").run()
    put(client, topic, messages[30:60])
    with pytest.raises(SettingsError, match="holds a lone worker's model"):
        member(connection, topic, state=tmp_path / "before").run()
    run_together(*(member(connection, topic, load=tmp_path / "before/model.snb") for _ in range(2)))
    export_model(client, f"{topic}-model").save(tmp_path / "shared.snb")
    put(client, topic, messages[60:])
    daemon(connection, topic, tmp_path / "after", load=tmp_path / "shared.snb").run()
    assert_same_model(load(tmp_path / "after/model.snb"), learned_from(messages))
    assert ids_of(client, f"{topic}-out") == list(range(90))


@on("memory", "kafka-python")
@pytest.mark.parametrize(
    ("size", "settings", "complaint"),
    [
        (2, {}, "must have 1"),
        (1, {}, "retention.ms=604800000"),
        (1, {"retention.ms": "-1", "cleanup.policy": "compact"}, "cleanup.policy"),
    ],
)
def test_an_unfit_model_topic_is_refused(connection, client, topic, size, settings, complaint):
    put(client, topic, tickets(1))
    ensure_topic(client, f"{topic}-model", size, settings)
    with pytest.raises(StreamnbError, match=complaint):
        member(connection, topic).run()


@on("memory")
def test_a_wrong_setup_names_the_remedy(connection, client, topic, caplog):
    put(client, topic, tickets(10))
    with pytest.raises(StreamnbError, match="choose another --model"):
        member(connection, topic, model="gaussian").run()
    assert "name a new --model-topic" in caplog.text
    assert member(connection, topic, model_topic="new").run().learned == 10


@on("memory")
def test_workers_must_agree(connection, client, topic, state):
    put(client, topic, tickets(10))
    member(connection, topic).run()
    for settings, complaint in [
        ({"alpha": 0.5}, "disagree with the saved model"),
        ({"label": "queue"}, "--label disagrees"),
        ({"group": "other"}, f"belongs to group {topic}"),
        ({"no_learn": True}, "needs a group of its own"),
    ]:
        with pytest.raises(SettingsError, match=complaint):
            member(connection, topic, **settings).run()
    with pytest.raises(StreamnbError, match="has committed offsets, but topic other has no model"):
        member(connection, topic, model_topic="other").run()
    with running(member(connection, topic, until_end=False)), pytest.raises(StreamnbError):
        daemon(connection, topic, state, group=topic).run()
    put(client, f"{topic}-model", [b"stray"])
    with pytest.raises(StreamnbError, match="that streamnb did not write"):
        member(connection, topic).run()


@pytest.mark.parametrize(
    ("connection", "live"),
    [("memory", True), ("memory", False), ("kafka-python", False)],
    indirect=["connection"],
)
def test_a_group_rolls_back(connection, client, topic, live):
    good, later = tickets(100), tickets(50, first=160)
    put(client, topic, good, partitions=2)
    member(connection, topic).run()
    before = time.time()
    put(client, topic, [message | {"label": "wrong"} for message in tickets(60, first=100)])
    worker = member(connection, topic, until_end=False)
    with running(worker):
        eventually(lambda: worker.status().model_learned == 160)
        if live:
            assert roll_back_group(client, f"{topic}-model", before).learned == 100
            eventually(lambda: worker.status().model_learned == 100)
    if not live:  # Its last base has replaced the deltas, so this needs the history.
        assert read_model_log(client, f"{topic}-model", as_of=before).base is None
        assert roll_back_group(client, f"{topic}-model", before).learned == 100
    put(client, topic, later)
    member(connection, topic).run()
    assert_same_model(export_model(client, f"{topic}-model"), learned_from(good + later))
    assert ids_of(client, f"{topic}-out") == list(range(210))


@on("memory")
def test_a_base_that_was_being_written_does_not_undo_a_rollback(connection, client, topic):
    good, name = tickets(20), f"{topic}-model"
    put(client, topic, good)
    member(connection, topic).run()
    before, stale = time.time(), []

    def rollback_overtakes_a_base(*arguments, **keywords):
        put(client, topic, tickets(10, first=20))
        eventually(lambda: worker.status().learned == 10)
        stale.append(next_base(read_model_log(client, name)))
        write_base(*arguments, **keywords)

    worker = member(connection, topic, until_end=False)
    with running(worker), pytest.MonkeyPatch.context() as patches:
        patches.setattr("streamnb.consumers.daemon.rollback.write_base", rollback_overtakes_a_base)
        roll_back_group(client, name, before)
        write_base(client, name, stale[0], "late", None)
        client.delete_before({Partition(name, 0): stale[0].keep_from})
        checkpoint = read_model_log(client, name).checkpoint
    assert_same_model(checkpoint.model, learned_from(good))
    assert checkpoint.offsets == {(topic, 0): 30}
    assert checkpoint.rollbacks.bounds == [({topic: {"0": 20}}, {topic: {"0": 30}})]


@on("memory", "kafka-python")
def test_a_step_under_way_at_a_rollback_is_given_up_too(connection, client, topic, monkeypatch):
    messages, name, labels = tickets(6), f"{topic}-model", f"{topic}-labels"
    put(client, topic, [message | {"label": None} for message in messages])

    def run_with(classes):
        put(client, labels, [{"id": n, "label": label} for n, label in enumerate(classes)])
        member(connection, topic, labels_topic=labels).run()
        return export_model(client, name)

    def as_classes(classes):
        return learned_from([m | {"label": y} for m, y in zip(messages, classes, strict=False)])

    def roll_back_first(worker, batch, outcome):
        monkeypatch.undo()
        roll_back_group(client, name, good)
        worker.commit(batch, outcome)

    run_with("aaab")
    good = time.time()
    run_with("xxx")
    monkeypatch.setattr("streamnb.consumers.daemon.worker.Worker.commit", roll_back_first)
    assert_same_model(run_with("bbxbb"), as_classes("aaab"))
    assert_same_model(run_with("cccccc"), as_classes("cccccc"))


@on("memory")
def test_a_worker_leaves_other_files_in_its_folder_alone(connection, client, topic, state):
    (state / "cache").mkdir(parents=True)
    (state / "cache/mine").touch()
    put(client, topic, tickets(1))
    put(client, "labels", [])
    member(connection, topic, state=state, labels_topic="labels").run()
    assert sorted(path.name for path in state.rglob("*")) == ["cache", "lock", "mine"]


def test_waiting_messages_survive_a_rebalance(connection, client, topic):
    messages, labels = tickets(200), f"{topic}-labels"
    keys = [b"%d" % message["id"] for message in messages]
    put(client, topic, [message | {"label": None} for message in messages], 4, keys=keys)
    put(
        client,
        labels,
        [{"id": m["id"], "label": "guess"} for m in messages[:50]],
        4,
        keys=keys[:50],
    )
    member(connection, topic, labels_topic=labels).run()
    events = [{"id": m["id"], "label": m["label"]} for m in messages]
    one, two = (member(connection, topic, labels_topic=labels, until_end=False) for _ in range(2))
    with running(one), running(two):
        sent = feed_until_all_have_work(client, labels, [one, two], events, keys)
        put(client, labels, events[sent:], keys=keys[sent:])
        eventually(lambda: one.status().messages + two.status().messages == 200)
    assert_same_model(export_model(client, f"{topic}-model"), learned_from(messages))


@on("memory")
def test_a_group_joins_corrects_and_expires_once(connection, client, topic, monkeypatch):
    stream = LateLabels(400)
    settings = stream.put(client, topic, 4)
    fail_once(monkeypatch, memory.MemoryWriter, "commit", Interrupted("lost"), call=12)
    assert member(connection, topic, **settings).run().interruptions == 1
    assert_same_model(export_model(client, f"{topic}-model"), learned_from(stream.expected))
    assert len(objects_of(client, f"{topic}-model.rejected")) == stream.unmatched


@on("memory")
@pytest.mark.parametrize("fault", ["size", "keys", "partitioner"])
def test_labels_must_be_partitioned_like_their_messages(
    connection, client, topic, fault, monkeypatch
):
    messages = tickets(100)
    keys = [b"%d" % message["id"] for message in messages]
    put(client, topic, messages, 4, keys=keys)
    if fault == "partitioner":
        monkeypatch.setattr(memory, "murmur2", zlib.crc32)
    labels = [{"id": message["id"], "label": "a"} for message in messages]
    put(
        client,
        "labels",
        labels,
        3 if fault == "size" else 4,
        keys=[b"x"] * 100 if fault == "keys" else keys,
    )
    with pytest.raises(StreamnbError, match=r"partitioned alike|not keyed by"):
        member(connection, topic, labels_topic="labels").run()
