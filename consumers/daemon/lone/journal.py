"""The batches taken since a checkpoint, in order, so that they can be learned again.

Segment N follows checkpoint N. An entry is a line of JSON, on disk before its commit is tried;
a line saying "committed" follows when the commit is known to have worked.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from streamnb.consumers.kafka.batch_spec import BatchSpec
from streamnb.errors import StreamnbError
from streamnb.support.files import replacing, sync_folder

_COMMITTED = b'"committed"\n'


class JournalEntry(msgspec.Struct, frozen=True, omit_defaults=True):
    """All that is needed to read one batch again, and to tell whether it was committed."""

    spec: BatchSpec = msgspec.field(name="step")
    mark: str  # The mark on the group's offsets names the last entry that counts.
    rejected_size: int | None = None  # The size of rejected.jsonl before the batch added to it.
    rolled_back: bool = False
    rejects: int | None = None  # How many of its rows were rejected, if that was recorded.


class Journal:
    """The segments in one folder. New entries go to the last."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(exist_ok=True)
        self._segment = max(self.segments(), default=0)

    def segments(self) -> list[int]:
        return sorted(int(path.stem) for path in self._folder.glob("[0-9]*.jsonl"))

    def begin(self, number: int, entries: list[JournalEntry], confirmed: int = 0) -> None:
        """Start a segment, or start it over; the first `confirmed` entries are committed."""
        with replacing(self._path(number)) as file:
            for index, entry in enumerate(entries):
                file.write(msgspec.json.encode(entry) + b"\n" + _COMMITTED * (index < confirmed))
        self._segment = number

    def append(self, entry: JournalEntry) -> None:
        append_to(self._path(self._segment), msgspec.json.encode(entry) + b"\n")

    def confirm(self) -> None:
        append_to(self._path(self._segment), _COMMITTED, durably=False)

    def read(self, first: int) -> tuple[list[JournalEntry], int]:
        """Return the entries since checkpoint `first`, and how many are known to be committed."""
        entries: list[JournalEntry] = []
        confirmed = 0
        for number in self._since(first):
            held, known = self._read(number)
            if held and entries and held[0].mark == entries[0].mark:
                continue  # Copies, left by a rollback that was cut short.
            confirmed = len(entries) + known if known else confirmed
            entries += held
        return entries, confirmed

    def keep(self, first: int, count: int) -> None:
        """Keep only `count` entries since checkpoint `first`, all of them committed."""
        for number in self._since(first):
            kept = self._read(number)[0][:count]
            self.begin(number, kept, len(kept))
            count -= len(kept)

    def drop_before(self, number: int) -> None:
        for old in self.segments():
            if old < number:
                self._path(old).unlink()

    def _since(self, first: int) -> list[int]:
        return [number for number in self.segments() if number >= first]

    def _read(self, number: int) -> tuple[list[JournalEntry], int]:
        entries: list[JournalEntry] = []
        confirmed = 0
        lines = self._path(number).read_bytes().splitlines(keepends=True)
        for index, line in enumerate(lines):
            if line == _COMMITTED:
                confirmed = len(entries)
                continue
            try:
                entries.append(msgspec.json.decode(line, type=JournalEntry))
            except (msgspec.DecodeError, UnicodeDecodeError):
                if index < len(lines) - 1:  # Only the last line can be torn by a crash.
                    raise StreamnbError(
                        f"{self._path(number)} is damaged at line {index + 1}: start a new "
                        f"--state with the same --group and --load {self._folder.parent}/model.snb"
                    ) from None
        return entries, confirmed

    def _path(self, number: int) -> Path:
        return self._folder / f"{number:08d}.jsonl"


def append_to(path: Path, data: bytes, *, durably: bool = True) -> None:
    """Append to a file, which may be moved away between two calls."""
    with _naming(path), path.open("ab") as file:
        is_new = not file.tell()
        file.write(data)
        if durably:
            file.flush()
            os.fsync(file.fileno())
            if is_new:
                sync_folder(path.parent)


def cut_back(path: Path, size: int) -> None:
    """Durably drop whatever a file holds beyond `size` bytes."""
    with _naming(path), path.open("ab") as file:
        file.truncate(min(size, file.tell()))
        os.fsync(file.fileno())


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
