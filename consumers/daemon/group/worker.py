"""Workers in a consumer group, which share one model through its topic."""

import itertools
import logging
import math

from streamnb.consumers.daemon.group.bases import next_base, write_base
from streamnb.consumers.daemon.group.changelog import read_changes, write_changes
from streamnb.consumers.daemon.group.keys import KeyCheck
from streamnb.consumers.daemon.group.member import Member
from streamnb.consumers.daemon.group.model_log import (
    Base,
    Delta,
    ensure_lasting_topic,
    read_model_log,
    write_entry,
)
from streamnb.consumers.daemon.start import check_offsets, check_topics, choose_start
from streamnb.consumers.kafka.batch_spec import BatchSpec
from streamnb.consumers.kafka.client import Committed
from streamnb.consumers.labels.rollbacks import latest_rollback
from streamnb.consumers.pipeline.learner import Learner
from streamnb.consumers.pipeline.outcome import Outcome
from streamnb.consumers.stream.batch import Batch
from streamnb.consumers.stream.offsets import Offsets, Partition, nest, reached, unnest
from streamnb.errors import Interrupted, SettingsError, StreamnbError
from streamnb.support.spans import parse_duration

log = logging.getLogger("streamnb")

_DELTAS_PER_BASE = 8
_SMALLEST_LOG_BYTES = 8 * 2**20
_DELETION_DELAY = 5.0
"""Seconds for the others to read past what a new base replaces, so that they need not rebuild."""
_TRIM_SECONDS = 600.0


class GroupWorker(Member):
    def restore(self) -> None:
        self.dead_letter = self.dead_letter or f"{self.model_topic}.rejected"
        self._changelog, self._changelog_id = f"{self.model_topic}.waiting", ""
        self._remedy = (
            "export the model, and start a new --model-topic with --load and --start-at earliest"
        )
        self._serial = itertools.count()
        self._next_base = self._trimmed = -math.inf
        self._cached: list[Partition] | None = None
        """The partitions whose waiting messages are in the local store."""
        self._keys = self._prepare_labels() if self.options.labels_topic else None
        shared = ensure_lasting_topic(self.client, self.model_topic, 1, like=self.topics[0])
        self.watched_topics.append(shared)
        # Asked before the log is read: if it is then empty, no worker of ours committed these.
        committed = self.client.committed(self.group, self.partitions, stable=False)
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
        self._check_agreement()
        check_topics(self.topics, base.topic_ids, self._remedy)
        if base.changelog_id not in ("", self._changelog_id):
            raise StreamnbError(
                f"topic {self._changelog} was deleted, and the waiting messages with it: to go on "
                "without them, export the model and --load it into a new --model-topic"
            )
        self.publish_from = unnest(base.publish_from)
        self.join_group()

    def _check_agreement(self) -> None:
        base = self.log.require_base()
        added = {topic.name for topic in self.topics} - base.topic_ids.keys()
        if changed := self.context.first_change(base.reading) or (added and "--topic"):
            raise SettingsError(
                f"{changed} disagrees with the group on topic {self.model_topic}: give every "
                "worker the same; or export the model and --load it into a new --model-topic, "
                "which starts with no waiting messages"
            )

    def new_learner(self) -> Learner:
        self._check_agreement()  # The label map is read again, and may have been edited.
        waiting = self.scratch if self.options.labels_topic else None
        return Learner(self.log.model, self.context.stream, waiting=waiting, share=True)

    def _prepare_labels(self) -> KeyCheck:
        if len({topic.size for topic in self.topics}) > 1:
            sizes = ", ".join(f"{topic.name} has {topic.size}" for topic in self.topics)
            raise StreamnbError(
                f"messages and labels must be partitioned alike to be joined in a group: {sizes}"
            )
        size = self.topics[0].size
        changelog = ensure_lasting_topic(self.client, self._changelog, size, like=self.topics[0])
        self.watched_topics.append(changelog)
        self._changelog_id = changelog.id
        # With one partition, a label cannot go astray.
        checked = self.options.inputs if size > 1 else []
        return KeyCheck(checked, size, self.context.stream.id, self.context.decode)

    def _write_first_base(self, committed: dict[Partition, Committed]) -> None:
        if committed and not self.context.model.load:
            raise StreamnbError(
                f"group {self.group} has committed offsets, but topic {self.model_topic} has no "
                "model: name the --model-topic that goes with it, --load its model, "
                "or choose a new --group"
            )
        state = self.options.state
        if state and (state / "model.snb").exists() and not self.context.model.load:
            raise SettingsError(
                f"{state} holds a lone worker's model: add --load {state / 'model.snb'} to move "
                "it to the group, or give another --state"
            )
        model = self.context.model.build()
        start = choose_start(self.client, self.topics, self.options, model, committed)
        base = Base(
            group=self.group,
            reading=self.context.reading,
            topic_ids={topic.name: topic.id for topic in self.topics},
            offsets=nest(start.offsets),
            publish_from=nest(start.publish_from),
            model=memoryview(model.to_bytes()),
            time=self.clock.time(),
            changelog_id=self._changelog_id,
        )
        self._write_base(base, keep=True)

    def take_over(
        self, partitions: list[Partition], committed: dict[Partition, Committed]
    ) -> Offsets:
        # The deltas' offsets rule: they say what the model holds, and they never expire.
        self.log.catch_up()
        known = self.client.offsets(partitions, "earliest") | self.log.offsets
        offsets = {partition: known[partition] for partition in partitions}
        check_offsets(self.client, offsets, self._remedy)
        assert self.log.base
        self.on_trial = not self.log.base.until and not self.log.delta_bytes
        # Another worker may have ended waits in a partition without moving its offsets.
        is_cached = self._cached == partitions and self.log.moved_by_others.isdisjoint(partitions)
        if self.options.labels_topic and not is_cached:
            self._restore_waiting(sorted({partition.number for partition in partitions}))
        self._cached = partitions
        self.log.moved_by_others.clear()
        return offsets

    def _restore_waiting(self, numbers: list[int]) -> None:
        self.learner.close()
        self.learner = self.new_learner()
        assert self.learner.waiting
        self.latest_time = 0.0
        mine = [Partition(self._changelog, number) for number in numbers]
        for change in read_changes(self.client, mine):
            self.learner.waiting.apply(change)
            self.context.tracker.turn(self.learner, 0)

    def process(self, batch: Batch) -> Outcome:
        if self._keys:
            self._keys.check(batch)
        return super().process(batch)

    def record(self, spec: BatchSpec, outcome: Outcome, rejects: list[bytes]) -> str:
        moved = spec.ends
        if self.learner.waiting and (changes := self.learner.waiting.take_changes()):
            write_changes(self.writer, self._changelog, changes)
            moved = self.positions
        learned, entry_id = self.learner.take_delta(), f"{self.log.own_prefix}-{next(self._serial)}"
        if learned or moved:
            data, notes = memoryview(learned) if learned else None, self.log.model.notes
            delta = Delta(nest(moved), self.latest_time, data, latest_rollback(notes))
            write_entry(self.writer, self.model_topic, delta, entry_id)
        return entry_id

    def was_committed(self, mark: str) -> bool:
        return mark in self.log.latest_ids.values()

    def attend(self) -> bool:
        if not super().attend():
            return False
        # One worker's commit shows that the set-up is sound.
        self.on_trial = self.on_trial and not self.log.delta_bytes
        if not self.is_saving() and self._base_is_due():
            self._next_base = self.clock.monotonic() + 2 * _DELETION_DELAY
            self.save_in_background(self._replace_base, False)
        if self.learner.watermark > 0 and self.clock.monotonic() > self._trimmed + _TRIM_SECONDS:
            self._trimmed = self.clock.monotonic()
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
        if not self._writes_bases() or self.clock.monotonic() < self._next_base:
            return False
        large = max(_DELTAS_PER_BASE * self.log.base_bytes, _SMALLEST_LOG_BYTES)
        old = self.clock.time() > self.log.base.time + self.options.checkpoint_seconds
        return self.log.delta_bytes > (0 if old else large)

    def _replace_base(self, stopping: bool) -> None:
        """A base is built from the committed log alone: the live model may hold more."""
        try:
            committed = read_model_log(self.client, self.model_topic)
            if not committed.delta_bytes:
                return
            base = next_base(committed)
            # A base of an earlier release lacks some of what workers must agree on.
            base.reading, base.changelog_id = (
                self.context.reading | base.reading,
                self._changelog_id,
            )
            last_kept = max((copy.time for copy in base.history), default=0.0)
            self._write_base(
                base, stopping or base.time > last_kept + self.options.checkpoint_seconds
            )
            self.clock.wait(self.closing, 0 if stopping else _DELETION_DELAY)
            self.client.delete_before({Partition(self.model_topic, 0): base.keep_from})
        except Interrupted as error:
            log.warning("A base snapshot was put off: %s", error)

    def _write_base(self, base: Base, keep: bool) -> None:
        reach = parse_duration(self.options.keep_checkpoints) if keep else None
        write_base(
            self.client, self.model_topic, base, f"{self.group}-{self.context.name}-base", reach
        )

    def _trim_changelog(self) -> None:
        """Nothing written two waits before the watermark can be waiting still."""
        mine = {Partition(self._changelog, partition.number) for partition in self.feed.positions}
        before = self.learner.watermark - 2 * self.context.label_wait - _TRIM_SECONDS
        self.client.delete_before(self.client.offsets(mine, before))

    def finished(self) -> bool:
        """Not until the whole group is, since a partition of a dead worker may yet come here."""
        if self.context.stop is None or not self.feed.finished:
            return False
        stop_at = self.context.stop.offsets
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
