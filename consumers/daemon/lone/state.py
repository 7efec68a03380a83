"""A lone worker's folder.

id                  names the default group
model.snb           the newest checkpoint
checkpoints/N-TIME/ earlier models by age; the newest few with their waiting messages
journal/N.jsonl     the batches since checkpoint N
rejected.jsonl      bad messages, unless they go to a topic
waiting/            scratch for the late-label join
"""

import fcntl
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from streamnb import load
from streamnb.consumers.checkpoints.checkpoint import Checkpoint, Recovery
from streamnb.consumers.daemon.lone.journal import Journal
from streamnb.consumers.daemon.retention import worth_keeping
from streamnb.consumers.stream.clock import SYSTEM_CLOCK, Clock
from streamnb.errors import ModelFileError, StreamnbError
from streamnb.support.files import replacing, sync_folder

_RESUMABLE = 3  # Checkpoints that keep journal and waiting messages, in case the newest is damaged.


class CheckpointFolder(NamedTuple):
    """Where one checkpoint's model file and waiting messages are, or will be."""

    number: int
    time: float
    folder: Path

    @property
    def model(self) -> Path:
        return self.folder / "model.snb"

    @property
    def waiting(self) -> Path:
        return self.folder / "waiting"


class StateFolder:
    """A lone worker's checkpoints and journal. The caller must have the folder `locked`."""

    def __init__(self, folder: Path, clock: Clock = SYSTEM_CLOCK) -> None:
        self.folder, self._clock = folder, clock
        self.model_path = folder / "model.snb"
        self.rejected = folder / "rejected.jsonl"
        self._checkpoints = folder / "checkpoints"
        self._checkpoints.mkdir(parents=True, exist_ok=True)
        for unfinished in folder.glob(".model.snb.*.tmp"):
            unfinished.unlink()
        if not (folder / "id").exists():
            with replacing(folder / "id") as file:
                file.write(uuid.uuid4().hex[:16].encode())
            sync_folder(folder.absolute().parent)
        self.id = (folder / "id").read_text().strip()
        self.journal = Journal(folder / "journal")

    def checkpoints(self) -> list[CheckpointFolder]:
        found = []
        for folder in self._checkpoints.glob("[0-9]*-[0-9]*"):
            number, _, milliseconds = folder.name.partition("-")
            found.append(CheckpointFolder(int(number), int(milliseconds) / 1000, folder))
        return sorted(found)

    def load(self) -> tuple[Checkpoint, Recovery] | None:
        """Return the newest checkpoint, or None for a state that has never committed."""
        if not self.model_path.exists():
            if any(self.journal.segments()) or self.journal.read(0)[0]:
                raise StreamnbError(
                    f"the model file {self.model_path} is missing: {self._repair()}"
                )
            self.clear()
            return None
        try:
            checkpoint = Checkpoint.of(load(self.model_path), str(self.model_path))
        except ModelFileError as error:
            raise ModelFileError(f"{error}; {self._repair()}") from None
        found = checkpoint.recovery
        if not found or found.state != self.id or found.number not in self.journal.segments():
            raise StreamnbError(
                f"{self.model_path} is not a recent checkpoint of this state: "
                "to start from it, give it to --load with a new --state"
            )
        waiting = (each.waiting for each in self.checkpoints() if each.number == found.number)
        checkpoint.waiting = next(filter(Path.exists, waiting), None)
        return checkpoint, found

    def _repair(self) -> str:
        for checkpoint in reversed(self.checkpoints()):
            if checkpoint.number in self.journal.segments():
                try:
                    load(checkpoint.model)
                except (ModelFileError, OSError):
                    continue
                return (
                    f"to lose nothing, copy {checkpoint.model} to {self.model_path} and run again"
                )
        return "start a new --state, with --load and an earlier model file if there is one"

    def begin_checkpoint(self) -> CheckpointFolder:
        """Make a folder for a checkpoint, which later journal entries follow even if it fails."""
        used = [*self.journal.segments(), *(found.number for found in self.checkpoints())]
        number, milliseconds = max(used, default=-1) + 1, int(self._clock.time() * 1000)
        folder = self._checkpoints / f"{number:08d}-{milliseconds}"
        self.journal.begin(number, [])
        folder.mkdir()
        return CheckpointFolder(number, milliseconds / 1000, folder)

    def save(self, folder: CheckpointFolder, checkpoint: Checkpoint, recovery: Recovery) -> int:
        """Write a checkpoint and return its size. Its two copies can each repair the other."""
        recovery = msgspec.structs.replace(recovery, number=folder.number)
        data = replace(checkpoint, recovery=recovery).to_bytes()
        sync_folder(self._checkpoints)
        for path in (folder.model, self.model_path):
            with replacing(path) as file:
                file.write(data)
        return len(data)

    def prune(self, reach: float) -> None:
        """Delete what is not needed to go back `reach` seconds. No checkpoint may be under way."""
        saved = [found for found in self.checkpoints() if found.model.exists()]
        resumable = saved[-_RESUMABLE:]
        kept = worth_keeping((found.time for found in saved), self._clock.time(), reach)
        for checkpoint in self.checkpoints():
            if checkpoint not in resumable:
                keep = checkpoint in saved and checkpoint.time in kept
                shutil.rmtree(checkpoint.waiting if keep else checkpoint.folder, ignore_errors=True)
        self.journal.drop_before(resumable[0].number)

    def clear(self) -> None:
        """Forget a start that committed nothing."""
        self.model_path.unlink(missing_ok=True)
        self.journal.drop_before(2**63)
        for checkpoint in self.checkpoints():
            shutil.rmtree(checkpoint.folder)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other workers out of a state folder until the block ends, or the process dies."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StreamnbError(
                f"another worker is already using the state {folder}: stop it, or give another "
                "--state"
            ) from None
        yield
