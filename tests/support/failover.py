"""Takes both clients, alone and as a group, through faults on three brokers, all at once."""

import itertools
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import msgspec

from streamnb import load
from streamnb.consumers.kafka.client import MIN_IN_SYNC
from streamnb.consumers.kafka.connection import ConnectionOptions
from streamnb.consumers.kafka.range import read_specs
from streamnb.consumers.kafka.topics import find_topic, partitions_of
from streamnb.errors import Interrupted
from tests.support.generated import generated_text
from tests.support.kafka import (
    CLIENTS,
    assert_each_predicted_once,
    eventually,
    export_model,
    flags,
    learned_from,
    new_name,
    rejects_in,
    tickets,
    values_of,
)
from tests.support.launcher import Process

BROKER_KILL, WORKER_KILL = "broker kill", "worker kill"
START, ROLLING_RESTART = "start in mid-failover", "rolling restart"
PARTITIONS, REPLICAS, IN_SYNC = 6, 3, "2"
PATIENCE = 600


class Stream:
    """Generated messages and their labels, cut into parts that are sent one after another.

    A label comes a few parts after its message, or before it. Some are repeated, corrected or
    retracted, and some messages get none. `classes` and `terms` are a plain count of the outcome.
    """

    def __init__(self, count, parts):
        chance = random.Random(0)
        self.count, self.classes, self.terms = count, Counter(), Counter()
        self.parts = [([], []) for _ in range(parts)]
        for number, row in enumerate(generated_text(count, vocabulary=20_000)):
            # A first letter keeps every word a word, and never a number.
            words = [f"w{word}" for word in row["text"].split()]
            part, truth = number * parts // count, row["label"]
            self.parts[part][0].append(_record(number, text=" ".join(words)))
            events = chance.choice(
                [
                    [(1, truth)],
                    [(5, truth)],
                    [(-1, truth)],
                    [(1, truth), (3, truth)],
                    [(1, "mistake"), (4, truth)],
                    [(2, truth), (3, None)],
                    [],
                ]
            )
            for delay, label in events:
                content = {"label": label} if label else {"retract": True}
                labels = self.parts[min(max(part + delay, 0), parts - 1)][1]
                labels.append(_record(number, **content))
            if events and events[-1][1]:
                self.classes[truth] += 1
                self.terms.update(zip(words, itertools.repeat(truth)))

    def check(self, model):
        snapshot = model.snapshot()
        words = snapshot.spell(snapshot.term_of_pair())
        labels = [snapshot.labels[label] for label in snapshot.terms.labels.tolist()]
        terms = zip(zip(words, labels, strict=True), snapshot.terms.counts.tolist(), strict=True)
        classes = {label: count for label, count in model.class_counts.items() if count}
        assert classes == self.classes, f"{classes} were learned, and not {self.classes}"
        assert {pair: count for pair, count in terms if count} == self.terms, "term counts differ"


def _record(number, **fields):
    return b"%d" % number, msgspec.json.encode({"id": number, **fields})


class Setup(ExitStack):
    """The processes of one lone worker, or of one group of `size`."""

    def __init__(self, bootstrap, kind, size, inputs, folder, batch_bytes):
        super().__init__()
        self.kind, self.size, self.running = kind, size or 1, []
        self.group = new_name()
        self.model_topic = size and f"{self.group}-model"
        self.output = f"{self.group}-out"
        self._folder, self._batch_bytes = folder / self.group, batch_bytes
        self._folder.mkdir()
        settings = {"bootstrap": bootstrap, "client": kind, "model": "multinomial"}
        settings |= {"topic": inputs[0], "labels_topic": inputs[1], "output": self.output}
        settings |= {"group": self.group} | ({"model_topic": self.model_topic} if size else {})
        self._arguments = ["run", *flags(settings)]
        self._serial = itertools.count()

    def __str__(self):
        return f"a group of {self.size}" if self.model_topic else "alone"

    def start(self):
        number = next(self._serial)
        state = self._folder / (f"state-{number}" if self.model_topic else "state")
        arguments, log = [*self._arguments, "--state", state], self._folder / f"{number}.log"
        worker = Process(arguments, log, batch_bytes=self._batch_bytes)
        self.running.append(self.enter_context(worker))

    def kill_one(self):
        self.check_alive()
        self.running.pop(0).kill()

    def check_alive(self):
        for worker in self.running:
            assert worker.process.poll() is None, f"{self.kind}, {self}:\n{worker.output}"

    def is_at_work(self):
        ready = "Took partitions" if self.model_topic else "Reading"
        return all(worker.has_logged(ready) for worker in self.running)

    def interruptions(self):
        logs = self._folder.glob("*.log")
        return sum(log.read_text().count("Going back to the last commit") for log in logs)

    def check(self, client, stream):
        """Raise unless the stopped workers left exact counts, and each prediction once."""
        created = [self.output]
        if self.model_topic:
            stream.check(export_model(client, self.model_topic))
            assert not values_of(client, f"{self.model_topic}.rejected")
            created += [self.model_topic + end for end in ("", ".waiting", ".history", ".rejected")]
        else:
            stream.check(load(self._folder / "state" / "model.snb"))
            assert not rejects_in(self._folder / "state")
        assert_each_predicted_once(client, self.output, stream.count)
        for name in created:
            assert find_topic(client, name).replicas == REPLICAS, name
            assert client.topic_settings(name)[MIN_IN_SYNC] == IN_SYNC, name

    def changelog_bytes(self, client):
        """Return the size of the committed records on the group's changelog of waiting messages."""
        partitions = find_topic(client, f"{self.model_topic}.waiting").partitions
        span = client.offsets(partitions, "earliest"), client.offsets(partitions, "written")
        steps = read_specs(client, *span)
        return sum(len(value) for _, runs in steps for run in runs for value in run.values)


class Trial(ExitStack):
    """The four set-ups at work on a cluster, and the faults that strike them."""

    def __init__(self, cluster, folder, group_size, batch_bytes):
        super().__init__()
        self._cluster, self._victims = cluster, itertools.cycle(cluster.nodes)
        self.client = self._connect("confluent")
        self._watcher = self._connect("kafka-python")  # It asks for offsets at less cost.
        self._inputs = [(name := new_name()), f"{name}-labels"]
        for topic in self._inputs:
            self.client.create_topic(topic, PARTITIONS, {MIN_IN_SYNC: IN_SYNC}, REPLICAS)
        self._partitions = partitions_of(find_topic(self.client, name) for name in self._inputs)
        self._writer = self.enter_context(closing(self.client.writer(timeout=PATIENCE)))
        self._sent = 0
        self.setups = [
            self.enter_context(
                Setup(cluster.bootstrap, kind, size, self._inputs, folder, batch_bytes)
            )
            for kind in CLIENTS
            for size in (None, group_size)
        ]
        self.backlogs = Counter()
        """For each set-up, how many faults began while it had records that it had not committed."""

    def _connect(self, kind):
        client = ConnectionOptions(self._cluster.bootstrap, kind).connect()
        return self.enter_context(closing(client))

    def run(self, stream, faults, report=lambda *_: None):
        """Send two parts of the stream for each fault: one just before it, and one during it."""
        parts = iter(stream.parts)
        learned_from(tickets(5))  # Or each worker might compile the kernels for itself.
        for setup in self.setups:
            for _ in range(setup.size):
                setup.start()
        self._catch_up()
        for fault in faults:
            self._cluster.heal()
            started = time.monotonic()
            self._send(*next(parts))
            self.backlogs.update(filter(self._is_behind, self.setups))
            with ThreadPoolExecutor(1) as thread:
                self._strike(fault, lambda: thread.submit(self._send, *next(parts))).result()
            self._catch_up()
            for setup in self.setups:
                while len(setup.running) > setup.size:
                    setup.running.pop(0).stop()
            report(fault, f"{time.monotonic() - started:.0f}")
        workers = [worker for setup in self.setups for worker in setup.running]
        for worker in workers:
            worker.signal(signal.SIGTERM)
        for worker in workers:
            worker.wait(timeout=120)
        for setup in self.setups:
            setup.check(self.client, stream)

    def _strike(self, fault, send_more):
        """Bring about a fault, and return what `send_more` returned once it was under way."""
        if fault == ROLLING_RESTART:
            sending = send_more()
            for node in self._cluster.nodes:
                node.stop()
                self._cluster.heal()
            return sending
        if fault != WORKER_KILL:
            (victim := next(self._victims)).kill()
        for setup in self.setups if fault != BROKER_KILL else ():
            if fault == WORKER_KILL or not setup.model_topic:
                setup.kill_one()
            setup.start()
        sending = send_more()
        if fault == BROKER_KILL:  # For the other fault, it stays dead until the work is done.
            victim.start()
        return sending

    def _send(self, *records_by_topic):
        for topic, records in zip(self._inputs, records_by_topic, strict=True):
            if records:
                keys, values = zip(*records, strict=True)
                self._writer.send(topic, values, keys)
        self._writer.commit()
        self._sent += sum(map(len, records_by_topic))

    def _is_behind(self, setup):
        committed = self._watcher.committed(setup.group, self._partitions, stable=False)
        return sum(at.offset for at in committed.values()) < self._sent

    def _catch_up(self):
        def done():
            time.sleep(0.2)
            for setup in self.setups:
                setup.check_alive()
            with suppress(Interrupted):
                return all(s.is_at_work() and not self._is_behind(s) for s in self.setups)

        eventually(done, PATIENCE)
