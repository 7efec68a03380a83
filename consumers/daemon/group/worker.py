"""Workers in a consumer group, which share one model through its topic."""

import itertools
import math

from streamnb.consumers.daemon.group import model_log
from streamnb.consumers.daemon.group.bases import next_base, write_base
from streamnb.consumers.daemon.group.changelog import read_changes, write_changes
from streamnb.consumers.daemon.group.keys import KeyCheck
from streamnb.consumers.daemon.group.member import Member
from streamnb.consumers.daemon.group.model_log import Base, Delta, read_model_log, write_entry
from streamnb.consumers.daemon.start import StartGuards
from streamnb.consumers.kafka.batch_spec import BatchSpec
from streamnb.consumers.kafka.client import Committed
from streamnb.consumers.pipeline.outcome import Outcome
from streamnb.consumers.stream.batch import Batch
from streamnb.consumers.stream.offsets import Offsets, Partition, nest, reached, unnest
from streamnb.errors import Interrupted, SettingsError, StreamnbError
from streamnb.support.log import log
from streamnb.support.spans import parse_duration

_DELTAS_PER_BASE = 8
_SMALLEST_LOG_BYTES = 8 * 2**20
_DELETION_DELAY = 5.0  # Seconds for the others to read past what a new base replaces.
_TRIM_SECONDS = 600.0


class GroupWorker(Member):
    """Learns its own partitions, commits that as deltas, and merges the other workers' deltas."""

    def restore(self) -> None:
        self.dead_letter = self.dead_letter or f"{self.model_topic}.rejected"
        self._changelog, self._changelog_id = f"{self.model_topic}.waiting", ""
        self._guards = StartGuards(
            self.client,
            self.context,
            self.topics,
            no_model=f"topic {self.model_topic} has no model: name the --model-topic",
            other_group=f"topic {self.model_topic} belongs to group {{group}}: "
            "join that group, or follow its model with --no-learn",
            start_again="export the model, and start a new --model-topic with --load and "
            "--start-at earliest",
        )
        self._serial = itertools.count()
        self._next_base = self._trimmed = -math.inf
        self._cached: list[Partition] | None = None  # Their waiting messages are in the store.
        self._keys = self._prepare_labels() if self.options.labels_topic else None
        shared = model_log.ensure_lasting_topic(
            self.client, self.model_topic, 1, like=self.topics[0]
        )
        self.watched_topics.append(shared)
        # Asked before the log is read: if it is then empty, no worker of ours committed these.
        committed = self.client.committed(self.group, self.partitions, stable=False)
        self.read_log()
        if self.model_log.base is None:
            self._write_first_base(committed)
            self.model_log.catch_up()
        base = self.model_log.require_base()
        self._guards.check_group(base.group)
        self._check_agreement()
        self._guards.check_topics(base.topic_ids)
        if base.changelog_id not in ("", self._changelog_id):
            raise StreamnbError(
                f"topic {self._changelog} was deleted, and the waiting messages with it: to go on "
                "without them, export the model and --load it into a new --model-topic"
            )
        self.publish_from = unnest(base.publish_from)
        self.join_group()

    def _check_agreement(self) -> None:
        base = self.model_log.require_base()
        added = {topic.name for topic in self.topics} - base.topic_ids.keys()
        if changed := self.context.first_change(base.learning_options) or (added and "--topic"):
            raise SettingsError(
                f"{changed} disagrees with the group on topic {self.model_topic}: give every "
                "worker the same; or export the model and --load it into a new --model-topic, "
                "which starts with no waiting messages"
            )

    def _prepare_labels(self) -> KeyCheck:
        if len({topic.size for topic in self.topics}) > 1:
            sizes = ", ".join(f"{topic.name} has {topic.size}" for topic in self.topics)
            raise StreamnbError(
                f"messages and labels must be partitioned alike to be joined in a group: {sizes}"
            )
        size = self.topics[0].size
        changelog = model_log.ensure_lasting_topic(
            self.client, self._changelog, size, like=self.topics[0]
        )
        self.watched_topics.append(changelog)
        self._changelog_id = changelog.id
        # With one partition, a label cannot go astray.
        checked = self.options.inputs if size > 1 else []
        return KeyCheck(checked, size, self.context.stream.id, self.context.decode)

    def _write_first_base(self, committed: dict[Partition, Committed]) -> None:
        checkpoint, publish_from = self._guards.first_checkpoint(self.group, committed)
        state = self.options.state
        if state and (state / "model.snb").exists() and not self.context.model.load:
            raise SettingsError(
                f"{state} holds a lone worker's model: add --load {state / 'model.snb'} to move "
                "it to the group, or give another --state"
            )
        base = Base(
            group=self.group,
            learning_options=self.context.learning_options,
            topic_ids=checkpoint.topic_ids,
            offsets=nest(checkpoint.offsets),
            publish_from=nest(publish_from),
            model=memoryview(checkpoint.to_bytes()),
            time=self.clock.time(),
            changelog_id=self._changelog_id,
        )
        self._write_base(base, keep=True)

    def take_over(
        self, partitions: list[Partition], committed: dict[Partition, Committed]
    ) -> Offsets:
        # The deltas' offsets rule: they say what the model holds, and they never expire.
        self.model_log.catch_up()
        stored = {p: at for p, at in self.checkpoint.offsets.items() if p in partitions}
        offsets = self._guards.resume_offsets(partitions, stored)
        self.needs_dry_run = not (self.model_log.require_base().until or self.model_log.delta_bytes)
        # Another worker may have ended waits in a partition without moving its offsets.
        moved = self.model_log.moved_by_others
        if self.options.labels_topic and (self._cached != partitions or moved & set(partitions)):
            self._restore_waiting(sorted({partition.number for partition in partitions}))
        self._cached = partitions
        moved.clear()
        return offsets

    def _restore_waiting(self, numbers: list[int]) -> None:
        self._check_agreement()  # The label map is read again, and may have been edited.
        self.learner.close()
        self.open_learner()
        assert self.learner.join
        self.latest_time = 0.0
        mine = [Partition(self._changelog, number) for number in numbers]
        for change in read_changes(self.client, mine):
            self.learner.join.store.apply(change)
            self.context.tracker.turn(self.learner, 0)

    def process(self, batch: Batch) -> Outcome:
        if self._keys:
            self._keys.check(batch)
        return super().process(batch)

    def record(self, spec: BatchSpec, outcome: Outcome, rejects: list[bytes]) -> str:
        moved, join, recorder = spec.ends, self.learner.join, self.learner.delta
        if join and (changes := join.store.take_changes()):
            write_changes(self.writer, self._changelog, changes)
            moved = self.positions
        assert recorder
        learned, entry_id = recorder.take(), f"{self.model_log.own_prefix}-{next(self._serial)}"
        if learned or moved:
            data = memoryview(learned) if learned else None
            rollback = self.checkpoint.rollbacks.latest
            delta = Delta(nest(moved), self.latest_time, data, rollback)
            write_entry(self.writer, self.model_topic, delta, entry_id)
        return entry_id

    def was_committed(self, mark: str) -> bool:
        return mark in self.model_log.latest_ids.values()

    def housekeep(self) -> bool:
        if not super().housekeep():
            return False
        # One worker's commit shows that the set-up is sound.
        self.needs_dry_run = self.needs_dry_run and not self.model_log.delta_bytes
        if not self.is_saving() and self._base_is_due():
            self._next_base = self.clock.monotonic() + 2 * _DELETION_DELAY
            self.save_in_background(self._replace_base, False)
        watermark = self.learner.join.index.watermark if self.learner.join else 0
        if watermark > 0 and self.clock.monotonic() > self._trimmed + _TRIM_SECONDS:
            self._trimmed = self.clock.monotonic()
            self._trim_changelog(watermark)
        return True

    def abandon(self) -> None:
        topic = self.model_topic
        log.warning(f"Topic {topic} keeps these settings: to try others, name a new --model-topic.")

    def _writes_bases(self) -> bool:
        return self.assigned and self.partitions[0] in self.feed.positions

    def _base_is_due(self) -> bool:
        assert self.model_log.base
        if not self._writes_bases() or self.clock.monotonic() < self._next_base:
            return False
        large = max(_DELTAS_PER_BASE * self.model_log.base_bytes, _SMALLEST_LOG_BYTES)
        old = self.clock.time() > self.model_log.base.time + self.options.checkpoint_seconds
        return self.model_log.delta_bytes > (0 if old else large)

    def _replace_base(self, stopping: bool) -> None:
        """Write a new base from the committed log alone, since the live model may hold more."""
        try:
            committed = read_model_log(self.client, self.model_topic)
            if not committed.delta_bytes:
                return
            base = next_base(committed)
            # A base of an earlier release lacks some of what workers must agree on.
            base.learning_options = self.context.learning_options | base.learning_options
            base.changelog_id = self._changelog_id
            last_kept = max((copy.time for copy in base.history), default=0.0)
            is_due = base.time > last_kept + self.options.checkpoint_seconds
            self._write_base(base, keep=stopping or is_due)
            self.clock.wait(self.closing, 0 if stopping else _DELETION_DELAY)
            self.client.delete_before({Partition(self.model_topic, 0): base.keep_from})
        except Interrupted as error:
            log.warning("A base snapshot was put off: %s", error)

    def _write_base(self, base: Base, keep: bool) -> None:
        reach = parse_duration(self.options.keep_checkpoints) if keep else None
        writer_id = f"{self.group}-{self.context.worker_id}-base"
        write_base(self.client, self.model_topic, base, writer_id, reach)

    def _trim_changelog(self, watermark: float) -> None:
        """Delete the changes from two waits before the watermark, since none can still wait."""
        mine = {Partition(self._changelog, partition.number) for partition in self.feed.positions}
        before = watermark - 2 * self.context.label_wait - _TRIM_SECONDS
        self.client.delete_before(self.client.offsets(mine, before))

    def finished(self) -> bool:
        """Return whether the whole group has finished: a dead worker's partition may come here."""
        if self.context.ends_at is None or not self.feed.finished:
            return False
        ends, stored = self.context.ends_at.offsets, self.checkpoint.offsets
        unfinished = {p: end for p, end in ends.items() if stored.get(p, 0) < end}
        unread = [partition for partition in unfinished if partition not in stored]
        return reached(self.client.offsets(unread, "earliest"), unfinished)

    def save(self) -> None:
        writes_bases = self._writes_bases()
        self.closing.set()
        self.reader.close()  # The others need not wait for the base.
        self.is_saving(wait=True)
        if writes_bases:
            self._replace_base(True)
