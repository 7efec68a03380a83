"""Workers in a consumer group, which share one model through its topic."""

import itertools
import logging
import math
import os
import tempfile
import time
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from streamnb.consumers.batch import Batch
from streamnb.consumers.daemon.bases import next_base, write_base
from streamnb.consumers.daemon.changelog import read_changes, write_changes
from streamnb.consumers.daemon.keys import KeyCheck
from streamnb.consumers.daemon.model_log import (
    Base,
    Delta,
    ModelLog,
    ensure_lasting_topic,
    read_model_log,
    write_entry,
)
from streamnb.consumers.daemon.start import check_offsets, check_topics, choose_start
from streamnb.consumers.daemon.state import lock_folder
from streamnb.consumers.daemon.worker import Job, Worker
from streamnb.consumers.kafka.client import TIMEOUT, Client, Committed, Interrupted
from streamnb.consumers.kafka.records import Offsets, Partition, nest, reached, unnest
from streamnb.consumers.kafka.step import Step
from streamnb.consumers.kafka.topics import parse_moment
from streamnb.consumers.labels.rollbacks import latest_rollback
from streamnb.consumers.learner import Learner
from streamnb.consumers.outcome import Outcome
from streamnb.errors import SettingsError, StreamnbError
from streamnb.spans import parse_duration

log = logging.getLogger("streamnb")

_JOIN_SECONDS = 1.0
_DELTAS_PER_BASE = 8
_SMALLEST_LOG_BYTES = 8 * 2**20
_DELETION_DELAY = 5.0
"""Seconds for the others to read past what a new base replaces, so that they need not rebuild."""
_TRIM_SECONDS = 600.0


@contextmanager
def scratch_folder(state: Path | None) -> Iterator[Path]:
    """Where waiting messages are cached: in --state if there is one."""
    if state is None:
        with tempfile.TemporaryDirectory(prefix="streamnb-") as folder:
            yield Path(folder, "waiting")
        return
    lock = lock_folder(state)
    try:
        yield state / "waiting"
    finally:
        os.close(lock)


class Member(Worker):
    """What learners and followers share: partitions from the group, a model from the topic."""

    def __init__(self, job: Job, client: Client, scratch: Path) -> None:
        super().__init__(job, client)
        assert self.options.group and self.options.model_topic
        self.group, self.model_topic = self.options.group, self.options.model_topic
        self.scratch = scratch
        self.assigned = False

    @abstractmethod
    def take_over(
        self, partitions: list[Partition], committed: dict[Partition, Committed]
    ) -> Offsets:
        """Get ready to work on `partitions`. Returns where to start in them."""

    @abstractmethod
    def new_learner(self) -> Learner: ...

    def read_log(self) -> None:
        self.log = self.own(ModelLog(self.client, self.model_topic))
        self.log.catch_up()

    def join_group(self) -> None:
        """Only once the model is built, so that the group never waits for that."""
        self.log.model = self.job.model.build(self.log.model)
        self.log.live = True
        self.learner = self.new_learner()
        self.on_close(lambda: self.learner.close())
        # The same id in every session, so that each aborts what the last left open.
        writer_id = None if self.options.at_least_once else f"{self.group}-{self.job.name}"
        self.writer = self.own(self.client.writer(writer_id))
        self.reader = self.own(self.client.reader(self.group, self.options.inputs))

    def attend(self) -> bool:
        if not self.assigned:
            partitions = self.reader.join(_JOIN_SECONDS)
            if partitions is None:
                return False
            if not set(partitions) <= set(self.partitions):
                raise Interrupted("the topics have gained partitions")
            # This waits out any transaction in which a last owner could still commit.
            committed = self.client.committed(self.group, partitions)
            self.start_feed(self.take_over(partitions, committed))
            self.assigned = True
            numbers = sorted({partition.number for partition in partitions})
            log.info("Took partitions %s.", ", ".join(map(str, numbers)) or "none")
        self.log.poll()
        assert self.log.base
        self.job.tracker.checkpointed(self.log.base.time, self.log.base_bytes)
        return True

    def rebalanced(self) -> None:
        self.assigned = False


class GroupWorker(Member):
    def restore(self) -> None:
        self.dead_letter = self.dead_letter or f"{self.model_topic}.rejected"
        self._changelog = f"{self.model_topic}.waiting"
        self._way_on = (
            "export the model, and start a new --model-topic with --load and --start-at earliest"
        )
        self._serial = itertools.count()
        self._next_base = self._trimmed = -math.inf
        self._waiting_at: Offsets | None = None
        self._keys = self._prepare_labels() if self.options.labels_topic else None
        ensure_lasting_topic(self.client, self.model_topic, 1, like=self.topics[0])
        # Asked before the log is read: if it is then empty, no worker of ours committed these.
        committed = self.client.committed(self.group, self.partitions, settled=False)
        self.read_log()
        if self.log.base is None:
            self._write_first_base(committed)
            self.log.catch_up()
        base = self.log.require_base()
        if base.group != self.group:
            raise SettingsError(
                f"topic {self.model_topic} belongs to group {base.group}: "
                "join that group, or follow its model with --no-learn"
            )
        added = {topic.name for topic in self.topics} - base.topic_ids.keys()
        if changed := self.job.first_change(base.reading) or (added and "--topic"):
            raise SettingsError(
                f"{changed} disagrees with the group on topic {self.model_topic}: give every "
                "worker the same, or export the model and --load it into a new --model-topic"
            )
        check_topics(self.topics, base.topic_ids, self._way_on)
        self.publish_from = unnest(base.publish_from)
        self.join_group()

    def new_learner(self) -> Learner:
        waiting = self.scratch if self.options.labels_topic else None
        return Learner(self.log.model, self.job.stream, waiting=waiting, share=True)

    def _prepare_labels(self) -> KeyCheck:
        if len({topic.size for topic in self.topics}) > 1:
            sizes = ", ".join(f"{topic.name} has {topic.size}" for topic in self.topics)
            raise StreamnbError(
                f"messages and labels must be partitioned alike to be joined in a group: {sizes}"
            )
        size = self.topics[0].size
        ensure_lasting_topic(self.client, self._changelog, size, like=self.topics[0])
        # With one partition, a label cannot go astray.
        checked = self.options.inputs if size > 1 else []
        return KeyCheck(checked, size, self.job.stream.id, self.job.decode)

    def _write_first_base(self, committed: dict[Partition, Committed]) -> None:
        if committed and not self.job.model.load:
            raise StreamnbError(
                f"group {self.group} has committed offsets, but topic {self.model_topic} has no "
                "model: name the --model-topic that goes with it, --load its model, "
                "or choose a new --group"
            )
        state = self.options.state
        if state and (state / "model.snb").exists() and not self.job.model.load:
            raise SettingsError(
                f"{state} holds a lone worker's model: add --load {state / 'model.snb'} to move "
                "it to the group, or give another --state"
            )
        model = self.job.model.build()
        start = choose_start(self.client, self.topics, self.options, model, committed)
        base = Base(
            group=self.group,
            reading=self.job.reading,
            topic_ids={topic.name: topic.id for topic in self.topics},
            offsets=nest(start.offsets),
            publish_from=nest(start.publish_from),
            model=memoryview(model.to_bytes()),
            time=time.time(),
        )
        self._write_base(base, keep=True)

    def take_over(
        self, partitions: list[Partition], committed: dict[Partition, Committed]
    ) -> Offsets:
        # The deltas' offsets rule: they say what the model holds, and they never expire.
        self.log.catch_up()
        known = self.client.offsets(partitions, "earliest") | self.log.offsets
        offsets = {partition: known[partition] for partition in partitions}
        check_offsets(self.client, offsets, self._way_on)
        assert self.log.base
        self.on_trial = not self.log.base.until and not self.log.delta_bytes
        if self.options.labels_topic and offsets != self._waiting_at:
            self._restore_waiting(sorted({partition.number for partition in partitions}))
            self._waiting_at = dict(offsets)
        return offsets

    def _restore_waiting(self, numbers: list[int]) -> None:
        self.learner.close()
        self.learner = self.new_learner()
        assert self.learner.waiting
        self.clock = 0.0
        mine = [Partition(self._changelog, number) for number in numbers]
        for change in read_changes(self.client, mine):
            self.learner.waiting.apply(change)
            self.job.tracker.turn(self.learner, 0)

    def process(self, batch: Batch) -> Outcome:
        if self._keys:
            self._keys.check(batch)
        return super().process(batch)

    def record(self, step: Step, outcome: Outcome, rejects: list[bytes]) -> str:
        if self.learner.waiting:
            write_changes(self.writer, self._changelog, self.learner.waiting.take_changes())
            self._waiting_at = dict(self.feed.positions)
        learned = self.learner.take_delta()
        if learned or step.ranges:
            data, notes = memoryview(learned) if learned else None, self.log.model.notes
            delta = Delta(nest(step.ends), self.clock, data, latest_rollback(notes))
            entry_id = f"{self.log.own_prefix}-{next(self._serial)}"
            write_entry(self.writer, self.model_topic, delta, entry_id)
        return ""

    def attend(self) -> bool:
        if not super().attend():
            return False
        # One worker's commit shows that the set-up is sound.
        self.on_trial = self.on_trial and not self.log.delta_bytes
        if not self.is_saving() and self._base_is_due():
            self._next_base = time.monotonic() + 2 * _DELETION_DELAY
            self.save_in_background(self._replace_base, False)
        if (
            self.options.labels_topic
            and self.clock
            and time.monotonic() > self._trimmed + _TRIM_SECONDS
        ):
            self._trimmed = time.monotonic()
            self._trim_changelog()
        return True

    def abandon(self) -> None:
        log.warning(
            "Topic %s keeps these settings: to try others, name a new --model-topic.",
            self.model_topic,
        )

    def _writes_bases(self) -> bool:
        return self.assigned and self.partitions[0] in self.feed.positions

    def _base_is_due(self) -> bool:
        assert self.log.base
        if not self._writes_bases() or time.monotonic() < self._next_base:
            return False
        large = max(_DELTAS_PER_BASE * self.log.base_bytes, _SMALLEST_LOG_BYTES)
        old = time.time() > self.log.base.time + self.options.checkpoint_seconds
        return self.log.delta_bytes > (0 if old else large)

    def _replace_base(self, stopping: bool) -> None:
        """A base is built from the committed log alone: the live model may hold more."""
        try:
            committed = read_model_log(self.client, self.model_topic)
            if not committed.delta_bytes:
                return
            base = next_base(committed)
            last_kept = max((copy.time for copy in base.history), default=0.0)
            self._write_base(
                base, stopping or base.time > last_kept + self.options.checkpoint_seconds
            )
            self.closing.wait(0 if stopping else _DELETION_DELAY)
            self.client.delete_before({Partition(self.model_topic, 0): base.keep_from})
        except Interrupted as error:
            log.warning("A base snapshot was put off: %s", error)

    def _write_base(self, base: Base, keep: bool) -> None:
        reach = parse_duration(self.options.keep_checkpoints) if keep else None
        write_base(self.client, self.model_topic, base, f"{self.group}-{self.job.name}-base", reach)

    def _trim_changelog(self) -> None:
        """Nothing written two waits before the stream's clock can be waiting still."""
        mine = {Partition(self._changelog, partition.number) for partition in self.feed.positions}
        before = self.clock - 2 * self.job.label_wait - _TRIM_SECONDS
        self.client.delete_before(self.client.offsets(mine, before))

    def finished(self) -> bool:
        """Not until the whole group is, since a partition of a dead worker may yet come here."""
        stop_at = self.job.stop_at
        if stop_at is None or not self.feed.finished:
            return False
        others = [p for p in stop_at if self.log.offsets.get(p, 0) < stop_at[p]]
        unread = [partition for partition in others if partition not in self.log.offsets]
        return reached(self.client.offsets(unread, "earliest"), {p: stop_at[p] for p in others})

    def save(self) -> None:
        writes_bases = self._writes_bases()
        self.closing.set()
        self.reader.close()  # The others need not wait for the base.
        self.is_saving(wait=True)
        if writes_bases:
            self._replace_base(True)


class Follower(Member):
    """Classifies with the shared model. Its own group's offsets are all the state it has."""

    def restore(self) -> None:
        self.dead_letter = self.dead_letter or f"{self.model_topic}.rejected-by-followers"
        if self.job.model.load:
            raise SettingsError("--load would be ignored by a follower of --model-topic")
        deadline = time.monotonic() + TIMEOUT  # It may have been started along with the workers.
        while not self.client.topic(self.model_topic) and time.monotonic() < deadline:
            time.sleep(0.2)
        self.read_log()
        while self.log.base is None and time.monotonic() < deadline:
            self.log.poll(0.2)
        if self.log.require_base().group == self.group:
            raise SettingsError(
                f"a --no-learn follower needs a group of its own: in {self.group} it would "
                "take partitions whose labels nobody then learns"
            )
        self._first = self.client.offsets(
            self.partitions, parse_moment(self.options.start_at or "earliest")
        )
        self.publish_from = {}
        self.join_group()
        self._asked = -math.inf
        self._done = False

    def new_learner(self) -> Learner:
        return Learner(self.log.model, self.job.stream, learn=False)

    def take_over(
        self, partitions: list[Partition], committed: dict[Partition, Committed]
    ) -> Offsets:
        offsets = {p: committed[p].offset if p in committed else self._first[p] for p in partitions}
        check_offsets(self.client, offsets, "choose a new --group")
        if new := [partition for partition in partitions if partition not in committed]:
            if self.options.start_at:  # Or a restart would look that place up anew.
                self.writer.stage(self.reader, offsets)
                self.writer.commit()
            self.on_trial = len(new) == len(partitions)
        return offsets

    def record(self, step: Step, outcome: Outcome, rejects: list[bytes]) -> str:
        return ""

    def finished(self) -> bool:
        stop_at = self.job.stop_at
        if stop_at is None or not self.feed.finished:
            return False
        if time.monotonic() > self._asked + _JOIN_SECONDS:
            self._asked = time.monotonic()
            committed = self.client.committed(self.group, self.partitions, settled=False)
            offsets = self._first | {partition: at.offset for partition, at in committed.items()}
            self._done = reached(offsets | self.feed.positions, stop_at)
        return self._done

    def save(self) -> None:
        """A follower has nothing to save."""
