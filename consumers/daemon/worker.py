"""What every worker does in one session: from connecting until it stops or is interrupted."""

import logging
import math
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import msgspec

from streamnb.consumers.batch import Batch
from streamnb.consumers.daemon.options import RunOptions
from streamnb.consumers.daemon.publish import Publisher, dead_letters
from streamnb.consumers.daemon.status import Tracker
from streamnb.consumers.kafka.client import TIMEOUT, Client, Interrupted, Reader, Rebalanced, Writer
from streamnb.consumers.kafka.feed import Feed
from streamnb.consumers.kafka.records import Offsets, Records
from streamnb.consumers.kafka.step import Decode, KafkaOrigin, Step, make_batch
from streamnb.consumers.kafka.topics import ensure_topic, find_topic, partitions_of
from streamnb.consumers.learner import Learner
from streamnb.consumers.options import ModelOptions, StreamOptions, flag
from streamnb.consumers.outcome import Outcome
from streamnb.consumers.setup_check import TRIAL_MESSAGES
from streamnb.errors import StreamnbError
from streamnb.spans import parse_duration
from streamnb.threads import Helpers

log = logging.getLogger("streamnb")
Closable = TypeVar("Closable", bound=Any)

POLL_SECONDS = 0.1
_MOST_HALVINGS = 6
_WATCH_SECONDS = 1.0
_TOPIC_CHECK_SECONDS = 5.0
_IN_FLIGHT_SECONDS = 1.0
"""How much older than its arrival a record's timestamp is expected to be, at most."""
_READING = (
    "label",
    "id",
    "time",
    "weight",
    "case_sensitive_labels",
    "label_wait",
    "default_label",
    "confirm_predictions",
)


@dataclass
class Job:
    """What lasts from one session to the next."""

    run: RunOptions
    model: ModelOptions
    stream: StreamOptions
    decode: Decode
    tracker: Tracker
    stopping: threading.Event = field(default_factory=threading.Event)
    name: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    stop_at: Offsets | None = None
    stop_seen: float = 0.0
    """When the offsets in `stop_at` were the ends of their partitions."""

    halvings: int = 0
    """Of the largest step, so that a slow link still commits before transactions time out."""

    @property
    def reading(self) -> dict[str, Any]:
        """The options, other than the model's own, that decide what is learned."""
        stream = {name: getattr(self.stream, name) for name in _READING}
        return stream | {"no_learn": self.run.no_learn, "labels_topic": self.run.labels_topic}

    def first_change(self, reading: dict[str, Any]) -> str | None:
        """The flag of an option that is not as it is in `reading`."""
        if parse_duration(reading.get("label_wait", "0s")) == self.label_wait:
            reading = reading | {"label_wait": self.stream.label_wait}  # However it was spelled.
        return next((flag(k) for k, value in self.reading.items() if reading.get(k) != value), None)

    @property
    def label_wait(self) -> float:
        return parse_duration(self.stream.label_wait)


class Worker(ABC):
    """A source, a processor and a sink for the one loop. Subclasses say where the model is kept."""

    learner: Learner
    reader: Reader
    writer: Writer
    feed: Feed
    publish_from: Offsets

    def __init__(self, job: Job, client: Client) -> None:
        self.job, self.options, self.client = job, job.run, client
        self.topics = [find_topic(client, name) for name in self.options.inputs]
        self.partitions = partitions_of(self.topics)
        self.dead_letter = self.options.dead_letter
        self.clock = 0.0
        """The latest time that the stream has shown."""
        self.on_trial = False
        """Whether the state is new, and must see sound messages before it commits any."""
        self.closing = threading.Event()
        self._resources = ExitStack()
        self._background = Helpers("checkpoint")
        self._saving: Future[None] | None = None
        self._publisher: Publisher | None = None
        """Not until the model is restored, which is done in silence."""
        self._watched = self._ticked = self._read_until = -math.inf
        self._topics_checked = time.monotonic()
        self._tried = 0
        if self.options.until_end and job.stop_at is None:
            job.stop_seen, job.stop_at = time.time(), client.offsets(self.partitions, "latest")
        self._ends_seen = job.stop_seen

    @abstractmethod
    def restore(self) -> None:
        """Bring the model up to what was committed, and open the reader and the writer."""

    @abstractmethod
    def attend(self) -> bool:
        """Housekeeping between batches. Returns whether the feed can be read."""

    @abstractmethod
    def record(self, step: Step, outcome: Outcome, rejects: list[bytes]) -> str:
        """Put what the step did where a later session will find it. Returns the commit's mark."""

    @abstractmethod
    def finished(self) -> bool:
        """Whether --until-end has reached its end."""

    @abstractmethod
    def save(self) -> None:
        """The last checkpoint of a clean stop."""

    def open(self) -> None:
        self.restore()
        if self.options.output:
            output = ensure_topic(
                self.client, self.options.output, self.topics[0].size, like=self.topics[0]
            )
            publisher = Publisher(self.writer, output, self.topics, self.publish_from)
            self._publisher = self.own(publisher)
        if self.dead_letter:
            ensure_topic(
                self.client, self.dead_letter, 1, {"retention.ms": "-1"}, like=self.topics[0]
            )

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
        self.feed = Feed(self.reader, start, self.job.stop_at, ordered=ordered)
        self._watched = self._read_until = -math.inf
        self._tried = 0

    def batches(self) -> Iterator[Batch]:
        while not self.job.stopping.is_set():
            if not self.attend():
                self.job.tracker.turn(self.learner, 0)
                continue
            self._watch()
            self.feed.shrink_steps(self.job.halvings)
            self.job.tracker.turn(self.learner, self.feed.lag)
            try:
                if self.on_trial and not self._passes_trial():
                    continue
                self.feed.fill(0 if self._has_last_step() else POLL_SECONDS)
            except Rebalanced:
                self.rebalanced()
                continue
            if taken := self._take():
                yield self.batch_of(*taken)
                self.job.tracker.turn(self.learner, self.feed.lag)  # It may have been the last.
            elif self.finished():
                return

    def abandon(self) -> None:  # noqa: B027
        """Forget a new state that failed its trial, so that the next may have other settings."""

    def rebalanced(self) -> None:
        raise Interrupted("the group rebalanced")

    def batch_of(self, step: Step, runs: list[Records]) -> Batch:
        return make_batch(step, runs, self.job.decode, self.options.labels_topic)

    def process(self, batch: Batch) -> Outcome:
        assert batch.times is not None
        self.clock = max(self.clock, batch.read_until or 0, float(batch.times.max(initial=0)))
        follow = partial(self._publisher.prepare, batch) if self._publisher else None
        return self.learner.process(batch, follow)

    def commit(self, batch: Batch, outcome: Outcome) -> None:
        """Predictions, dead letters and offsets in one transaction, after the step is recorded."""
        assert isinstance(batch.origin, KafkaOrigin)
        started, halvings = time.monotonic(), self.job.halvings
        self.job.halvings = min(halvings + 1, _MOST_HALVINGS)  # Unless this commit proves quick.
        if self._publisher:
            self._publisher.send(batch, outcome)
        rejects = dead_letters(batch, outcome)
        if rejects and self.dead_letter:
            self.writer.send(self.dead_letter, rejects)
        mark = self.record(batch.origin.step, outcome, [] if self.dead_letter else rejects)
        self.writer.stage(self.reader, self.feed.positions, mark)
        self.writer.commit()
        if (share := (time.monotonic() - started) / TIMEOUT) < 0.3:
            self.job.halvings = max(0, halvings - (share < 0.1))

    def save_in_background(self, *call: Any) -> None:
        self._saving = self._background.submit(*call)

    def is_saving(self, *, wait: bool = False) -> bool:
        """Raises what made the last checkpoint fail, if it did."""
        if self._saving and (wait or self._saving.done()):
            saved, self._saving = self._saving, None
            saved.result()
        return self._saving is not None

    def _watch(self) -> None:
        now = time.monotonic()
        if self.job.stop_at is None and now > self._watched + _WATCH_SECONDS:
            self._watched, self._ends_seen = now, time.time()
            self.feed.ends = self.client.offsets(self.feed.positions, "latest")
        if now > self._topics_checked + _TOPIC_CHECK_SECONDS:
            self._topics_checked = now
            for topic in self.topics:
                found = self.client.topic(topic.name)
                if found is None or (found.id, found.size) != (topic.id, topic.size):
                    raise Interrupted(f"topic {topic.name} has changed")

    def _has_last_step(self) -> bool:
        return self.job.stop_at is not None and not self.feed.behind() and self.finished()

    def _take(self) -> tuple[Step, list[Records]] | None:
        """Records if there are any; else, now and then, a step past markers or through time."""
        if taken := self.feed.take():
            return taken
        if self.job.stop_at is None and time.monotonic() < self._ticked + _WATCH_SECONDS:
            return None
        self._ticked = time.monotonic()
        step, runs = self.feed.take(even_empty=True) or (Step([], 0), [])
        if self.options.labels_topic and self.feed.positions and not self.feed.lag:
            read_until = self._ends_seen - _IN_FLIGHT_SECONDS
            if read_until > self._read_until + min(self.job.label_wait / 100, 60):
                self._read_until = read_until
                return msgspec.structs.replace(step, read_until=read_until), runs
        return (step, runs) if step.ranges else None

    def _passes_trial(self) -> bool:
        """Try the first messages on a blank model, so that a wrong set-up commits nothing."""
        feed, labels = self.feed, self.options.labels_topic
        behind = [partition for partition in feed.behind() if partition.topic != labels]
        feed.fetch(0 if self.job.stop_at is not None and not behind else POLL_SECONDS, behind)
        behind = [partition for partition in feed.behind() if partition in behind]
        step, runs = feed.peek(TRIAL_MESSAGES, skip=labels)
        count = sum(map(len, runs))
        if behind and count < TRIAL_MESSAGES:
            return False
        complete = count >= TRIAL_MESSAGES or self.job.stop_at is not None
        if not count:  # Labels alone are not tried.
            self.on_trial = not complete and not any(map(len, feed.buffers.values()))
            return not self.on_trial
        if count == self._tried and not complete:
            return False
        try:
            self._try_out(make_batch(step, runs, self.job.decode))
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
        options = replace(self.job.stream, default_label=None, confirm_predictions=False)
        thread = threading.get_ident()

        def from_elsewhere(record: logging.LogRecord) -> bool:
            return record.thread != thread

        log.addFilter(from_elsewhere)  # Whatever it has to say, the real learner will say.
        try:
            trial = Learner(self.learner.model.clone(), options, learn=not self.options.no_learn)
            trial.process(batch)
        finally:
            log.removeFilter(from_elsewhere)
        try:
            trial.check_setup(final=True)
        except StreamnbError as error:
            raise _FailedTrial(f"{error}; nothing was committed") from None


class _FailedTrial(StreamnbError):
    pass
