"""Going back to an earlier model, while the offsets stay where they are."""

import uuid
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import msgspec

from streamnb import load, loads
from streamnb.consumers.daemon.group.bases import next_base, read_kept, write_base
from streamnb.consumers.daemon.group.model_log import read_model_log
from streamnb.consumers.daemon.history import latest_until
from streamnb.consumers.daemon.lone.state import State
from streamnb.consumers.kafka.client import Client
from streamnb.consumers.labels.rollbacks import note_rollback
from streamnb.consumers.labels.store import copy_store
from streamnb.consumers.stream.clock import SYSTEM_CLOCK, Clock
from streamnb.consumers.stream.offsets import nest
from streamnb.errors import StreamnbError


class Restored(NamedTuple):
    time: float
    learned: int


def roll_back_state(folder: Path, to: float, clock: Clock = SYSTEM_CLOCK) -> Restored:
    """Make the last checkpoint from before `to` a stopped worker's model."""
    if not (folder / "id").exists():
        raise StreamnbError(f"{folder} is not the --state of a lone worker")
    with closing(State(folder, clock)) as state:
        saved = state.load()
        if saved is None:
            raise StreamnbError(f"{folder} has no checkpoints")
        current, progress = saved
        entries, confirmed = state.journal.read(progress.checkpoint)
        latest = state.checkpoint(progress.checkpoint)
        waiting = latest.waiting if latest and latest.waiting.exists() else None
        if entries and waiting:
            raise StreamnbError(
                "the worker did not stop cleanly, so its waiting messages are not all saved: "
                "start it, stop it with SIGTERM, and then roll back"
            )
        by_time = {found.time: found for found in state.checkpoints() if found.model.exists()}
        at = latest_until(by_time, to)
        model = load(by_time[at].model)
        model.notes = note_rollback(model.notes, current.notes)
        checkpoint = state.begin_checkpoint()
        if waiting:
            copy_store(waiting, checkpoint.waiting)
        # Steps since the last checkpoint still move the offsets, but teach nothing.
        skipped = [msgspec.structs.replace(entry, rolled_back=True) for entry in entries]
        state.journal.begin(checkpoint.number, skipped, confirmed)
        state.save(checkpoint, model, progress)
        state.journal.drop_before(checkpoint.number)  # They lead to the model that was given up.
    return Restored(at, model.learned)


def roll_back_group(client: Client, topic: str, to: float) -> Restored:
    """Write the shared model of time `to` as a base, which running workers then rebuild from."""
    now = read_model_log(client, topic)
    history = {kept.time: kept for kept in now.require_base().history}
    then = read_model_log(client, topic, as_of=to)
    if then.base:
        model, offsets, at = then.model, nest(then.offsets), min(to, client.clock.time())
    else:
        at = latest_until(history, to)
        copy = read_kept(client, topic, history[at])
        model, offsets = loads(bytes(copy.model)), copy.offsets
    base = next_base(now)
    model.notes = note_rollback(
        model.notes | {"offsets": offsets}, now.model.notes | {"offsets": base.offsets}
    )
    writer_id = f"{base.group}-{uuid.uuid4().hex[:12]}-rollback"
    base = msgspec.structs.replace(base, model=memoryview(model.to_bytes()), rollback=True)
    write_base(client, topic, base, writer_id, keep=float("inf"))
    return Restored(at, model.learned)
