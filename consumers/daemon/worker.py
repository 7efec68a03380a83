"""What every worker does in one session: from connecting until it stops or is interrupted."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from streamnb.consumers.checkpoints.checkpoint import Checkpoint
from streamnb.consumers.daemon.context import CommitAttempt, Context, EndOffsets
from streamnb.consumers.daemon.dry_run import DryRun, DryRunFailed
from streamnb.consumers.kafka.batch_spec import BatchSpec, KafkaOrigin, make_batch
from streamnb.consumers.kafka.client import TIMEOUT, Client, Reader, Topic, Writer
from streamnb.consumers.kafka.feed import Feed
from streamnb.consumers.kafka.records import Records
from streamnb.consumers.kafka.topics import ensure_topic, find_topic, partitions_of
from streamnb.consumers.outputs.publish import Publisher
from streamnb.consumers.outputs.rejects import dead_letters
from streamnb.consumers.pipeline import planning
from streamnb.consumers.pipeline.learner import Learner
from streamnb.consumers.pipeline.outcome import Outcome
from streamnb.consumers.stream.batch import Batch
from streamnb.consumers.stream.offsets import Offsets
from streamnb.errors import Interrupted, Rebalanced
from streamnb.support.log import log

Closable = TypeVar("Closable", bound=Any)

POLL_SECONDS = 0.1
_MOST_HALVINGS = 6
_WATCH_SECONDS = 1.0
_TOPIC_CHECK_SECONDS = 5.0
_IN_FLIGHT_SECONDS = 1.0  # How much older than its arrival a record's timestamp may be.


class Worker(ABC):
    """A source, a processor and a sink for the one loop. Subclasses say where the model is kept."""

    checkpoint: Checkpoint
    learner: Learner
    reader: Reader
    writer: Writer
    feed: Feed
    publish_from: Offsets
    positions: Offsets  # The committed offsets. During a split batch, the feed is ahead of them.

    def __init__(self, context: Context, client: Client, folder: Path) -> None:
        self.context, self.options, self.client = context, context.run, client
        self.clock, self.folder = context.clock, folder
        self.topics = [find_topic(client, name) for name in self.options.inputs]
        self.partitions = partitions_of(self.topics)
        self.dead_letter = self.options.dead_letter
        self.latest_time = 0.0  # The stream has shown no later time than this.
        self.needs_dry_run = False  # A new state must see sound messages before it commits any.
        self.closing = threading.Event()
        self.resources = ExitStack()
        self._background = self.clock.background("checkpoint")
        self._saving: Future[None] | None = None
        self._publisher: Publisher | None = None  # None while the model is being restored.
        self._watched = self._ticked = self._read_until = -math.inf
        self._topics_checked = self.clock.monotonic()
        if self.options.until_end and context.ends_at is None:
            context.ends_at = context.look_up_ends(client, self.partitions)
        self._ends = context.ends_at or EndOffsets({}, -math.inf, [])
        self.watched_topics = list(self.topics)  # A deletion or growth ends the session.

    @abstractmethod
    def restore(self) -> None:
        """Bring the model up to what was committed, and open the reader and the writer."""

    @abstractmethod
    def housekeep(self) -> bool:
        """Do what is due between batches, and return whether the feed can be read."""

    @abstractmethod
    def record(self, spec: BatchSpec, outcome: Outcome, rejects: list[bytes]) -> str:
        """Put what a batch did where a later session will find it. Return the commit's mark."""

    @abstractmethod
    def was_committed(self, mark: str) -> bool:
        """Once restored, return whether an earlier session's last commit went through."""

    @abstractmethod
    def finished(self) -> bool:
        """Return whether --until-end has reached its end."""

    @abstractmethod
    def save(self) -> None:
        """Write the last checkpoint of a clean stop."""

    def confirm(self) -> None:  # noqa: B027
        """Note that the batch that was last recorded is committed."""

    def abandon(self) -> None:  # noqa: B027
        """Forget a new state that failed its dry run, so that the next may have other settings."""

    def open(self) -> None:
        self.restore()
        if self.options.output:
            output = self._ensure_output(self.options.output, self.topics[0].size)
            publisher = Publisher(self.writer, output, self.topics, self.publish_from)
            self._publisher = self.own(publisher)
        if self.dead_letter:
            self._ensure_output(self.dead_letter, 1, {"retention.ms": "-1"})

    def _ensure_output(self, name: str, size: int, settings: dict[str, str] | None = None) -> Topic:
        topic = ensure_topic(self.client, name, size, settings, like=self.topics[0])
        if self.context.written_topics.get(name, topic.id) != topic.id:
            log.error(
                f"Topic {name} was deleted while this daemon wrote to it, and has been created "
                "again. What it held is lost, and is not published a second time."
            )
        self.context.written_topics[name] = topic.id
        self.watched_topics.append(topic)
        return topic

    def own(self, resource: Closable) -> Closable:
        return self.resources.enter_context(closing(resource))

    def close(self) -> None:
        self.closing.set()
        with self.resources:
            self._background.shutdown()

    def resume(self, checkpoint: Checkpoint) -> None:
        """Go on from a checkpoint, with the options applied to its models. Raise if they clash."""
        self.checkpoint, build = checkpoint, self.context.model.build
        checkpoint.models = {key: build(model) for key, model in checkpoint.models.items()}

    def open_learner(self) -> None:
        """Make a learner of the checkpoint's model, with no waiting messages yet."""
        learns = not self.options.no_learn
        self.learner = Learner(
            self.checkpoint.model,
            self.context.stream,
            learn=learns,
            waiting=self.folder / "waiting" if self.options.labels_topic else None,
            rollbacks=self.checkpoint.rollbacks,
            share=learns and bool(self.options.model_topic),
        )

    def start_feed(self, offsets: Offsets) -> None:
        start = {p: offsets[p] for p in self.partitions if p in offsets}
        ordered = bool(self.options.labels_topic)
        stop = self.context.ends_at and self.context.ends_at.offsets
        self.feed = Feed(self.reader, self.clock, start, stop, ordered=ordered)
        self.positions = dict(start)
        for partition in start:  # So that the first records have something to be compared with.
            if (join := self.learner.join) and (reached := join.time_reached(partition.number)) > 0:
                self.feed.times_before[partition] = (int(reached * 1000),)
        self._watched = self._read_until = -math.inf
        self._dry_run = DryRun(self.context, self.feed, self.learner.model)

    def show_progress(self, *_: object) -> None:
        """Bring the status up to date. The lag includes what is left of a split batch."""
        under_way = sum(offset - self.positions[p] for p, offset in self.feed.positions.items())
        self.context.tracker.turn(self.learner, self.feed.lag + under_way)

    def batches(self) -> Iterator[Batch]:
        while not self.context.stopping.is_set():
            if not self.housekeep():
                self.context.tracker.turn(self.learner, 0)
                continue
            self._watch()
            self.feed.shrink_batches(self.context.halvings)
            self.show_progress()
            try:
                if self.needs_dry_run and not self._dry_run.passes(POLL_SECONDS):
                    continue
                self.needs_dry_run = False
                self.feed.fill(0 if self._has_last_batch() else POLL_SECONDS)
            except Rebalanced:
                self.rebalanced()
                continue
            except DryRunFailed:
                self.abandon()
                raise
            if taken := self._take():
                yield self.batch_of(*taken)
            elif self.finished():
                return

    def rebalanced(self) -> None:
        raise Interrupted("the group rebalanced")

    def batch_of(self, spec: BatchSpec, runs: list[Records]) -> Batch:
        return make_batch(spec, runs, self.context.decode, self.options.labels_topic)

    def process(self, batch: Batch) -> Outcome:
        assert batch.times is not None
        latest = float(batch.times.max(initial=0))
        self.latest_time = max(self.latest_time, batch.read_until or 0, latest)
        self.learner.memory = planning.BATCH_MEMORY >> self.context.halvings
        follow = partial(self._publisher.prepare, batch) if self._publisher else None
        return self.learner.process(batch, follow)

    def commit(self, batch: Batch, outcome: Outcome) -> None:
        """Commit a batch that has been learned. Exactly-once rests on the order of these steps.

        A crash before step 4 leaves nothing that a reader or a later session counts. After one
        during step 4, the mark tells a later session whether the batch was committed.
        """
        assert isinstance(batch.origin, KafkaOrigin)
        context, spec = self.context, batch.origin.spec
        started, halvings = self.clock.monotonic(), context.halvings
        context.halvings = min(halvings + 1, _MOST_HALVINGS)  # Unless this commit proves quick.

        # 1. Send the predictions and dead letters, which opens the transaction.
        if self._publisher:
            self._publisher.send(batch, outcome)
        rejects = dead_letters(batch, outcome)
        if rejects and self.dead_letter:
            self.writer.send(self.dead_letter, rejects)
        # 2. Record what was learned: alone, in the synced journal; in a group, in the transaction.
        self.positions |= spec.ends
        mark = self.record(spec, outcome, [] if self.dead_letter else rejects)
        context.in_doubt = CommitAttempt(outcome, mark)
        # 3. Add the input offsets to the transaction, with the mark of that record.
        self.writer.stage(self.reader, self.positions, mark)
        # 4. Commit.
        self.writer.commit()
        context.in_doubt = None
        # 5. Note that it worked. Only now may a checkpoint hold the batch.
        self.confirm()

        if (share := (self.clock.monotonic() - started) / TIMEOUT) < 0.3:
            context.halvings = max(0, halvings - (share < 0.1))

    def save_in_background(self, *call: Any) -> None:
        self._saving = self._background.submit(*call)

    def is_saving(self, *, wait: bool = False) -> bool:
        """Return whether a checkpoint is being saved. Raise whatever made the last one fail."""
        if self._saving and (wait or self._saving.done()):
            saved, self._saving = self._saving, None
            saved.result()
        return self._saving is not None

    def _watch(self) -> None:
        now = self.clock.monotonic()
        if self.context.ends_at is None and now > self._watched + _WATCH_SECONDS:
            self._watched, self._ends = now, self.context.look_up_ends(self.client, self.positions)
            self.feed.ends = self._ends.offsets
        if now > self._topics_checked + _TOPIC_CHECK_SECONDS:
            self._topics_checked = now
            for topic in self.watched_topics:
                found = self.client.topic(topic.name)
                if found is None or found.id != topic.id:
                    raise Interrupted(f"topic {topic.name} was deleted")
                if found.size != topic.size:
                    raise Interrupted(f"topic {topic.name} has gained partitions")

    def _has_last_batch(self) -> bool:
        return self.context.ends_at is not None and not self.feed.behind() and self.finished()

    def _take(self) -> tuple[BatchSpec, list[Records]] | None:
        """Return the next batch's spec and records, if there is one.

        While the topics are idle, there is an empty batch now and then, so that offsets move past
        transaction markers and waits for labels can end.
        """
        taken, now = self.feed.take(), self.clock.monotonic()
        if not taken and (self.context.ends_at or now >= self._ticked + _WATCH_SECONDS):
            self._ticked, taken = now, self.feed.take(even_empty=True)
        if not taken:
            return None
        spec = self._with_watermarks(taken[0]) if self.options.labels_topic else taken[0]
        return (spec, taken[1]) if spec.ranges or spec.read_until is not None else None

    def _with_watermarks(self, spec: BatchSpec) -> BatchSpec:
        """Add to a batch how far time is known to have gone in all of this worker's partitions."""
        feed, ends = self.feed, self._ends
        held_up = [feed.watermarks[p] for p in ends.blocked if p in feed.watermarks]
        # The journal is JSON, which has no infinity.
        until = max(min([ends.seen_at - _IN_FLIGHT_SECONDS, *held_up]), 0.0)
        is_due = until > self._read_until + min(self.context.label_wait / 100, 60)
        if feed.positions and not feed.lag and is_due:
            self._read_until = until
            spec = msgspec.structs.replace(spec, read_until=until)
        return msgspec.structs.replace(spec, complete_until=until)
