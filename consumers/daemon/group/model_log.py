"""The model topic: a log of deltas and base snapshots, from which anyone can build the model.

An entry is MessagePack, cut into records keyed `kind/id/index/count`. Entries of several writers
interleave, and one takes effect at its last record.
"""

import math
import secrets
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple, TypeVar

import msgspec

from streamnb import loads
from streamnb.consumers.checkpoints.checkpoint import Checkpoint, Roles
from streamnb.consumers.kafka.client import TIMEOUT, Client, Topic, Writer
from streamnb.consumers.kafka.records import Records
from streamnb.consumers.kafka.topics import ensure_topic, find_topic
from streamnb.consumers.labels.mapping import adopt_label_rules
from streamnb.consumers.stream.offsets import NestedOffsets, Partition, unnest
from streamnb.errors import Interrupted, StreamnbError
from streamnb.models.delta import apply_delta

_PIECE_BYTES = 900_000
_ENTRY_OVERHEAD = 1000  # Reading one more entry costs about as much as this many bytes of delta.
_FOR_EVER = {"retention.ms": "-1", "retention.bytes": "-1", "cleanup.policy": "delete"}
# Deleted records leave the disk a segment at a time.
_SEGMENTS = {"segment.bytes": str(64 * 2**20)}


class Delta(msgspec.Struct, array_like=True):
    """What one worker learned from one batch."""

    offsets: NestedOffsets  # The input partitions that it moved now stand here.
    latest_time: float
    learned: memoryview | None
    after_rollback: str | None = None  # Its writer knew of no later rollback than this.


class ArchivedBase(NamedTuple):
    """A copy of a base on the history topic."""

    time: float
    id: str
    pieces: int


class Base(msgspec.Struct, kw_only=True):
    """A checkpoint of the whole group, with the options that its workers must agree on."""

    group: str
    learning_options: dict[str, Any] = msgspec.field(name="reading")
    topic_ids: dict[str, str]
    offsets: NestedOffsets
    publish_from: NestedOffsets
    model: memoryview
    time: float
    until: int = 0  # The model holds exactly the entries that took effect before this offset.
    keep_from: int = 0  # The first offset needed: before `until` if an entry was half written.
    history: list[ArchivedBase] = []
    rollback: bool = False  # This model replaces whatever was learned before it in the log.
    changelog_id: str = ""  # It shows if the topic of waiting messages has been deleted.

    def open(self) -> Checkpoint:
        """Return the base's checkpoint, whose models name their classes as the group does."""
        checkpoint, options = Checkpoint.of(loads(bytes(self.model))), self.learning_options
        checkpoint.offsets, checkpoint.topic_ids = unnest(self.offsets), self.topic_ids
        checkpoint.roles = roles = Roles.of(options)
        for model in checkpoint.models.values():
            adopt_label_rules(model, options.get("label_map") or {}, roles.case_sensitive_labels)
        return checkpoint


_Entry = TypeVar("_Entry", Delta, Base)


class LogEntry(NamedTuple):
    """A delta or a base, put together from its records but not yet decoded."""

    kind: str
    id: str
    data: bytes
    offset: int
    time: float


def piece_keys(kind: str, entry_id: str, count: int) -> list[bytes]:
    return [f"{kind}/{entry_id}/{index}/{count}".encode() for index in range(count)]


def write_entry(writer: Writer, topic: str, entry: Delta | Base, entry_id: str = "") -> int:
    """Send an entry in pieces, which the caller's transaction keeps together. Return how many."""
    data = msgspec.msgpack.encode(entry)
    pieces = [data[at : at + _PIECE_BYTES] for at in range(0, len(data), _PIECE_BYTES)]
    keys = piece_keys(type(entry).__name__.lower(), entry_id or secrets.token_hex(8), len(pieces))
    writer.send(topic, pieces, keys, [0] * len(pieces))
    return len(pieces)


class Assembler:
    """Puts the entries of a model topic together from its records."""

    def __init__(self, topic: str) -> None:
        self._topic = topic
        self._partial: dict[str, tuple[int, list[bytes]]] = {}

    def first_unfinished(self, otherwise: int) -> int:
        return min((first for first, _ in self._partial.values()), default=otherwise)

    def entries(self, records: Records) -> Iterator[LogEntry]:
        columns = records.offsets.tolist(), records.times.tolist(), records.keys, records.values
        for offset, milliseconds, key, value in zip(*columns, strict=True):
            try:
                kind, entry_id, index, count = (key or b"").decode().split("/")
                is_first, is_last = int(index) == 0, int(index) == int(count) - 1
            except ValueError:
                raise StreamnbError(
                    f"topic {self._topic} has a record at offset {offset} that streamnb did not "
                    "write: a model topic must be used for nothing else"
                ) from None
            if is_first:
                self._partial[entry_id] = offset, []
            if value is None:
                self._partial.pop(entry_id, None)
            elif entry_id in self._partial:  # Otherwise its start was deleted with older entries.
                self._partial[entry_id][1].append(value)
                if is_last:
                    data = b"".join(self._partial.pop(entry_id)[1])
                    yield LogEntry(kind, entry_id, data, offset, milliseconds / 1000)


def ensure_compacted_topic(client: Client, name: str, like: Topic) -> Topic:
    hourly = {"segment.ms": "3600000"}  # The newest segment is never compacted.
    return ensure_topic(client, name, 1, {"cleanup.policy": "compact"}, like=like, tuning=hourly)


def ensure_lasting_topic(client: Client, name: str, size: int, like: Topic) -> Topic:
    """Create a topic whose records stay until streamnb deletes them, or refuse an unfit one."""
    topic = ensure_topic(client, name, size, _FOR_EVER, like=like, tuning=_SEGMENTS)
    if topic.size != size:
        raise StreamnbError(
            f"topic {name} has {topic.size} partitions and must have {size}: "
            "name a topic that does not exist yet, and streamnb will create it"
        )
    settings = client.topic_settings(name)
    for key, needed in _FOR_EVER.items():
        if key not in settings:
            raise StreamnbError(
                f"the cluster does not report {key} of topic {name}, so it may lose the model: "
                "run one worker with --state"
            )
        if settings[key] != needed:
            raise StreamnbError(
                f"topic {name} has {key}={settings[key]}, so its retention would lose the model: "
                f"set {key}={needed}"
            )
    return topic


class ModelLog:
    """Follows a model topic from its start, leaving out what was written after `as_of`."""

    def __init__(self, client: Client, topic: str, as_of: float = math.inf) -> None:
        self.topic = find_topic(client, topic).name
        self.base: Base | None = None  # The latest base is kept without its model.
        self.base_bytes = self.delta_bytes = 0
        """These are the sizes of the latest base, and of the deltas that it does not hold."""
        self._checkpoint: Checkpoint | None = None
        self.own_prefix = secrets.token_hex(8)  # Such deltas are in the model already.
        self.latest_ids: dict[str, str] = {}
        """Each session's prefix has the id of the latest of its deltas that was read."""
        self.moved_by_others: set[Partition] = set()
        """Other sessions have worked on these input partitions. The caller may clear the set."""
        self.live = False  # A live model is in use, and so cannot be replaced by a rollback's.
        self._client, self.clock = client, client.clock
        self._as_of = as_of
        self._partition = Partition(topic, 0)
        self._assembler = Assembler(topic)
        self._early: list[LogEntry] = []
        self._first = self.position = client.offsets([self._partition], "earliest")[self._partition]
        self._reader = client.reader()
        self._reader.assign({self._partition: self._first})

    def close(self) -> None:
        self._reader.close()

    @property
    def checkpoint(self) -> Checkpoint:
        """Return the model and offsets as of the entries read. Raise if no base has been read."""
        self.require_base()
        assert self._checkpoint
        return self._checkpoint

    @property
    def keep_from(self) -> int:
        return self._assembler.first_unfinished(self.position)

    def poll(self, timeout: float = 0) -> None:
        for records in self._reader.poll(timeout).values():
            for entry in self._assembler.entries(records):
                self.latest_ids[entry.id.partition("-")[0]] = entry.id
                if entry.time <= self._as_of:
                    (self._read_base if entry.kind == "base" else self._read_delta)(entry)
        self.position = self._reader.positions()[self._partition]

    def catch_up(self) -> None:
        """Read all that is written now, which means waiting for open transactions to end."""
        end = self._client.offsets([self._partition], "written")[self._partition]
        progressed = self.clock.monotonic()
        while (before := self.position) < end:
            self.poll(0.05)
            if self.position > before:
                progressed = self.clock.monotonic()
            elif self.clock.monotonic() > progressed + 6 * TIMEOUT:
                raise Interrupted(f"cannot read topic {self.topic}: a transaction is stuck")

    def _read_delta(self, entry: LogEntry, *, learn: bool = True) -> None:
        if self.base is None:
            self._early.append(entry)
            return
        delta, checkpoint = self._decode(entry, Delta), self.checkpoint
        moved, is_own = unnest(delta.offsets), entry.id.partition("-")[0] == self.own_prefix
        checkpoint.offsets |= moved
        if not is_own:
            self.moved_by_others.update(moved)
        checkpoint.latest_time = max(delta.latest_time, checkpoint.latest_time)
        self.delta_bytes += len(entry.data) + _ENTRY_OVERHEAD
        if learn and delta.after_rollback not in (None, checkpoint.rollbacks.latest):
            # Its batch was under way at the rollback, and may correct labels that are now gone.
            checkpoint.rollbacks.extend(moved)
        elif learn and delta.learned and not is_own:
            apply_delta(checkpoint.model, bytes(delta.learned))

    def _read_base(self, entry: LogEntry) -> None:
        base, previous = self._decode(entry, Base), self.base
        if previous is None and base.keep_from < self._first:
            # Deltas that came after it have since been deleted. The base that replaced them
            # may have been built before this rollback, and written after it.
            self._early += [entry] * base.rollback
            return
        if base.rollback and self.live:
            raise Interrupted("the shared model was rolled back")
        if previous is None or base.rollback:
            opened = base.open()
            opened.offsets = (self._checkpoint or opened).offsets
            self._checkpoint = opened
        elif base.until <= previous.until:
            return  # Workers that start together each write a first base, and the first one counts.
        self.base = msgspec.structs.replace(base, model=memoryview(b""))
        self.base_bytes, self.delta_bytes = len(entry.data), 0
        if previous is None:
            for early in self._early:
                if early.offset < base.until:
                    continue
                if early.kind == "delta":
                    self._read_delta(early, learn=not base.rollback)
                elif not base.rollback:
                    self._read_base(early)
            self._early = []
        if base.rollback:
            self.checkpoint.rollbacks.extend(self.checkpoint.offsets)

    def _decode(self, entry: LogEntry, kind: type[_Entry]) -> _Entry:
        try:
            return msgspec.msgpack.decode(entry.data, type=kind)
        except msgspec.DecodeError as error:
            raise StreamnbError(
                f"topic {self.topic} cannot be read at offset {entry.offset}: {error}"
            ) from None

    def require_base(self) -> Base:
        if self.base is None and self._first:
            raise StreamnbError(
                f"the model on topic {self.topic} was lost with its first records: "
                "start a new --model-topic, with --load if there is an exported model"
            )
        if self.base is None:
            raise StreamnbError(f"topic {self.topic} holds no model yet: start a worker first")
        return self.base


def read_model_log(client: Client, topic: str, as_of: float = math.inf) -> ModelLog:
    """Return a model log that has been read to its end, and closed."""
    for tries_left in reversed(range(3)):
        with closing(ModelLog(client, topic, as_of)) as log:
            try:
                log.catch_up()
                break
            except Interrupted:  # Most likely a new base, and the deletion of what was being read.
                if not tries_left:
                    raise
    return log
