"""A lone worker through `kill -9` and a broker restart: nothing is lost, and nothing repeats."""

import random
import time

from benchmarks.daemon import numbered, scratch_broker
from benchmarks.timing import read_set, run_parts, table
from tests.support.kafka import (
    CLIENTS,
)
from tests.support.launcher import COMMIT_STEPS
from tests.support.lone_faults import AT_RANDOM, RESTART, survive, survive_with_late_labels

SETS = ["sms_spam", "ag_news_test", "banking77", "airline_tweets"]
FAULTS = [*COMMIT_STEPS, *[AT_RANDOM] * 5, RESTART, *[AT_RANDOM] * 5]


def real_messages(data, count):
    rows = [{"text": row["text"], "label": row["label"]} for s in SETS for row in read_set(data, s)]
    random.Random(0).shuffle(rows)
    return list(numbered(rows, count))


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
