"""A wait for a label ends only when the time of its partitions has truly passed."""

import json
import time
from contextlib import closing

import pytest

from streamnb import load
from streamnb.consumers.daemon.group.worker import GroupWorker
from tests.support.kafka import (
    CLIENTS,
    assert_same_model,
    daemon,
    eventually,
    export_model,
    learned_from,
    on,
    put,
    running,
    tickets,
)

MONTH = 30 * 86400


def put_backlog(client, topic, messages, partitions, spoil=None):
    """A month old, ten seconds apart, each labelled ten minutes later. Returns the options."""
    keys, start = [b"%d" % m["id"] for m in messages], int(time.time()) - MONTH
    for name, left_out, lag in ((topic, "label", 0), (f"{topic}-labels", "text", 600)):
        times = [1000 * (start + lag + 10 * number) for number in range(len(messages))]
        if spoil and spoil[0] == name:
            times[len(times) // 2] = spoil[1]
        events = [{k: v for k, v in m.items() if k != left_out} for m in messages]
        client.create_topic(name, partitions, {"retention.ms": "-1"})
        put(client, name, events, keys=keys, times=times)
    return {"labels_topic": f"{topic}-labels", "label_wait": "1h", "default_label": "silent"}


@pytest.mark.parametrize("suffix", ["", "-labels"])
@pytest.mark.parametrize(
    ("connection", "stray"),
    [
        *(("memory", stray) for stray in ("absent", "future", "ahead", "ancient")),
        *zip(CLIENTS, ("absent", "future"), strict=True),
    ],
    indirect=["connection"],
)
def test_no_single_timestamp_ends_a_wait(connection, client, topic, state, suffix, stray):
    now, messages = int(time.time()), tickets(2000)
    at = {"future": now + 1800, "ahead": now - 86400, "ancient": 1}.get(stray, -0.001)
    settings = put_backlog(client, topic, messages, 2, (topic + suffix, round(1000 * at)))
    status = daemon(connection, topic, state, **settings).run()
    assert (status.outcomes["applied"], status.rejected) == (2000, 0)
    assert_same_model(load(state / "model.snb"), learned_from(messages))


@on("memory")
def test_the_first_timestamp_after_a_restart_is_judged_too(connection, client, topic, state):
    start, labels = int(time.time()) - MONTH, f"{topic}-labels"
    settings = {"labels_topic": labels, "label_wait": "1h", "until_end": False}
    times = [1000 * (start + seconds) for seconds in (*range(20), -MONTH, 86401)]
    put(client, topic, [{"id": n, "text": "refund"} for n in range(22)], times=times)
    put(client, labels, [{"id": 20, "label": "billing"}], times=[1000 * (start + 87000)])
    with pytest.MonkeyPatch.context() as patches:
        patches.setattr("streamnb.consumers.kafka.feed.BATCH_BYTES", 1)
        first = daemon(connection, topic, state, **settings)
        first.observers.append(lambda *_: first.status().messages == 20 and first.stop())
        assert first.run().messages == 20
    second = daemon(connection, topic, state, **settings | {"until_end": True})
    assert second.run().outcomes["applied"] == 1


@on("memory", "confluent")
def test_a_partition_that_moves_to_a_worker_further_on_keeps_its_time(
    connection, client, topic, monkeypatch
):
    messages = tickets(1200)
    settings = put_backlog(client, topic, messages, 2) | {
        "group": topic,
        "model_topic": f"{topic}-m",
    }
    monkeypatch.setattr("streamnb.consumers.kafka.feed.BATCH_BYTES", 30_000)

    def run_on(number, most_records):
        """Stand in for a member of a larger group that is given one partition."""
        worker, take_over = daemon(connection, topic, **settings), GroupWorker.take_over

        def take_one(self, partitions, committed):
            return take_over(self, [p for p in partitions if p.number == number], committed)

        worker.observers.append(
            lambda *_: worker.status().messages > most_records and worker.stop()
        )
        with monkeypatch.context() as patches:
            patches.setattr(GroupWorker, "take_over", take_one)
            worker.run()

    run_on(0, 100)
    run_on(1, 1000)
    assert daemon(connection, topic, **settings).run().rejected == 0
    assert_same_model(export_model(client, f"{topic}-m"), learned_from(messages))


@on("memory", "kafka-python")
def test_labels_behind_an_open_transaction_are_waited_for(connection, client, topic, state):
    put(client, topic, [{"id": 1, "text": "refund"}], times=[int(time.time() - 7200) * 1000])
    put(client, f"{topic}-labels", [])
    settings = {"labels_topic": f"{topic}-labels", "label_wait": "1h", "default_label": "silent"}
    with closing(client.writer(f"{topic}-upstream", 60)) as writer:
        label = json.dumps({"id": 1, "label": "billing"}).encode()
        writer.send(f"{topic}-labels", [label], times=[int(time.time() - 7000) * 1000])
        writer.flush()
        assert daemon(connection, topic, state, **settings).run().learned == 0
        writer.commit()
    worker = daemon(connection, topic, state, until_end=False, **settings)
    with running(worker):
        eventually(lambda: worker.status().learned)
    assert load(state / "model.snb").class_counts == {"billing": 1}
