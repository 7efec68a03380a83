"""What every worker does in one session: from connecting until it stops or is interrupted."""

import logging
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import msgspec

from streamnb.consumers.daemon.context import Attempt, Context, Ends
from streamnb.consumers.kafka.batch_spec import BatchSpec, KafkaOrigin, make_batch
from streamnb.consumers.kafka.client import TIMEOUT, Client, Reader, Rebalanced, Topic, Writer
from streamnb.consumers.kafka.feed import Feed
from streamnb.consumers.kafka.records import Records
from streamnb.consumers.kafka.topics import ensure_topic, find_topic, partitions_of
from streamnb.consumers.outputs.publish import Publisher
from streamnb.consumers.outputs.rejects import dead_letters
from streamnb.consumers.pipeline import limits
from streamnb.consumers.pipeline.learner import Learner
from streamnb.consumers.pipeline.loop import consume
from streamnb.consumers.pipeline.outcome import Outcome
from streamnb.consumers.pipeline.setup_check import TRIAL_MESSAGES
from streamnb.consumers.stream.batch import Batch
from streamnb.consumers.stream.offsets import Offsets
from streamnb.errors import Interrupted, StreamnbError

log = logging.getLogger("streamnb")
Closable = TypeVar("Closable", bound=Any)

POLL_SECONDS = 0.1
_MOST_HALVINGS = 6
_WATCH_SECONDS = 1.0
_TOPIC_CHECK_SECONDS = 5.0
_IN_FLIGHT_SECONDS = 1.0
"""How much older than its arrival a record's timestamp is expected to be, at most."""


class Worker(ABC):
    """A source, a processor and a sink for the one loop. Subclasses say where the model is kept."""

    learner: Learner
    reader: Reader
    writer: Writer
    feed: Feed
    publish_from: Offsets
    positions: Offsets
    """How far each partition is committed. While a split batch is under way, the feed is ahead."""

    def __init__(self, context: Context, client: Client) -> None:
        self.context, self.options, self.client = context, context.run, client
        self.clock = context.clock
        self.topics = [find_topic(client, name) for name in self.options.inputs]
        self.partitions = partitions_of(self.topics)
        self.dead_letter = self.options.dead_letter
        self.latest_time = 0.0
        """The latest time that the stream has shown."""
        self.on_trial = False
        """Whether the state is new, and must see sound messages before it commits any."""
        self.closing = threading.Event()
        self._resources = ExitStack()
        self._background = self.clock.background("checkpoint")
        self._saving: Future[None] | None = None
        self._publisher: Publisher | None = None
        """Not until the model is restored, which is done in silence."""
        self._watched = self._ticked = self._read_until = -math.inf
        self._topics_checked = self.clock.monotonic()
        self._tried = 0
        if self.options.until_end and context.stop is None:
            context.stop = context.look_up_ends(client, self.partitions)
        self._ends = context.stop or Ends({}, -math.inf, [])
        self.watched_topics = list(self.topics)
        """The topics whose deletion or growth ends the session."""

    @abstractmethod
    def restore(self) -> None:
        """Bring the model up to what was committed, and open the reader and the writer."""

    @abstractmethod
    def attend(self) -> bool:
        """Housekeeping between batches. Returns whether the feed can be read."""

    @abstractmethod
    def record(self, spec: BatchSpec, outcome: Outcome, rejects: list[bytes]) -> str:
        """Put what the spec did where a later session will find it. Returns the commit's mark."""

    @abstractmethod
    def was_committed(self, mark: str) -> bool:
        """Once restored, return whether an earlier session's last commit went through."""

    @abstractmethod
    def finished(self) -> bool:
        """Whether --until-end has reached its end."""

    @abstractmethod
    def save(self) -> None:
        """The last checkpoint of a clean stop."""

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
                "Topic %s was deleted while this daemon wrote to it, and has been created again. "
                "What it held is lost, and is not published a second time.",
                name,
            )
        self.context.written_topics[name] = topic.id
        self.watched_topics.append(topic)
        return topic

    def own(self, resource: Closable) -> Closable:
        return self._resources.enter_context(closing(resource))

    def on_close(self, call: Callable[[], None]) -> None:
        self._resources.callback(call)

    def close(self) -> None:
        self.closing.set()
        with self._resources:
            self._background.shutdown()

    def start_feed(self, offsets: Offsets) -> None:
        start = {p: offsets[p] for p in self.partitions if p in offsets}
        ordered = bool(self.options.labels_topic)
        stop = self.context.stop and self.context.stop.offsets
        self.feed = Feed(self.reader, self.clock, start, stop, ordered=ordered)
        self.positions = dict(start)
        for partition in start:  # So that the first records have something to be compared with.
            if (reached := self.learner.time_reached(partition.number)) > 0:
                self.feed.times_before[partition] = (int(reached * 1000),)
        self._watched = self._read_until = -math.inf
        self._tried = 0

    def show_progress(self, *_: object) -> None:
        """Bring the status up to date. The lag includes what is left of a split batch."""
        under_way = sum(offset - self.positions[p] for p, offset in self.feed.positions.items())
        self.context.tracker.turn(self.learner, self.feed.lag + under_way)

    def batches(self) -> Iterator[Batch]:
        while not self.context.stopping.is_set():
            if not self.attend():
                self.context.tracker.turn(self.learner, 0)
                continue
            self._watch()
            self.feed.shrink_batches(self.context.halvings)
            self.show_progress()
            try:
                if self.on_trial and not self._passes_trial():
                    continue
                self.feed.fill(0 if self._has_last_step() else POLL_SECONDS)
            except Rebalanced:
                self.rebalanced()
                continue
            if taken := self._take():
                yield self.batch_of(*taken)
            elif self.finished():
                return

    def abandon(self) -> None:  # noqa: B027
        """Forget a new state that failed its trial, so that the next may have other settings."""

    def rebalanced(self) -> None:
        raise Interrupted("the group rebalanced")

    def batch_of(self, spec: BatchSpec, runs: list[Records]) -> Batch:
        return make_batch(spec, runs, self.context.decode, self.options.labels_topic)

    def process(self, batch: Batch) -> Outcome:
        assert batch.times is not None
        latest = float(batch.times.max(initial=0))
        self.latest_time = max(self.latest_time, batch.read_until or 0, latest)
        self.learner.memory = limits.BATCH_MEMORY >> self.context.halvings
        follow = partial(self._publisher.prepare, batch) if self._publisher else None
        return self.learner.process(batch, follow)

    def commit(self, batch: Batch, outcome: Outcome) -> None:
        """Predictions, dead letters and offsets in one transaction, after the spec is recorded."""
        assert isinstance(batch.origin, KafkaOrigin)
        started, halvings = self.clock.monotonic(), self.context.halvings
        self.context.halvings = min(
            halvings + 1, _MOST_HALVINGS
        )  # Unless this commit proves quick.
        if self._publisher:
            self._publisher.send(batch, outcome)
        rejects = dead_letters(batch, outcome)
        if rejects and self.dead_letter:
            self.writer.send(self.dead_letter, rejects)
        self.positions |= batch.origin.spec.ends
        mark = self.record(batch.origin.spec, outcome, [] if self.dead_letter else rejects)
        self.context.in_doubt = Attempt(outcome, mark)
        self.writer.stage(self.reader, self.positions, mark)
        self.writer.commit()
        self.context.in_doubt = None
        if (share := (self.clock.monotonic() - started) / TIMEOUT) < 0.3:
            self.context.halvings = max(0, halvings - (share < 0.1))

    def save_in_background(self, *call: Any) -> None:
        self._saving = self._background.submit(*call)

    def is_saving(self, *, wait: bool = False) -> bool:
        """Raises what made the last checkpoint fail, if it did."""
        if self._saving and (wait or self._saving.done()):
            saved, self._saving = self._saving, None
            saved.result()
        return self._saving is not None

    def _watch(self) -> None:
        now = self.clock.monotonic()
        if self.context.stop is None and now > self._watched + _WATCH_SECONDS:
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

    def _has_last_step(self) -> bool:
        return self.context.stop is not None and not self.feed.behind() and self.finished()

    def _take(self) -> tuple[BatchSpec, list[Records]] | None:
        """Return the next spec and its records, if there is one.

        While the topics are idle, there is an empty spec now and then, so that offsets move past
        transaction markers and waits for labels can end.
        """
        taken = self.feed.take()
        if not taken:
            if self.context.stop is None and self.clock.monotonic() < self._ticked + _WATCH_SECONDS:
                return None
            self._ticked = self.clock.monotonic()
            taken = self.feed.take(even_empty=True)
            assert taken
        spec = self._with_watermarks(taken[0]) if self.options.labels_topic else taken[0]
        return (spec, taken[1]) if spec.ranges or spec.read_until is not None else None

    def _with_watermarks(self, spec: BatchSpec) -> BatchSpec:
        """Add to a spec how far time is known to have gone in all of this worker's partitions."""
        feed, ends = self.feed, self._ends
        held_up = [feed.watermarks[p] for p in ends.blocked if p in feed.watermarks]
        # The journal is JSON, which has no infinity.
        until = max(min([ends.seen_at - _IN_FLIGHT_SECONDS, *held_up]), 0.0)
        is_due = until > self._read_until + min(self.context.label_wait / 100, 60)
        if feed.positions and not feed.lag and is_due:
            self._read_until = until
            spec = msgspec.structs.replace(spec, read_until=until)
        return msgspec.structs.replace(spec, complete_until=until)

    def _passes_trial(self) -> bool:
        """Try the first messages on a blank model, so that a wrong set-up commits nothing."""
        feed, labels = self.feed, self.options.labels_topic
        behind = [partition for partition in feed.behind() if partition.topic != labels]
        feed.fetch(0 if self.context.stop is not None and not behind else POLL_SECONDS, behind)
        behind = [partition for partition in feed.behind() if partition in behind]
        spec, runs = feed.peek(TRIAL_MESSAGES, skip=labels)
        count = sum(map(len, runs))
        if behind and count < TRIAL_MESSAGES:
            return False
        complete = count >= TRIAL_MESSAGES or self.context.stop is not None
        if not count:  # Labels alone are not tried.
            self.on_trial = not complete and not any(map(len, feed.buffers.values()))
            return not self.on_trial
        if count == self._tried and not complete:
            return False
        try:
            self._try_out(make_batch(spec, runs, self.context.decode))
        except _FailedTrial as error:
            if complete:
                self.abandon()
                raise
            if not self._tried:
                log.warning("Committing nothing until more messages come: %s", error)
            self._tried = count
            return False
        self.on_trial = False
        return True

    def _try_out(self, batch: Batch) -> None:
        options = replace(self.context.stream, default_label=None, confirm_predictions=False)
        thread = threading.get_ident()

        def from_elsewhere(record: logging.LogRecord) -> bool:
            return record.thread != thread

        log.addFilter(from_elsewhere)  # Whatever it has to say, the real learner will say.
        try:
            trial = Learner(self.learner.model.clone(), options, learn=not self.options.no_learn)
            consume([batch], trial.process)
        finally:
            log.removeFilter(from_elsewhere)
        try:
            trial.check_setup(final=True)
        except StreamnbError as error:
            raise _FailedTrial(f"{error}; nothing was committed") from None


class _FailedTrial(StreamnbError):
    pass
