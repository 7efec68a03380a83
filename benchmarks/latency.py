"""From produce to visible prediction at 1,000 messages a second, and what /predict costs."""

import itertools
import json
import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.daemon import PARTITIONS, copy_loop, numbered, scratch_broker
from benchmarks.served import argument_parser, serving, throughput
from benchmarks.timing import pairs_of, read_set, table
from streamnb.models.catalog import MODELS
from tests.support.generated import generated_text
from tests.support.kafka import fill, new_name

RATE = 1000
WARM_UP_SECONDS = 3
ROUNDS = 3
LOADS = {
    # Connections, messages in a request, and the path.
    "one message": (16, 1, "/predict"),
    "one message, a crowd": (128, 1, "/predict"),
    "lists of 1,000": (4, 1000, "/predict"),
    "lists of 1,000, explained": (4, 1000, "/predict?explain"),
}


def delays(bootstrap, topic, output, rows, seconds):
    """Milliseconds from when each message was due until a read_committed reader had its result."""
    count = (seconds + WARM_UP_SECONDS) * RATE
    common = {"bootstrap.servers": bootstrap, "socket.nagle.disable": True}
    # With few requests in flight, a busy broker gets larger ones rather than a queue of them.
    producer = Producer(common | {"linger.ms": 2, "max.in.flight": 1})
    producer.list_topics(topic)
    values = [json.dumps(message) for message in numbered(rows, count)]
    due, seen = time.monotonic() + 0.5 + np.arange(count) / RATE, np.zeros(count)

    def produce():
        for number, (value, at) in enumerate(zip(values, due.tolist(), strict=True)):
            time.sleep(max(0, at - time.monotonic()))
            producer.produce(topic, value, b"%d" % number)
            producer.poll(0)
        producer.flush()

    settings = {"group.id": new_name(), "enable.auto.commit": False}
    with closing(Consumer(common | settings)) as consumer, ThreadPoolExecutor(1) as thread:
        consumer.assign([TopicPartition(output, number, 0) for number in range(PARTITIONS)])
        producing = thread.submit(produce)
        for _ in range(count):
            record = consumer.poll(60)
            assert record is not None and not record.error()
            seen[int(record.key())] = time.monotonic()
        producing.result()
    assert seen.all()
    return 1000 * (seen - due)[WARM_UP_SECONDS * RATE :]


def _copy_for_ever(client, bootstrap, topic, output, started):
    copy_loop(client, bootstrap, topic, output, lambda _: started.set())


@contextmanager
def copying(given, bootstrap, topic):
    output, spawning = fill(bootstrap, new_name(), []), multiprocessing.get_context("spawn")
    started = spawning.Event()
    arguments = given.client, bootstrap, topic, output, started
    process = spawning.Process(target=_copy_for_ever, args=arguments)
    process.start()
    try:
        assert started.wait(120)
        yield output
    finally:
        process.kill()
        process.join()


@contextmanager
def predicting(given, bootstrap, topic, *flags):
    every = "--checkpoint-every", given.checkpoint_every
    with serving(given, bootstrap, topic, *every, *flags) as served:
        yield served.output


def large_model(given, path):
    model = MODELS[given.model]()
    rows = generated_text(60_000, vocabulary=2_000_000, classes=2, length=50)
    texts, labels = zip(*pairs_of(rows), strict=True)
    model.learn_many(list(texts), [{"c0": "ham", "c1": "spam"}[label] for label in labels])
    model.save(path)
    return model.n_terms


def visible(given, bootstrap, folder):
    rows, large = read_set(given.data, "sms_spam"), folder / "large.snb"
    terms = large_model(given, large)
    loops = {
        "bare transactional copy": (copying,),
        "streamnb, a new model": (predicting,),
        f"streamnb, a model of {terms:,} terms": (predicting, "--load", large),
    }

    def measure(loop, *flags):
        topic = fill(bootstrap, new_name(), [])
        with loop(given, bootstrap, topic, *flags) as output:
            return delays(bootstrap, topic, output, rows, given.seconds)

    measure(copying)  # For the broker's own compiler.
    rounds = [[measure(*loop) for loop in loops.values()] for _ in range(ROUNDS)]
    row = table(
        f"Milliseconds from produce to visible at {RATE:,} messages a second, with a checkpoint "
        f"every {given.checkpoint_every}: {given.client}, {given.model}",
        *("loop", "median", "p99", "most", "p99 against the copy's"),
    )
    pooled = np.concatenate(rounds, axis=1)
    for name, times in zip(loops, pooled, strict=True):
        figures = np.percentile(times, [50, 99, 100])
        ratio = figures[1] / np.percentile(pooled[0], 99)
        row(name, *(f"{figure:.1f}" for figure in figures), f"{ratio:.2f}x")


def keep_asking(served, path, body, over):
    """The status and seconds of each request. The clients share the daemon's machine."""
    results = []
    with served.connect() as connection:
        while not over.is_set():
            started = time.monotonic()
            connection.request("POST", path, body)
            response = connection.getresponse()
            response.read()
            results.append((response.status, time.monotonic() - started))
            if over.is_set():
                results.pop()
    return results


def load(given, bootstrap, _):
    rows = read_set(given.data, "sms_spam")
    topic = fill(bootstrap, new_name(), numbered(rows, given.messages))

    def measure(connections=0, size=0, path=""):
        body, over = json.dumps(rows[:size] if size > 1 else rows[0]).encode(), threading.Event()
        with serving(given, bootstrap, topic) as served, ThreadPoolExecutor(128) as pool:
            started = time.monotonic()
            asking = [
                pool.submit(keep_asking, served, path, body, over) for _ in range(connections)
            ]
            try:
                rate = throughput(served.follow(given.messages))
            finally:
                over.set()
            seconds = time.monotonic() - started
            results = list(itertools.chain.from_iterable(each.result() for each in asking))
        return rate, seconds, results

    measure(1, 1, "/predict?explain")  # For the broker's compiler, and for numba's.
    row = table(
        f"The stream while /predict is kept busy: {given.client}, {given.model}",
        *("requests", "connections", "stream, a second", "of that alone"),
        *("predictions a second", "median ms", "refused"),
    )
    alone = measure()[0]
    row("none", 0, f"{alone:,.0f}", "100%", "", "", "")
    for name, (connections, size, path) in LOADS.items():
        rate, seconds, results = measure(connections, size, path)
        answered = [took for status, took in results if status == 200]
        assert {status for status, _ in results} <= {200, 503}
        row(
            *(name, connections, f"{rate:,.0f}", f"{rate / alone:.0%}"),
            *(f"{len(answered) * size / seconds:,.0f}", f"{1000 * np.median(answered):,.0f}"),
            len(results) - len(answered),
        )


def main():
    parts = {part.__name__: part for part in (visible, load)}
    parser = argument_parser(__doc__, messages=1_500_000)
    parser.add_argument("--seconds", type=int, default=10, help=f"of each of {ROUNDS} rounds")
    parser.add_argument("--checkpoint-every", default="3s", help="keep it under --seconds")
    parser.add_argument("parts", nargs="*", help=f"some of: {', '.join(parts)}")
    given = parser.parse_args()
    with scratch_broker() as (broker, folder):
        for name in given.parts or parts:
            parts[name](given, broker.bootstrap, folder)


if __name__ == "__main__":
    main()
