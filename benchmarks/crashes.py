"""A lone worker through `kill -9` and a broker restart: nothing is lost, and nothing repeats."""

import random
import signal
import time
from contextlib import closing, suppress

import msgspec

from benchmarks.daemon import CLIENTS, fill, new_name, numbered, scratch_broker
from benchmarks.timing import read_set, run_parts, table
from streamnb import load
from streamnb.consumers.kafka.client import Interrupted
from streamnb.consumers.kafka.connection import ConnectionOptions
from streamnb.consumers.kafka.topics import ensure_topic
from tests.kafka.helpers import (
    LateLabels,
    assert_same_model,
    eventually,
    flags,
    learned_from,
    rejects_in,
    values_of,
)
from tests.kafka.launcher import COMMIT_STEPS, Process

SETS = ["sms_spam", "ag_news_test", "banking77", "airline_tweets"]
AT_RANDOM, RESTART = "at random", "broker restart"
FAULTS = [*COMMIT_STEPS, *[AT_RANDOM] * 5, RESTART, *[AT_RANDOM] * 5]


class _Id(msgspec.Struct):
    id: int


def real_messages(data, count):
    rows = [{"text": row["text"], "label": row["label"]} for s in SETS for row in read_set(data, s)]
    random.Random(0).shuffle(rows)
    return list(numbered(rows, count))


def assert_each_predicted_once(client, topic, count):
    ids = sorted(msgspec.json.decode(value, type=_Id).id for value in values_of(client, topic))
    assert ids == list(range(count)), f"{len(ids):,} predictions of {len(set(ids)):,} messages"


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


def _report(title, count, scenario):
    row = table(title, "client", "messages", "kill -9", "broker restarts", "result", "seconds")
    for kind in CLIENTS:
        with scratch_broker() as (broker, folder):
            started = time.perf_counter()
            scenario(broker, kind, folder)
            seconds = f"{time.perf_counter() - started:.0f}"
            row(kind, f"{count:,}", len(FAULTS), FAULTS.count(RESTART), "exactly once", seconds)


def labelled(data):
    messages = real_messages(data, 200_000)
    _report(
        "One worker through crashes",
        len(messages),
        lambda broker, kind, folder: survive(FAULTS, broker, kind, messages, folder, 200_000),
    )


def late_labels(data):
    _report(
        "Generated late labels, corrections and expiry through crashes",
        100_000,
        lambda broker, kind, folder: survive_with_late_labels(
            FAULTS, broker, kind, 100_000, folder, 150_000
        ),
    )


if __name__ == "__main__":
    run_parts(__doc__, labelled, late_labels)
