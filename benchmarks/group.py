"""Three workers on twelve partitions: exactness through faults, accuracy, and costs."""

import itertools
import signal
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial

import msgspec

from benchmarks.crashes import real_messages
from benchmarks.daemon import numbered, scratch_broker
from benchmarks.timing import TEXT, read_set, run_parts, table, timed
from streamnb.consumers.kafka.connection import ConnectionOptions
from streamnb.consumers.options.model import DEFAULT_MODEL, ModelOptions
from streamnb.consumers.pipeline.learner import Learner
from streamnb.consumers.stream.fields import id_key
from streamnb.models.delta import apply_delta
from tests.support.generated import generated_text
from tests.support.group_faults import PARTITIONS, WORKERS, Workers, survive
from tests.support.kafka import (
    CLIENTS,
    daemon,
    fill,
    new_name,
    objects_of,
    running,
)
from tests.support.streams import batch_of

MESSAGES = 500_000
FAULTS = ["kill", "freeze", "join", "kill in a commit", "freeze in a commit"] * 4
FAULTS[12] = "broker restart"


def faults(data, clients=CLIENTS):
    messages = real_messages(data, MESSAGES)
    row = table("A group through faults", "client", "messages", "faults", "result", "seconds")
    for kind in clients:
        with scratch_broker() as (broker, folder):
            started = time.perf_counter()
            survive(FAULTS, broker, kind, messages, folder, batch_bytes=100_000)
            seconds = f"{time.perf_counter() - started:.0f}"
            row(kind, f"{MESSAGES:,}", len(FAULTS), "count for count, exactly once", seconds)


def accuracy(data, sets=TEXT, clients=CLIENTS):
    row = table(
        f"Accuracy of the {DEFAULT_MODEL} model, fed over a minute",
        "set",
        "client",
        "one worker",
        "three",
        "difference",
    )
    with scratch_broker() as (broker, folder):
        for name in sets:
            rows = read_set(data, name)
            messages = list(numbered(rows, len(rows)))
            for kind in clients:
                with (
                    Workers(broker, kind, folder, DEFAULT_MODEL, lone=True) as lone,
                    Workers(broker, kind, folder, DEFAULT_MODEL) as group,
                    ThreadPoolExecutor() as threads,
                ):
                    lone.start()
                    group.start(WORKERS)
                    one, three = threads.map(partial(_accuracy_of, messages), (lone, group))
                row(name, kind, f"{one:.2f}", f"{three:.2f}", f"{three - one:+.2f}")


def _accuracy_of(messages, workers):
    workers.feed_slowly(messages, 60)
    workers.catch_up()
    with workers.client() as client:
        predictions = objects_of(client, workers.output)
    return (
        100
        * sum(p["prediction"] == messages[p["id"]]["label"] for p in predictions)
        / len(messages)
    )


def cpu(data):
    """Counted from when the workers are ready and warm until a backlog is committed and merged."""
    messages, patient = real_messages(data, MESSAGES), ["-Xsession.timeout.ms=120000"]
    row = table(
        "CPU microseconds a message",
        "client",
        "model",
        "lone worker",
        "in a group of three",
        "more",
    )
    with scratch_broker() as (broker, folder):
        for kind, model in itertools.product(CLIENTS, ("multinomial", DEFAULT_MODEL)):
            costs = []
            for size in (1, WORKERS):
                with Workers(broker, kind, folder, model, lone=size == 1, extra=patient) as workers:
                    workers.start(size)
                    workers.feed(messages[:2000])
                    workers.catch_up()
                    # Held still while the backlog is written, so that both meet the same one.
                    for worker in workers.running:
                        worker.signal(signal.SIGSTOP)
                    workers.feed(messages)
                    before = workers.cpu_seconds()
                    for worker in workers.running:
                        worker.signal(signal.SIGCONT)
                    workers.catch_up()
                    time.sleep(0.3)
                    costs.append((workers.cpu_seconds() - before) / MESSAGES * 1e6)
            row(
                kind, model, f"{costs[0]:.2f}", f"{costs[1]:.2f}", f"{costs[1] / costs[0] - 1:+.0%}"
            )


def visibility(data):
    row = table(
        "From a message's arrival until all three workers have learned it",
        "client",
        "median ms",
        "most of 50",
    )
    with scratch_broker() as (broker, _), ExitStack() as stack:
        for kind in CLIENTS:
            connection, topic = ConnectionOptions(broker.bootstrap, kind), new_name()
            fill(broker.bootstrap, topic, [], PARTITIONS)
            shared = {"group": topic, "model_topic": f"{topic}-model", "until_end": False}
            workers = [daemon(connection, topic, **shared) for _ in range(WORKERS)]
            for worker in workers:
                stack.enter_context(running(worker))
            writer = stack.enter_context(
                closing(stack.enter_context(closing(connection.connect())).writer())
            )
            time.sleep(5)  # For the group to become stable.
            delays = []
            for count, message in enumerate(read_set(data, "sms_spam")[:50], 1):
                started = time.perf_counter()
                writer.send(topic, [msgspec.json.encode(message)], [id_key(count)])
                writer.commit()
                while any(worker.learner.model.learned < count for worker in workers):
                    time.sleep(0.005)
                delays.append(1000 * (time.perf_counter() - started))
            stack.close()
            row(kind, f"{statistics.median(delays):.0f}", f"{max(delays):.0f}")


def traffic(data):
    """The size of a delta and the cost of merging it, which need no broker."""
    row = table(
        "Deltas",
        *(
            "set",
            "model",
            "messages in it",
            "bytes",
            "bytes a message",
            "ms to merge",
            "µs a message",
        ),
    )
    for name, model in itertools.product(
        ("sms_spam", "ag_news_test", "generated"), ("multinomial", DEFAULT_MODEL)
    ):
        rows = generated_text(100_000) if name == "generated" else read_set(data, name)
        for size in (100, 500, 5000, 50_000) if name == "generated" else (100, 5000):
            learner, other = (
                Learner(ModelOptions(model=model).build(), share=True),
                ModelOptions(model=model).build(),
            )
            for part in (rows[size:], rows[:size]):
                learner.process(batch_of(part))
                delta = learner.delta.take()
                apply_delta(other, delta)
            merge = min(timed(partial(apply_delta, other, delta)).wall for _ in range(5))
            row(
                name,
                model,
                f"{size:,}",
                f"{len(delta):,}",
                f"{len(delta) / size:.0f}",
                f"{merge * 1e3:.2f}",
                f"{merge / size * 1e6:.2f}",
            )


if __name__ == "__main__":
    run_parts(__doc__, faults, accuracy, cpu, visibility, traffic)
