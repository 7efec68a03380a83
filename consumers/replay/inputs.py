"""The stream that a replay reads: logs or a topic, with a log of late labels merged in."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from streamnb.consumers.checkpoints.checkpoint import Checkpoint, Roles
from streamnb.consumers.files.known import KnownFields
from streamnb.consumers.files.options import FileOptions
from streamnb.consumers.files.read import read_logs
from streamnb.consumers.formats.options import FormatOptions
from streamnb.consumers.kafka.batch_spec import KafkaOrigin
from streamnb.consumers.kafka.connection import ConnectionOptions
from streamnb.consumers.kafka.range import read_range
from streamnb.consumers.options.stream import StreamOptions
from streamnb.consumers.pipeline.outcome import Outcome
from streamnb.consumers.replay.options import ReplayOptions, TopicOptions
from streamnb.consumers.replay.timeline import merge_by_time
from streamnb.consumers.replay.trial import Trial
from streamnb.consumers.stream.batch import Batch
from streamnb.consumers.stream.offsets import Offsets
from streamnb.consumers.stream.times import TimeField
from streamnb.errors import SettingsError
from streamnb.models.base import NaiveBayes
from streamnb.support.spans import parse_span


@dataclass
class ReplayInputs:
    """What a replay reads, as its options name it."""

    logs: list[str]
    files: FileOptions
    topic: TopicOptions
    connection: ConnectionOptions
    replay: ReplayOptions
    formats: FormatOptions

    def __post_init__(self) -> None:
        self._offsets: Offsets = {}
        if not self.logs and len(self.topic.topic) != 1:
            raise SettingsError("give a LOG, - for standard input, or --bootstrap and one --topic")
        if self.logs and (self.topic.since or self.topic.until):
            raise SettingsError("--from and --to are for a topic, not for a log")
        if self.paths.count("-") > 1:
            raise SettingsError("standard input can be read only once")
        for path in self.paths:
            if path != "-":
                Path(path).stat()  # A mistyped last name should not come to light an hour later.

    @property
    def paths(self) -> list[str]:
        return [*self.logs, *self.replay.labels]

    @property
    def name(self) -> str:
        names = ["standard input" if log == "-" else Path(log).name for log in self.logs]
        return ", ".join(names) or f"topic {self.topic.topic[0]}"

    def batches(self, trials: list[Trial], on_read: Callable[[int], None]) -> Iterator[Batch]:
        stream, joining = trials[0].candidate.stream, bool(self.replay.labels)
        if self.replay.time_format and not any(trial.learner.needs_time for trial in trials):
            raise SettingsError("--time-format would be ignored: no other option reads the time")
        if self.logs:
            known = _known(trials, {stream.id: "--id"} if joining else {stream.label: "--label"})
            batches = read_logs(self.logs, self.files, known, on_read)
        else:
            batches = self._read_topic(self.topic.topic[0])
        needs_every_time = joining or bool(self.replay.time_format)
        delays = bool(self.replay.delay and parse_span(self.replay.delay).in_seconds)
        if not (needs_every_time or delays):
            return batches
        labels = None
        if joining:
            # Only the encoding carries over: a log of labels has columns of its own.
            files = FileOptions(encoding=self.files.encoding)
            known = _known(trials, {stream.label: "--label"})
            labels = read_logs(self.replay.labels, files, known, on_read)
        field = TimeField(stream.time, self.replay.time_format, needs_every_time)
        return merge_by_time(batches, labels, field, delays)

    def _read_topic(self, name: str) -> Iterator[Batch]:
        decode = self.formats.decoder()
        for batch in read_range(self.connection, name, self.topic.since, self.topic.until, decode):
            assert isinstance(batch.origin, KafkaOrigin)
            self._offsets |= batch.origin.spec.ends
            yield batch

    def places(self, batch: Batch, outcome: Outcome) -> dict[str, list[Any]] | None:
        """Return the topic, partition and offset of each prediction, if they come from Kafka."""
        if self.logs:
            return None
        positions = [batch.origin.position(row) for row in outcome.predicted.tolist()]
        return {key: [at.get(key) for at in positions] for key in ("topic", "partition", "offset")}

    def checkpoint(self, trial: Trial) -> Checkpoint:
        """Return a trial's model with the offsets reached, from which `run --load` goes on."""
        loaded = Checkpoint.of(trial.model)
        roles, offsets = Roles.of(trial.candidate.stream), loaded.offsets | self._offsets
        return replace(loaded, roles=roles, offsets=offsets)


def known_fields(model: NaiveBayes, options: StreamOptions) -> KnownFields:
    """Return the fields that a model has learned or declares, and those that the options name."""
    whole = *(model.text or ()), *(model.categorical or ())
    return KnownFields(
        verbatim=[options.label, options.id, options.time, *map(str, whole)],
        others=[*model.declared_kinds(), *options.passthrough, *(f.name for f in model.fields)],
        numeric=[*map(str, model.numeric or ()), *filter(None, [options.weight])],
    )


def _known(trials: list[Trial], required: dict[str, str]) -> KnownFields:
    """Return the fields to expect. One is read as declared only if all candidates agree."""
    first, *others = (known_fields(trial.model, trial.candidate.stream) for trial in trials)
    for other in others:
        first.others += [*first.verbatim, *first.numeric, *other.spellings().values()]
        first.verbatim = [name for name in first.verbatim if name in other.verbatim]
        first.numeric = [name for name in first.numeric if name in other.numeric]
    first.required = required
    return first
