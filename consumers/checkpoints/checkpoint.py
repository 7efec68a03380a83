"""A checkpoint, and how it is stored as a model file. docs/model-files.md gives the format."""

import secrets
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import msgspec

from streamnb.consumers.stream.offsets import NestedOffsets, Offsets, nest, unnest
from streamnb.errors import ModelFileError
from streamnb.models.base import NaiveBayes
from streamnb.models.catalog import loads
from streamnb.support.files import replacing

DEFAULT_KEY = ""  # The key of the model for messages that have no model of their own.


OffsetSpan = tuple[NestedOffsets, NestedOffsets]


class Rollbacks(msgspec.Struct, omit_defaults=True):
    """The parts of a stream given up by rollbacks. No correction may unlearn their labels."""

    bounds: list[OffsetSpan] = msgspec.field(default=[], name="rolled_back_offsets")
    times: list[tuple[float, float]] = msgspec.field(default=[], name="rolled_back")
    """Times serve for labels stored with no offset. Labels can share one, so they are inexact."""
    latest: str = msgspec.field(default="", name="latest_rollback")
    """This id tells a model from those that were given up for it."""

    def extend(self, offsets: Offsets) -> None:
        """Also give up what a running group has read before the latest rollback reached it."""
        if self.bounds:
            start, end = self.bounds[-1]
            self.bounds[-1] = start, nest(unnest(end) | offsets)

    def undid(self, source: tuple[str, int, int] | None, time: float) -> bool:
        """Return whether the label at a topic, partition and offset, or else a time, is gone."""
        if source is None:
            return any(start < time <= end for start, end in self.times)
        topic, partition, offset = source
        for pair in self.bounds:
            start, end = (offsets.get(topic, {}).get(str(partition), 0) for offsets in pair)
            if start <= offset < end:
                return True
        return False


class Roles(msgspec.Struct, omit_defaults=True):
    """The fields that are not features, and how labels are compared. None stands for unknown."""

    case_sensitive_labels: bool
    label: str | None = None
    id: str | None = None
    time: str | None = None
    weight: str | None = None

    @classmethod
    def of(cls, options: object) -> Self:
        """Return the roles in a stream's options, or in a dictionary of them."""
        return msgspec.convert(options, cls, from_attributes=True)


class Recovery(msgspec.Struct, kw_only=True):
    """What a lone worker needs to match a checkpoint with its journal and its consumer group."""

    state: str  # The id of the state folder.
    group: str
    number: int = msgspec.field(default=0, name="checkpoint")
    new: bool = True  # Nothing has been committed yet.
    marks: list[str]  # The group's offsets had these marks at this checkpoint.
    publish_from: NestedOffsets
    learning_options: dict[str, Any] = msgspec.field(name="reading")
    """The journal after this checkpoint was learned under these options."""


class _StoredCheckpoint(Rollbacks, msgspec.Struct, omit_defaults=True):
    """A checkpoint, less its default model, as the header of that model's file holds it."""

    stream: Roles | None = None
    offsets: NestedOffsets = {}
    topic_ids: dict[str, str] = {}
    clock: float = 0.0
    daemon: Recovery | None = None
    models: dict[str, bytes] = {}


@dataclass
class Checkpoint:
    """All that is needed to go on with a stream from one place in it."""

    models: dict[str, NaiveBayes]
    roles: Roles | None = None
    offsets: Offsets = field(default_factory=dict)
    topic_ids: dict[str, str] = field(default_factory=dict)
    latest_time: float = 0.0  # The stream had shown no later time than this.
    rollbacks: Rollbacks = field(default_factory=Rollbacks)
    recovery: Recovery | None = None
    waiting: Path | None = None
    """This folder, beside the file, holds the waiting messages. A group's are in its changelog."""

    @property
    def model(self) -> NaiveBayes:
        return self.models[DEFAULT_KEY]

    @classmethod
    def of(cls, model: NaiveBayes, source: str = "the model") -> Self:
        """Return the checkpoint that a model was opened from, or an empty one around it."""
        try:
            stored = msgspec.convert(model.stream_header, _StoredCheckpoint)
            offsets = unnest(stored.offsets)
        except (msgspec.ValidationError, ValueError) as error:
            raise ModelFileError(f"{source} is damaged: {error}") from None
        others = {key: loads(data, source=source) for key, data in stored.models.items()}
        return cls(
            {DEFAULT_KEY: model, **others},
            stored.stream,
            offsets,
            stored.topic_ids,
            stored.clock,
            Rollbacks(stored.bounds, stored.times, stored.latest),
            stored.daemon,
        )

    def to_bytes(self) -> bytes:
        """Return a model file that holds all of the checkpoint but its waiting messages."""
        stored = _StoredCheckpoint(
            **msgspec.structs.asdict(self.rollbacks),
            stream=self.roles,
            offsets=nest(self.offsets),
            topic_ids=self.topic_ids,
            clock=self.latest_time,
            daemon=self.recovery,
            models={key: m.to_bytes() for key, m in self.models.items() if key != DEFAULT_KEY},
        )
        return self.model.to_bytes(msgspec.to_builtins(stored, builtin_types=[bytes]))

    def save(self, path: Path) -> None:
        """Write the model file, whole or not at all."""
        with replacing(path) as file:
            file.write(self.to_bytes())

    def rolled_back_to(self, earlier: "Checkpoint") -> Self:
        """Return this checkpoint with an earlier one's models, in the same place in the stream."""
        rollbacks = Rollbacks(
            [*earlier.rollbacks.bounds, (nest(earlier.offsets), nest(self.offsets))],
            [*earlier.rollbacks.times, (earlier.latest_time, self.latest_time)],
            secrets.token_hex(8),
        )
        return replace(self, models=earlier.models, rollbacks=rollbacks)
