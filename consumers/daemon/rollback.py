"""Going back to an earlier model, while the offsets stay where they are."""

import math
import uuid
from pathlib import Path
from typing import NamedTuple

import msgspec

from streamnb import load
from streamnb.consumers.checkpoints.checkpoint import Checkpoint
from streamnb.consumers.daemon.group.bases import next_base, read_archived, write_base
from streamnb.consumers.daemon.group.model_log import read_model_log
from streamnb.consumers.daemon.lone.state import StateFolder, locked
from streamnb.consumers.daemon.retention import latest_until
from streamnb.consumers.kafka.client import Client
from streamnb.consumers.labels.join.store import copy_store
from streamnb.consumers.stream.clock import SYSTEM_CLOCK, Clock
from streamnb.errors import StreamnbError


class Restored(NamedTuple):
    """When the model that a rollback went back to was saved, and how much it had learned."""

    time: float
    learned: int


def roll_back_state(folder: Path, to: float, clock: Clock = SYSTEM_CLOCK) -> Restored:
    """Make the last checkpoint from before `to` a stopped worker's model."""
    if not (folder / "id").exists():
        raise StreamnbError(f"{folder} is not the --state of a lone worker")
    with locked(folder):
        state = StateFolder(folder, clock)
        saved = state.load()
        if saved is None:
            raise StreamnbError(f"{folder} has no checkpoints")
        now, recovery = saved
        entries, confirmed = state.journal.read(recovery.number)
        if entries and now.waiting:
            raise StreamnbError(
                "the worker did not stop cleanly, so its waiting messages are not all saved: "
                "start it, stop it with SIGTERM, and then roll back"
            )
        by_time = {found.time: found for found in state.checkpoints() if found.model.exists()}
        at = latest_until(by_time, to)
        checkpoint = now.rolled_back_to(Checkpoint.of(load(by_time[at].model)))
        new = state.begin_checkpoint()
        if now.waiting:
            copy_store(now.waiting, new.waiting)
        # Batches since the last checkpoint still move the offsets, but teach nothing.
        skipped = [msgspec.structs.replace(entry, rolled_back=True) for entry in entries]
        state.journal.begin(new.number, skipped, confirmed)
        state.save(new, checkpoint, recovery)
        state.journal.drop_before(new.number)  # They lead to the model that was given up.
    return Restored(at, checkpoint.model.learned)


def roll_back_group(client: Client, topic: str, to: float) -> Restored:
    """Write the shared model of time `to` as a base, which running workers then rebuild from."""
    now = read_model_log(client, topic)
    history = {kept.time: kept for kept in now.require_base().history}
    then = read_model_log(client, topic, as_of=to)
    if then.base:
        earlier, at = then.checkpoint, min(to, client.clock.time())
    else:
        at = latest_until(history, to)
        earlier = read_archived(client, topic, history[at]).open()
    base, data = next_base(now), now.checkpoint.rolled_back_to(earlier).to_bytes()
    base = msgspec.structs.replace(base, model=memoryview(data), rollback=True)
    write_base(client, topic, base, f"{base.group}-{uuid.uuid4().hex[:12]}-rollback", math.inf)
    return Restored(at, earlier.model.learned)
