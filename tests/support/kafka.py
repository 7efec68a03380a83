"""What the Kafka tests share."""

import itertools
import json
import random
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import msgspec
import pytest

from streamnb import MultinomialNB
from streamnb.consumers import Daemon
from streamnb.consumers.daemon.group.model_log import read_model_log
from streamnb.consumers.demo.messages import support_messages
from streamnb.consumers.kafka.connection import ConnectionOptions
from streamnb.consumers.kafka.range import read_specs
from streamnb.consumers.kafka.topics import ensure_topic, find_topic
from streamnb.consumers.options.option import flag
from streamnb.consumers.pipeline.learner import Learner
from streamnb.consumers.stream.batch import Batch
from streamnb.support.packing import pack
from tests.support.streams import holdings

CLIENTS = ["kafka-python", "confluent"]
BAD_VALUES = [
    b"{not json",
    b"\xff\xfe",
    None,
    b"[1, 2]",
    b"[" * 5000 + b"]" * 5000,
    b'{"label": {"a": 1}}',
]


def in_process():
    return ConnectionOptions(f"memory://{uuid.uuid4().hex}")


def new_name():
    return f"t{uuid.uuid4().hex[:10]}"


def fill(bootstrap, topic, messages, partitions=4):
    """Put messages on a topic, keyed by id. One that is bytes goes as it is."""
    messages = iter(messages)
    with closing(ConnectionOptions(bootstrap, "confluent").connect()) as client:
        ensure_topic(client, topic, partitions)
        with closing(client.writer()) as writer:
            while some := list(itertools.islice(messages, 50_000)):
                values = [m if isinstance(m, bytes) else msgspec.json.encode(m) for m in some]
                keys = [m if isinstance(m, bytes) else b"%d" % m["id"] for m in some]
                writer.send(topic, values, keys)
                writer.commit()
    return topic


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
        for _, runs in read_specs(client, start, stop)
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


def tickets(count, first=0):
    """Generated messages, all labelled, with ids from `first`."""
    generated = support_messages(2 * count + 20, change_at=0, seed=first)
    labelled = (message for message in generated if "label" in message)
    return [next(labelled) | {"id": number} for number in range(first, first + count)]


def daemon(connection, topic, state=None, **settings):
    defaults = {"model": "multinomial", "output": f"{topic}-out", "until_end": True}
    return Daemon(connection, topic=topic, state=state, **defaults | settings)


@contextmanager
def running(worker):
    """The daemon on a thread until the block ends. Yields the future of its run."""
    with ThreadPoolExecutor(1) as thread:
        finished = thread.submit(worker.run)
        try:
            eventually(lambda: worker.status().ready or finished.done())
            yield finished
        finally:
            worker.stop()
        finished.result()


def learned_from(messages, **settings):
    """The multinomial model of one pass over `messages`, with no Kafka involved."""
    learner = Learner(MultinomialNB(**settings))
    learner.process(Batch(pack(messages), len(messages), None))
    return learner.model


def assert_same_model(model, expected, tolerance=1e-9):
    assert holdings(model) == pytest.approx(holdings(expected), rel=tolerance)


def ids_of(client, topic):
    return sorted(prediction["id"] for prediction in objects_of(client, topic))


class _Id(msgspec.Struct):
    id: int


def assert_each_predicted_once(client, topic, count):
    ids = sorted(msgspec.json.decode(value, type=_Id).id for value in values_of(client, topic))
    assert ids == list(range(count)), f"{len(ids):,} predictions of {len(set(ids)):,} messages"


def rejects_in(state):
    path = state / "rejected.jsonl"
    return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []


def on(*backends):
    """Run a test on these backends only."""
    return pytest.mark.parametrize("connection", backends, indirect=True)


class Crash(BaseException):
    pass


def fail_once(monkeypatch, owner, name, error, *, call=3, after=False):
    """Make that call of a method raise, before or after it has done its work."""
    original, calls = getattr(owner, name), itertools.count(1)

    def failing(*arguments):
        if next(calls) != call:
            return original(*arguments)
        if after:
            original(*arguments)
        raise error

    monkeypatch.setattr(owner, name, failing)


class LateLabels:
    """Messages a minute apart, ending two hours ago, and labels that come early, late and never.

    With a wait of half an hour and the default label "other", `expected` is what is learned.
    """

    def __init__(self, count):
        chance, start = random.Random(1), int(time.time()) - 7200 - 60 * count
        self.messages, self.labels, self.expected, self.unmatched = [], [], [], 0
        for number, ticket in enumerate(tickets(count)):
            at, truth = start + 60 * number, ticket["label"]
            self.messages.append({"id": number, "text": ticket["text"], "ts": at})
            events, final = chance.choice(
                [
                    ([], "other"),
                    ([(-90, truth)], truth),
                    ([(610, truth), (700, truth)], truth),
                    ([(125, "mistake"), (905, truth)], truth),
                    ([(125, truth), (300, None)], None),
                    ([(2500, truth)], "other"),
                ]
            )
            for delay, label in events:
                content = {"label": label} if label else {"retract": True}
                self.labels.append({"id": number, "ts": at + delay, **content})
                self.unmatched += delay > 1800
            if final:
                self.expected.append(ticket | {"label": final})
        self.labels.sort(key=lambda label: label["ts"])

    def put(self, client, topic, partitions):
        for name, events in ((topic, self.messages), (f"{topic}-labels", self.labels)):
            keys = [b"%d" % event["id"] for event in events]
            put(client, name, events, partitions, keys=keys, times=[e["ts"] * 1000 for e in events])
        return {"labels_topic": f"{topic}-labels", "label_wait": "30m", "default_label": "other"}


def flags(settings):
    """Keywords as the command line spells them."""
    pairs = (
        (flag(name),) if value is True else (flag(name), str(value))
        for name, value in settings.items()
    )
    return list(itertools.chain.from_iterable(pairs))


def export_model(client, topic):
    return read_model_log(client, topic).checkpoint.model
