"""The in-process cluster with what a real one adds: timeouts, elections, compaction and errors."""

from collections import Counter
from dataclasses import dataclass

from streamnb.consumers.kafka import memory
from streamnb.consumers.kafka.client import TIMEOUT
from streamnb.consumers.kafka.connection import ConnectionOptions
from streamnb.errors import Interrupted
from tests.simulation.scheduler import Killed, SimulatedCondition

UPSTREAM = "upstream"
"""Starts the ids of the input's producers, whose transactions may stay open for long."""


class Cluster(memory.MemoryClient):
    def __init__(self, clock, chance):
        super().__init__()
        self.clock, self.chance, self.changed = clock, chance, SimulatedCondition(clock)
        self.fetch_size = chance.choice([3, 20, 1000])
        self.error_rate = 0.0
        self.leaderless_until = {}
        self.happened = Counter()
        self._open_since = {}

    def has_leader(self, partition):
        return self.leaderless_until.get(partition, 0) <= self.clock.now

    def list_offsets(self, partitions, at):
        return super().list_offsets(list(filter(self.has_leader, partitions)), at)

    def fetch_ends(self, positions):
        ends = super().fetch_ends(positions).items()
        return {
            p: min(end, positions[p] + self.chance.randint(1, self.fetch_size)) for p, end in ends
        }

    def delete_before(self, offsets):
        for partition, offset in offsets.items():
            self.happened[f"trimmed {partition.topic}"] += offset > self.starts[partition]
        super().delete_before(offsets)

    def open_transactions(self):
        return {
            name: writer
            for name, writer in self.writers.items()
            if writer.transaction.first or writer.transaction.staged
        }

    def sweep(self):
        """Abort transactions that have timed out, expel silent members, and compact."""
        now = self.clock.now
        for name, writer in self.open_transactions().items():
            _, since = self._open_since.setdefault(
                id(writer.transaction), (writer.transaction, now)
            )
            if now > since + TIMEOUT and not name.startswith(UPSTREAM):
                self.happened["transaction timed out"] += 1
                writer.close()
        for group in list(self.groups.values()):
            for member in [m for m in group.members if now > m.process.silent_since + TIMEOUT]:
                self.happened["member expelled"] += 1
                member.close()
        for name, settings in self.settings.items():
            if settings["cleanup.policy"] == "compact":
                self._compact(self.topics[name].partitions[0])

    def _compact(self, partition):
        log, keys = self.logs[partition], set()
        for offset in reversed(range(self._offset(partition, "latest"))):
            if (record := log[offset]) and record.transaction.state == "committed":
                if record.key in keys:
                    log[offset] = None
                    self.happened["compacted"] += 1
                keys.add(record.key)


class Process:
    """What runs a daemon: it may be slow, freeze, or be killed at any call to Kafka or the disk."""

    def __init__(self, cluster, latency, is_reliable=False):
        self.cluster, self.latency, self.is_reliable = cluster, latency, is_reliable
        self.is_dead = False
        self.silent_since = float("inf")
        self.steps_to_live = self.steps_to_freeze = -1

    def kill(self):
        if not self.is_dead:
            self.is_dead, self.silent_since = True, self.cluster.clock.now

    def step(self, name):
        clock, chance = self.cluster.clock, self.cluster.chance
        self.steps_to_live, self.steps_to_freeze = self.steps_to_live - 1, self.steps_to_freeze - 1
        if self.steps_to_live == 0:
            self.cluster.happened[f"killed at {name}"] += 1
            self.kill()
        if self.is_dead:
            raise Killed
        if self.steps_to_freeze == 0:
            self.silent_since = clock.now
            clock.sleep(chance.uniform(1, 3 * TIMEOUT))
            self.silent_since = float("inf")
        clock.sleep(0.002 + self.latency * chance.random())


class _Remote:
    """A client, reader or writer as one process sees it: across a network that may fail."""

    _LOCAL = ("clock", "positions", "pause", "assign", "transaction")
    _IN_DOUBT = ("send", "stage", "commit", "create_topic", "delete_before")

    def __init__(self, target, process):
        self.target, self._process = target, process

    def close(self):
        if not self._process.is_dead:
            self.target.close()

    def __getattr__(self, name):
        found = getattr(self.target, name)
        if name in self._LOCAL or not callable(found):
            return found
        return lambda *given, **named: self._call(name, found, given, named)

    def _call(self, name, method, given, named):
        process, cluster = self._process, self._process.cluster
        process.step(name)
        rate = 0 if process.is_reliable else cluster.error_rate * (5 if name == "commit" else 1)
        fails = cluster.chance.random() < rate
        if fails and not (name in self._IN_DOUBT and cluster.chance.random() < 0.5):
            raise Interrupted(f"cannot {name}: the connection was lost")
        if name == "send" and not all(map(cluster.has_leader, cluster.topics[given[0]].partitions)):
            raise Interrupted(f"cannot write to topic {given[0]}: a partition has no leader")
        result = method(*(getattr(each, "target", each) for each in given), **named)
        if name in ("reader", "writer"):
            result.process = process
            return _Remote(result, process)
        if name in self._IN_DOUBT:
            process.step(f"the answer to {name}")
        if fails:
            cluster.happened[f"{name} in doubt"] += 1
            raise Interrupted(f"cannot {name}: the answer was lost")
        return result


@dataclass(repr=False)
class Connection(ConnectionOptions):
    process: Process = None

    def connect(self):
        return _Remote(self.process.cluster, self.process)
