"""One run: real daemons on a simulated cluster, with all else drawn from a seed."""

import os
import random
import secrets
import tempfile
import uuid
from pathlib import Path

import pytest

from streamnb.consumers import Daemon
from streamnb.consumers.daemon import rollback
from streamnb.consumers.stream.offsets import Partition
from streamnb.errors import Interrupted, StreamnbError
from tests.simulation.checks import check_run
from tests.simulation.cluster import Cluster, Connection, Process
from tests.simulation.producer import Producer
from tests.simulation.recorder import Recorder, have_read
from tests.simulation.scheduler import Killed, SimulatedClock
from tests.simulation.workload import CLASSES, WAIT, Event, draw_events, text_for

START = 1_750_000_000.0
_PATIENCE = 900
_LIMITS = {
    "kafka.feed.BATCH_BYTES": [700, 3000, 20_000],
    "kafka.feed.BUFFER_BYTES": [2000, 50_000],
    "pipeline.planning.BATCH_MEMORY": [500, 4000, 30_000, 2**25],
    "labels.join.index._BUNDLE_RECORDS": [2, 5, 32],
    "daemon.group.changelog._FRAGMENT_BYTES": [60, 400],
    "daemon.group.model_log._PIECE_BYTES": [300, 2000],
    "daemon.group.worker._SMALLEST_LOG_BYTES": [0, 50_000],
    "daemon.group.worker._DELETION_DELAY": [1, 5],
    "daemon.group.worker._TRIM_SECONDS": [1],
    "daemon.retention._NEWEST": [2],
    "daemon.worker.POLL_SECONDS": [0.3, 1, 1],
    "pipeline.running._FOLLOWED_STEPS": [2, 2048],
    "pipeline.planning._FEW_ROWS": [1],
    "pipeline.learner._RESERVED_ROWS": [1],
    "pipeline.learner._RESERVED_TERMS": [1],
}
_FAULTS = "kill", "kill", "freeze", "fence", "leader", "leave", "join", "join", "rollback"
_NO_MODEL_YET = "holds no model yet", "topic model does not exist"
_FOLLOWER = {"topic": "in", "output": "followed", "group": "followers", "model_topic": "model"}


def simulate(seed):
    """Run one seed and check it. Return a count of the things that happened."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patches:
        scenario = Scenario(seed, Path(folder), patches.setattr)
        try:
            scenario.run()
            check_run(scenario)
        except Exception as error:
            error.add_note(f"Repeat it with: python -m tests.simulation --first {seed} --seeds 1")
            raise
        finally:
            scenario.tear_down()
    return +scenario.cluster.happened


class Running:
    """A daemon in its process."""

    def __init__(self, scenario, settings):
        cluster = scenario.cluster
        self.process = Process(cluster, scenario.chance.choice([0.005, 0.03, 0.15]))
        connection = Connection("simulated", process=self.process)
        self.daemon = Daemon(connection, clock=cluster.clock, status_every="1d", **settings)
        self.process.daemon = self.daemon
        self.must_read = scenario.producer.readable() if settings.get("until_end") else []
        self.is_leaving = bool(settings.get("until_end"))
        self.finished = cluster.clock.spawn(self.daemon.run, self.process)

    def stop(self):
        self.must_read, self.is_leaving = [], True
        self.daemon.stop()


class Scenario:
    def __init__(self, seed, folder, patch):
        chance = self.chance = random.Random(seed)
        names = random.Random(seed)
        patch(secrets, "token_hex", lambda size: names.randbytes(size).hex())
        patch(uuid, "uuid4", lambda: uuid.UUID(bytes=names.randbytes(16)))
        self.clock = SimulatedClock(chance, START)
        self.cluster = Cluster(self.clock, chance)
        self.state, self._patch = folder / "state", patch
        self.most_workers = chance.choice([0, 0, 1, 2, 3])
        """0 for a lone worker with a state folder."""
        self.has_follower = self.most_workers and chance.random() < 0.3
        self.settings = self._draw_settings()
        self.has_odd_timestamps = chance.random() < 0.6
        events = draw_events(
            chance, START, "labels_topic" in self.settings, self.has_odd_timestamps
        )
        self.producer = Producer(self.cluster, events, self.most_workers, chance.random() < 0.25)
        self._may_roll_back = chance.random() < 0.4
        self._until_end_share = chance.choice([0, 0, 0.5])
        size = chance.randint(1, 4)
        self.cluster.create_topic("in", size, {})
        self.cluster.create_topic("labels", size if self.most_workers else chance.randint(1, 3), {})
        self.probes, self.everyone, self._workers, self._followers = [], [], [], []
        self._tasks, self._is_over = [], False

        for name, choices in _LIMITS.items():
            patch(f"streamnb.consumers.{name}", chance.choice(choices))
        patch(os, "fsync", lambda _: (process := self.clock.task.process) and process.step("fsync"))
        self.commits = Recorder(self.cluster, patch)

    def _draw_settings(self):
        chance, settings = self.chance, {"topic": "in", "output": "out"}
        settings["model"] = chance.choice(["multinomial"] * 5 + ["adaptive"])
        settings["checkpoint_every"] = chance.choice(["6s", "20s", "1h"])
        if chance.random() < 0.15:
            settings["max_terms"] = 20
        if chance.random() < 0.8:
            settings |= {"labels_topic": "labels", "label_wait": f"{WAIT}s"}
            settings["default_label"] = chance.choice([None, "silent"])
        if self.most_workers:
            return settings | {"group": "workers", "model_topic": "model"}
        return settings | {"state": self.state, "dead_letter": chance.choice([None, "rejected"])}

    def run(self):
        self.producer.write_due()
        self._tasks += map(self.clock.spawn, (self._sweep, self._produce))
        self.cluster.error_rate = self.chance.choice([0, 0.002, 0.01])
        while not self.producer.is_done:
            self._supervise()
            self._strike()
            self.clock.sleep(self.chance.expovariate(1 / self.chance.choice([0.5, 5])))
        self._calm_down()
        self._probe()
        for running in self.everyone:
            running.stop()
        self._wait(
            "the daemons to stop", lambda: all(r.finished.done() for r in self.everyone), False
        )
        self._bury()

    def tear_down(self):
        self._is_over = True
        for running in self.everyone:
            running.process.kill()
        futures = [running.finished for running in self.everyone] + self._tasks
        self.clock.block(lambda: all(future.done() for future in futures))

    def _strike(self):
        chance, cluster = self.chance, self.cluster
        victim, fault = chance.choice(self._workers + self._followers), chance.choice(_FAULTS)
        if fault == "kill":
            victim.process.steps_to_live = chance.randint(1, chance.choice([30, 150]))
        elif fault == "freeze":
            victim.process.steps_to_freeze = chance.randint(1, 100)
        elif fault == "fence":
            for writer in list(cluster.writers.values()):
                if getattr(writer, "process", None) is victim.process:
                    writer.close()
        elif fault == "leader":
            partition = chance.choice(list(cluster.logs))
            cluster.leaderless_until[partition] = self.clock.now + chance.uniform(1, 12)
        elif fault == "leave":
            victim.stop()
        elif fault == "join" and len(self._workers) < self.most_workers:
            self._start_worker()
        elif fault == "rollback" and self._may_roll_back:
            self._roll_back(chance.uniform(START, self.clock.now))

    def _roll_back(self, to):
        copies, read_archived = [], rollback.read_archived

        def reading_kept(*given):
            copies.append(read_archived(*given))
            return copies[-1]

        self._patch(rollback, "read_archived", reading_kept)
        try:
            if self.most_workers:
                operator = Connection("simulated", process=Process(self.cluster, 0.1, True))
                restored = rollback.roll_back_group(operator.connect(), "model", to)
            else:
                self._workers[0].stop()
                self._wait("a stop", self._workers[0].finished.done, False)
                restored = rollback.roll_back_state(self.state, to, self.clock)
        except StreamnbError as error:
            refusals = "no checkpoint", "did not stop cleanly", "not the --state", *_NO_MODEL_YET
            if not isinstance(error, Interrupted) and not any(r in str(error) for r in refusals):
                raise
        else:
            self._may_roll_back = False
            self.cluster.happened["rolled back"] += 1
            self.rolled_back_to = restored.time, copies[0].until if copies else None

    def _calm_down(self):
        """End the faults, and wait until the daemons have nothing left to do."""
        cluster, written, commits = self.cluster, self.producer.written, self.commits.by_learners
        cluster.error_rate = self._until_end_share = 0
        for running in self.everyone:
            running.process.steps_to_live = running.process.steps_to_freeze = -1
        self._wait("every record to be read", lambda: have_read(commits, written))
        last_wait_ends = self.clock.now + 3 * WAIT * self.has_odd_timestamps + WAIT

        def have_waits_ended():
            ended = {p for c in commits for p, at in c.read_until.items() if at > last_wait_ends}
            return ended.issuperset(cluster.topics["in"].partitions)

        def is_stable():
            processes = [getattr(w, "process", None) for w in cluster.open_transactions().values()]
            processes += [running.process for running in self._workers + self._followers]
            return (
                all(
                    r.daemon.status().ready and not r.is_leaving
                    for r in self._workers + self._followers
                )
                and all(
                    process.silent_since > self.clock.now for process in filter(None, processes)
                )
                and all(map(cluster.has_leader, cluster.logs))
            )

        if "labels_topic" in self.settings:
            self._wait("the waits to end", have_waits_ended)
        self._wait("the group to be stable", is_stable)
        if self.most_workers:
            end = len(cluster.logs[Partition("model", 0)])

            def have_all_deltas():
                daemons = [running.daemon for running in self._workers + self._followers]
                return all(d._worker and d._worker.model_log.position >= end for d in daemons)

            self._wait("every delta to be merged", have_all_deltas)

    def _probe(self):
        """Every worker now has the whole model, so these predictions owe nothing to timing."""
        for number in range(10_000, 10_006):
            text, now = text_for(self.chance, self.chance.choice(CLASSES)), self.clock.now
            probe = Event("in", now, number, text, timestamp=int(now * 1000))
            self.probes.append(self.producer.write(probe))
        self._wait("the probes", lambda: have_read(self.commits.by_learners, self.probes))
        if self.has_follower:
            messages = [place for place in self.producer.written if place[0].topic == "in"]
            self._wait("the follower", lambda: have_read(self.commits.by_followers, messages))

    def _supervise(self):
        """Start daemons as a service manager would, so that at least one of each kind runs."""
        self._bury()
        if not self._workers:
            self._start_worker()
        if self.has_follower and not self._followers:
            if self.chance.random() < 0.5 and not self.cluster.has_members("followers"):
                for key in [key for key in self.cluster.group_offsets if key[0] == "followers"]:
                    self.cluster.happened["offset expired"] += 1
                    del self.cluster.group_offsets[key]
            self._followers.append(Running(self, _FOLLOWER | {"no_learn": True}))
            self.everyone += self._followers

    def _start_worker(self):
        until_end = self.chance.random() < self._until_end_share
        self._workers.append(Running(self, self.settings | {"until_end": until_end}))
        self.everyone.append(self._workers[-1])

    def _bury(self):
        for kind in self._workers, self._followers:
            for running in [running for running in kind if running.finished.done()]:
                kind.remove(running)
                if (error := running.finished.exception()) is None:
                    self.cluster.happened["reached the end"] += bool(running.must_read)
                    assert have_read(self.commits.by_learners, running.must_read), "ended early"
                    continue
                excuses = _NO_MODEL_YET if kind is self._followers else ["nothing was committed"]
                if not isinstance(error, Killed | Interrupted) and not any(
                    e in str(error) for e in excuses
                ):
                    raise error

    def _wait(self, what, condition, supervised=True):
        deadline = self.clock.now + _PATIENCE
        while True:
            if supervised:
                self._supervise()
            if condition():
                return
            assert self.clock.now < deadline, f"gave up waiting for {what}"
            self.clock.sleep(1)

    def _sweep(self):
        while not self._is_over:
            self.cluster.sweep()
            self.clock.sleep(2)

    def _produce(self):
        while not (self.producer.is_done or self._is_over):
            self.clock.sleep(self.producer.write_due() - self.clock.now)
