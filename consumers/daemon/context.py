"""What a daemon keeps from one session to the next."""

import threading
import uuid
from collections.abc import Collection
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from streamnb.consumers.daemon.options import RunOptions
from streamnb.consumers.formats import Decode
from streamnb.consumers.kafka.client import Client
from streamnb.consumers.labels.mapping import read_label_map
from streamnb.consumers.monitor.status import Tracker
from streamnb.consumers.options.model import ModelOptions
from streamnb.consumers.options.option import flag
from streamnb.consumers.options.stream import StreamOptions
from streamnb.consumers.pipeline.outcome import Outcome
from streamnb.consumers.stream.clock import Clock
from streamnb.consumers.stream.offsets import Offsets, Partition
from streamnb.support.spans import parse_duration


class Ends(NamedTuple):
    """How far some partitions could be read at one moment."""

    offsets: Offsets
    seen_at: float
    blocked: list[Partition]
    """The partitions that have more records behind an open transaction."""


class Attempt(NamedTuple):
    """A commit that was tried, and the mark by which a later session can tell if it worked."""

    outcome: Outcome
    mark: str


@dataclass
class Context:
    """A daemon's options, and what it has found out so far."""

    run: RunOptions
    model: ModelOptions
    stream: StreamOptions
    decode: Decode
    tracker: Tracker
    clock: Clock
    stopping: threading.Event = field(default_factory=threading.Event)
    name: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    stop: Ends | None = None
    """Where --until-end stops."""
    halvings: int = 0
    """How often the largest spec is halved, so that a slow link still commits in time."""
    in_doubt: Attempt | None = None
    written_topics: dict[str, str] = field(default_factory=dict)
    """The id of each output topic, by which its deletion is noticed."""

    def look_up_ends(self, client: Client, partitions: Collection[Partition]) -> Ends:
        seen_at = self.clock.time()
        written = client.offsets(partitions, "written") if self.run.labels_topic else {}
        offsets = client.offsets(partitions, "latest")
        return Ends(offsets, seen_at, [p for p, end in written.items() if end > offsets[p]])

    @property
    def reading(self) -> dict[str, Any]:
        """The options, other than the model's own, that decide what is learned."""
        stream = self.stream
        reading = {
            option.name: getattr(stream, option.name)
            for option in fields(stream)
            if not option.metadata["output_only"]
        }
        if stream.label_map:
            reading["label_map"] = read_label_map(stream.label_map, stream.case_sensitive_labels)
        if stream.confirm_predictions:  # Then what is predicted is also what is learned.
            reading["threshold"] = stream.threshold
            reading["positive"] = None if stream.threshold is None else stream.positive
        return reading | {"no_learn": self.run.no_learn, "labels_topic": self.run.labels_topic}

    def first_change(self, stored: dict[str, Any]) -> str | None:
        """Return the flag of an option that differs from a stored `reading` which has it."""
        if parse_duration(stored.get("label_wait", "0s")) == self.label_wait:
            stored = stored | {"label_wait": self.stream.label_wait}  # However it was spelled.
        changed = (name for name, value in self.reading.items() if stored.get(name, value) != value)
        return next(map(flag, changed), None)

    @property
    def label_wait(self) -> float:
        return parse_duration(self.stream.label_wait)
