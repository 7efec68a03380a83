"""Three workers on twelve partitions: exactness through faults, accuracy, and costs."""

import itertools
import random
import signal
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial

import msgspec
import psutil

from benchmarks.crashes import assert_each_predicted_once, real_messages
from benchmarks.daemon import CLIENTS, fill, new_name, numbered, scratch_broker
from benchmarks.timing import TEXT, generated_text, read_set, run_parts, table, timed
from streamnb.consumers.cli.produce import key_of
from streamnb.consumers.daemon.group.model_log import export_model
from streamnb.consumers.kafka.client import Interrupted
from streamnb.consumers.kafka.connection import ConnectionOptions
from streamnb.consumers.options.stream import DEFAULT_MODEL, ModelOptions
from streamnb.consumers.pipeline.learner import Learner
from streamnb.persistence.delta import apply_delta
from tests.kafka.helpers import (
    assert_same_model,
    daemon,
    eventually,
    flags,
    learned_from,
    objects_of,
    running,
)
from tests.kafka.launcher import Process
from tests.support.streams import batch_of

WORKERS, PARTITIONS, MESSAGES = 3, 12, 500_000
FAULTS = ["kill", "freeze", "join", "kill in a commit", "freeze in a commit"] * 4
FAULTS[12] = "broker restart"


class Workers(ExitStack):
    """Processes that work on one topic: a group, or else a lone worker."""

    def __init__(self, broker, kind, folder, model, *, lone=False, extra=(), batch_bytes=None):
        super().__init__()
        self.broker, self.topic, self.running = broker, new_name(), []
        self._folder, self._batch_bytes = folder, batch_bytes
        fill(broker.bootstrap, self.topic, [], PARTITIONS)
        self.output, self.model_topic = f"{self.topic}-out", f"{self.topic}-model"
        settings = {"bootstrap": broker.bootstrap, "client": kind, "topic": self.topic}
        settings |= {"output": self.output, "model": model, "group": self.topic}
        settings |= {"state": folder / self.topic} if lone else {"model_topic": self.model_topic}
        self._arguments = ["run", *flags(settings), *extra]
        self._ready = "Reading" if lone else "Took partitions"

    def start(self, count=1, **fault):
        """Returns the last of them, once all are at work."""
        for _ in range(count):
            log = self._folder / f"{new_name()}.log"
            process = Process(self._arguments, log, batch_bytes=self._batch_bytes, **fault)
            self.running.append(self.enter_context(process))
        eventually(lambda: all(w.has_logged(self._ready) for w in self.running[-count:]), 300)
        return self.running[-1]

    def client(self):
        return closing(ConnectionOptions(self.broker.bootstrap, "confluent").connect())

    def feed(self, messages):
        fill(self.broker.bootstrap, self.topic, messages)

    def feed_slowly(self, messages, seconds):
        with self.client() as client, closing(client.writer()) as writer:
            started, ticks = time.monotonic(), int(seconds * 50)
            for tick in range(ticks):
                time.sleep(max(0, started + tick / 50 - time.monotonic()))
                some = messages[len(messages) * tick // ticks : len(messages) * (tick + 1) // ticks]
                keys = [key_of(message["id"]) for message in some]
                writer.send(self.topic, list(map(msgspec.json.encode, some)), keys)
                writer.commit()

    def catch_up(self):
        with self.client() as client:
            ends = client.offsets(client.topic(self.topic).partitions, "latest")

            def done():
                time.sleep(0.2)
                assert all(worker.process.poll() is None for worker in self.running), self.logs()
                committed = client.committed(self.topic, ends, stable=False)
                return all(committed.get(p, (0,))[0] == end for p, end in ends.items())

            eventually(done, 300)

    def is_served(self):
        """A broker that has just started refuses requests for a moment."""
        with suppress(Interrupted), self.client() as client:
            return bool(client.offsets(client.topic(self.topic).partitions, "latest"))
        return False

    def logs(self):
        return "\n".join(worker.output for worker in self.running)

    def cpu_seconds(self):
        return sum(sum(psutil.Process(w.process.pid).cpu_times()[:2]) for w in self.running)

    def stop(self):
        for worker in self.running:
            worker.signal(signal.SIGTERM)
        for worker in self.running:
            worker.wait()


def survive(faults, broker, kind, messages, folder, batch_bytes, timeout=10, size=WORKERS):
    """Each fault strikes just after a share of the messages has arrived."""
    chance, share = random.Random(0), -(-len(messages) // len(faults))
    extra = [f"-X{name}.timeout.ms={timeout * 1000}" for name in ("session", "transaction")]
    with Workers(
        broker, kind, folder, "multinomial", extra=extra, batch_bytes=batch_bytes
    ) as group:
        group.start(size)
        for index, fault in enumerate(faults):
            victim = chance.choice(group.running)
            if fault.endswith("in a commit"):
                group.catch_up()
                # A zombie is fenced only at its offsets, and a corpse leaves them pending.
                step = "rejects written" if "freeze" in fault else "offsets staged"
                victim = group.start(die_at=step, freeze="freeze" in fault)
            group.feed(messages[index * share : (index + 1) * share])
            time.sleep(chance.random() / 20)
            if fault == "broker restart":
                broker.restart()
                eventually(group.is_served)
            elif fault == "join":
                group.start()
            elif "kill" in fault:
                if fault == "kill":
                    victim.signal(signal.SIGKILL)
                victim.wait(-signal.SIGKILL)
                group.running.remove(victim)
            else:
                if fault == "freeze":
                    victim.signal(signal.SIGSTOP)
                eventually(lambda: victim.frozen)
                group.catch_up()
                time.sleep(timeout + 1 if fault == "freeze" else 0)
                victim.signal(signal.SIGCONT)
            while len(group.running) > size:
                group.running.pop(0).stop()
            if len(group.running) < size:
                group.start()
        group.catch_up()
        group.stop()
        with group.client() as client:
            assert_same_model(export_model(client, group.model_topic), learned_from(messages), 0)
            assert_each_predicted_once(client, group.output, len(messages))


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
            time.sleep(5)  # For the group to settle.
            delays = []
            for count, message in enumerate(read_set(data, "sms_spam")[:50], 1):
                started = time.perf_counter()
                writer.send(topic, [msgspec.json.encode(message)], [key_of(count)])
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
                delta = learner.take_delta()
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
