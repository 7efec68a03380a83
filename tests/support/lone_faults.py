"""Takes a lone worker through kills and broker restarts, and checks that it loses nothing."""

import random
import signal
import time
from contextlib import closing, suppress

from streamnb import load
from streamnb.consumers.kafka.connection import ConnectionOptions
from streamnb.consumers.kafka.topics import ensure_topic
from streamnb.errors import Interrupted
from tests.support.kafka import (
    LateLabels,
    assert_each_predicted_once,
    assert_same_model,
    eventually,
    fill,
    flags,
    learned_from,
    new_name,
    rejects_in,
)
from tests.support.launcher import COMMIT_STEPS, Process

AT_RANDOM, RESTART = "at random", "broker restart"


def run_through(faults, broker, kind, topic, folder, batch_bytes, **settings):
    """Each fault strikes while there is work left; then the worker is left to finish."""
    chance = random.Random(0)
    settings |= {"bootstrap": broker.bootstrap, "client": kind, "topic": topic}
    settings |= {"state": folder / "state", "output": f"{topic}-out", "model": "multinomial"}
    arguments, log = ["run", "--until-end", *flags(settings)], folder / "log"

    def written():
        while True:  # A broker that has just started refuses requests for a moment.
            connection = ConnectionOptions(broker.bootstrap)
            with suppress(Interrupted), closing(connection.connect()) as client:
                partitions = ensure_topic(client, f"{topic}-out", 4).partitions
                return sum(client.offsets(partitions, "written").values())
            assert broker.process.poll() is None, "the broker has died"

    def wait_for_progress():
        before = written()
        eventually(lambda: written() > before, timeout=180)

    for fault in faults:
        every = "1ms" if "checkpoint" in fault else chance.choice(["50ms", "1h"])
        die_at = fault if fault in COMMIT_STEPS else None
        run = [*arguments, "--checkpoint-every", every]
        with Process(run, log, die_at=die_at, batch_bytes=batch_bytes) as worker:
            if fault == RESTART:
                wait_for_progress()
                broker.restart()
                wait_for_progress()
            elif fault == AT_RANDOM:
                wait_for_progress()
                time.sleep(chance.random() / 20)
            if not die_at:
                worker.signal(signal.SIGKILL)
            worker.wait(-signal.SIGKILL)
    with Process(arguments, log) as worker:
        worker.wait()
    return load(folder / "state" / "model.snb")


def survive(faults, broker, kind, messages, folder, batch_bytes):
    """Every fiftieth record is bad, so that rejects are at stake too."""
    records = [
        r for m in messages for r in ([m, b"bad %d" % m["id"]] if m["id"] % 50 == 0 else [m])
    ]
    topic = fill(broker.bootstrap, new_name(), records)
    model = run_through(faults, broker, kind, topic, folder, batch_bytes)
    assert_same_model(model, learned_from(messages), tolerance=0)
    rejected = sorted(reject["value"].encode() for reject in rejects_in(folder / "state"))
    assert rejected == sorted(record for record in records if isinstance(record, bytes))
    with closing(ConnectionOptions(broker.bootstrap, "confluent").connect()) as client:
        assert_each_predicted_once(client, f"{topic}-out", len(messages))


def survive_with_late_labels(faults, broker, kind, count, folder, batch_bytes):
    stream, topic = LateLabels(count), new_name()
    with closing(ConnectionOptions(broker.bootstrap).connect()) as client:
        # The timestamps span more than a topic keeps by default.
        for name in (topic, f"{topic}-labels"):
            ensure_topic(client, name, 4, {"retention.ms": "-1"})
        settings = stream.put(client, topic, 4)
    model = run_through(faults, broker, kind, topic, folder, batch_bytes, **settings)
    assert_same_model(model, learned_from(stream.expected), tolerance=0)
    assert len(rejects_in(folder / "state")) == stream.unmatched
    with closing(ConnectionOptions(broker.bootstrap, "confluent").connect()) as client:
        assert_each_predicted_once(client, f"{topic}-out", count)
