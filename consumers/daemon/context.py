"""What a daemon keeps from one session to the next."""

import threading
import uuid
from collections.abc import Collection
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from streamnb.consumers.daemon.options import RunOptions
from streamnb.consumers.formats import Decode
from streamnb.consumers.formats.options import FormatOptions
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


class EndOffsets(NamedTuple):
    """How far some partitions could be read at one moment."""

    offsets: Offsets
    seen_at: float
    blocked: list[Partition]  # These partitions have more records behind an open transaction.


class CommitAttempt(NamedTuple):
    """A commit that was tried, and the mark by which a later session can tell if it worked."""

    outcome: Outcome
    mark: str


@dataclass
class Context:
    """A daemon's options, and what it has found out so far."""

    run: RunOptions
    model: ModelOptions
    stream: StreamOptions
    formats: FormatOptions
    decode: Decode
    tracker: Tracker
    clock: Clock
    stopping: threading.Event = field(default_factory=threading.Event)
    worker_id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    ends_at: EndOffsets | None = None  # With --until-end, the daemon stops here.
    halvings: int = 0  # Batches are halved this often, so that a slow link commits in time.
    in_doubt: CommitAttempt | None = None
    written_topics: dict[str, str] = field(default_factory=dict)
    """Each output topic's id is kept so that its deletion is noticed."""

    def look_up_ends(self, client: Client, partitions: Collection[Partition]) -> EndOffsets:
        seen_at = self.clock.time()
        written = client.offsets(partitions, "written") if self.run.labels_topic else {}
        offsets = client.offsets(partitions, "latest")
        return EndOffsets(offsets, seen_at, [p for p, end in written.items() if end > offsets[p]])

    @property
    def learning_options(self) -> dict[str, Any]:
        """Return the options, other than the model's own, that decide what is learned."""
        stream = self.stream
        # A confirmed prediction is learned, so whatever decides it decides learning too.
        wanted = ("learning", "predictions") if stream.confirm_predictions else ("learning",)
        defaults = (stream, "learning"), (self.run, "output"), (self.formats, "output")
        options = {
            option.name: getattr(group, option.name)
            for group, default in defaults
            for option in fields(group)
            if (option.metadata["decides"] or default) in wanted
        }
        if stream.label_map:
            options["label_map"] = read_label_map(stream.label_map, stream.case_sensitive_labels)
        if stream.confirm_predictions and stream.threshold is None:
            options["positive"] = None  # It decides nothing by itself.
        return options

    def first_change(self, stored: dict[str, Any]) -> str | None:
        """Return the flag of an option that is in stored `learning_options`, and differs."""
        if parse_duration(stored.get("label_wait", "0s")) == self.label_wait:
            stored = stored | {"label_wait": self.stream.label_wait}  # However it was spelled.
        options = self.learning_options.items()
        return next((flag(name) for name, now in options if stored.get(name, now) != now), None)

    @property
    def label_wait(self) -> float:
        return parse_duration(self.stream.label_wait)
