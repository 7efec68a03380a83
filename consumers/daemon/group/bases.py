"""Writing base snapshots, and keeping copies of them by age for rollbacks."""

import secrets
from contextlib import closing

import msgspec

from streamnb.consumers.daemon.group import model_log
from streamnb.consumers.daemon.group.model_log import ArchivedBase, Base, ModelLog, write_entry
from streamnb.consumers.daemon.retention import worth_keeping
from streamnb.consumers.kafka.client import TIMEOUT, Client
from streamnb.consumers.kafka.range import read_whole
from streamnb.consumers.kafka.topics import find_topic
from streamnb.consumers.stream.offsets import nest
from streamnb.errors import StreamnbError

_HISTORY = ".history"
_SLOWEST_BYTES_A_SECOND = 5e6


def next_base(log: ModelLog) -> Base:
    """Return the base that stands for all of `log`, which no worker may have learned into."""
    return msgspec.structs.replace(
        log.require_base(),
        offsets=nest(log.checkpoint.offsets),
        model=memoryview(log.checkpoint.to_bytes()),
        time=log.clock.time(),
        until=log.position,
        keep_from=log.keep_from,
        rollback=False,
    )


def write_base(client: Client, topic: str, base: Base, writer_id: str, keep: float | None) -> None:
    """Commit a base. With `keep`, the seconds that history should reach, archive a copy too."""
    history = topic + _HISTORY
    if keep is not None:
        model_log.ensure_compacted_topic(client, history, like=find_topic(client, topic))
    timeout = TIMEOUT + len(base.model) / _SLOWEST_BYTES_A_SECOND
    with closing(client.writer(writer_id, min(timeout, 600))) as writer:
        if keep is not None:
            copy_id = secrets.token_hex(8)
            pieces = write_entry(writer, history, base, copy_id)
            copies = [*base.history, ArchivedBase(base.time, copy_id, pieces)]
            times = worth_keeping((copy.time for copy in copies), base.time, keep)
            for old in (copy for copy in copies if copy.time not in times):
                keys = model_log.piece_keys("base", old.id, old.pieces)
                writer.send(history, [None] * old.pieces, keys)
            base = msgspec.structs.replace(base, history=[c for c in copies if c.time in times])
        write_entry(writer, topic, base)
        writer.commit()


def read_archived(client: Client, topic: str, kept: ArchivedBase) -> Base:
    history = find_topic(client, topic + _HISTORY)
    assembler = model_log.Assembler(history.name)
    for run in read_whole(client, history):
        for entry in assembler.entries(run):
            if entry.id == kept.id:
                return msgspec.msgpack.decode(entry.data, type=Base)
    raise StreamnbError(f"that checkpoint is no longer on topic {history.name}: try a later time")
