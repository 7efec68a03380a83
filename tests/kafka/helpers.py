"""What the Kafka tests share."""

import json
import time
import uuid
from contextlib import closing

from streamnb.consumers.kafka.connection import ConnectionOptions
from streamnb.consumers.kafka.range import read_steps
from streamnb.consumers.kafka.topics import ensure_topic, find_topic

CLIENTS = ["kafka-python", "confluent"]


def in_process():
    return ConnectionOptions(f"memory://{uuid.uuid4().hex}")


def put(client, topic, messages, partitions=1, *, keys=None, times=None):
    """Write messages (dicts, or raw values) round the partitions, or by key if there are keys."""
    size = ensure_topic(client, topic, partitions).size
    values = [json.dumps(m).encode() if isinstance(m, dict) else m for m in messages]
    spread = None if keys else [row % size for row in range(len(values))]
    with closing(client.writer()) as writer:
        writer.send(topic, values, keys or [b"k%d" % n for n in range(len(values))], spread, times)
        writer.commit()


def records_of(client, topic):
    """(key, value) of all that a read_committed reader sees, once open transactions have ended."""
    partitions = find_topic(client, topic).partitions
    start, stop = client.offsets(partitions, "earliest"), client.offsets(partitions, "written")
    return [
        pair
        for _, runs in read_steps(client, start, stop)
        for run in runs
        for pair in zip(run.keys, run.values, strict=True)
    ]


def values_of(client, topic):
    return [value for _, value in records_of(client, topic)]


def objects_of(client, topic):
    return [json.loads(value) for value in values_of(client, topic)]


def eventually(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result
