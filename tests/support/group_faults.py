"""Takes a group through kills, freezes and joins, and checks that it loses nothing."""

import random
import signal
import time
from contextlib import ExitStack, closing, suppress

import msgspec
import psutil

from streamnb.consumers.kafka.connection import ConnectionOptions
from streamnb.consumers.stream.fields import id_key
from streamnb.errors import Interrupted
from tests.support.kafka import (
    assert_each_predicted_once,
    assert_same_model,
    eventually,
    export_model,
    fill,
    flags,
    learned_from,
    new_name,
)
from tests.support.launcher import Process

WORKERS, PARTITIONS = 3, 12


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
                keys = [id_key(message["id"]) for message in some]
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
                eventually(lambda victim=victim: victim.frozen)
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
