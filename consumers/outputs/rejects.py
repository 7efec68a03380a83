"""Bad rows and unmatched labels, as dead letters and as lines of the log."""

import base64
import hashlib
from collections.abc import Iterator
from typing import IO, Any

import msgspec

from streamnb.consumers.kafka.client import MAX_RECORD_BYTES
from streamnb.consumers.pipeline.outcome import Outcome
from streamnb.consumers.stream.batch import Batch
from streamnb.support.log import log

_MOST_NAMED = 50
_PREFIX_BYTES = 2**16
_REASON_CHARACTERS = 1000


def place(position: dict[str, Any]) -> str:
    """Return a position in words: `log.csv, line 7`, or `tickets, partition 0, offset 7`."""
    (_, source), *within = position.items()
    return ", ".join([source, *(f"{unit} {number}" for unit, number in within)])


def dead_letters(batch: Batch, outcome: Outcome) -> list[bytes]:
    """Return a JSON object for each reject, with its position, its reason and its bytes."""
    return [_dead_letter(*reject) for reject in _rejects(batch, outcome)]


def _rejects(batch: Batch, outcome: Outcome) -> Iterator[tuple[dict[str, Any], bytes, str]]:
    """Yield the position, bytes and reason of each bad row, and then of each unmatched label."""
    for row, reason in outcome.rejects.items():
        yield batch.origin.position(row), batch.origin.raw(row), reason
    yield from outcome.unmatched


def _dead_letter(position: dict[str, Any], raw: bytes, reason: str) -> bytes:
    head = {**position, "reason": reason[:_REASON_CHARACTERS]}
    if len(raw) <= MAX_RECORD_BYTES:
        whole = msgspec.json.encode(head | _bytes_field(raw))
        if len(whole) <= MAX_RECORD_BYTES:
            return whole
    digest = {"truncated": True, "size": len(raw), "sha256": hashlib.sha256(raw).hexdigest()}
    return msgspec.json.encode(head | digest | _bytes_field(raw[:_PREFIX_BYTES]))


def _bytes_field(raw: bytes) -> dict[str, str]:
    try:
        return {"value": raw.decode()}
    except UnicodeDecodeError:
        return {"value_base64": base64.b64encode(raw).decode()}


class Rejects:
    """Counts a command's rejects, logs the first few, and writes all to `file` if there is one."""

    def __init__(self, file: IO[bytes] | None = None) -> None:
        self._file = file
        self._unlogged: list[str] = []
        self.count = 0

    def add(self, batch: Batch, outcome: Outcome) -> None:
        if not (outcome.rejects or outcome.unmatched):
            return
        room = max(0, _MOST_NAMED - self.count)
        named = [(batch.origin.position(r), why) for r, why in list(outcome.rejects.items())[:room]]
        named += [(position, why) for position, _, why in outcome.unmatched]
        self._unlogged += [f"{place(position)}: {why:.300}" for position, why in named[:room]]
        self.count += len(outcome.rejects) + len(outcome.unmatched)
        if self._file:
            self._file.writelines(letter + b"\n" for letter in dead_letters(batch, outcome))

    def say(self) -> None:
        """Log the rejects not yet logged. Call it after the set-up check, which may fail."""
        for line in self._unlogged:
            log.warning(f"Rejected {line}")
        self._unlogged.clear()

    def finish(self) -> None:
        self.say()
        if self.count > _MOST_NAMED:
            how = "All are in the --rejected file" if self._file else "--rejected FILE keeps all"
            log.warning(f"Rejected {self.count - _MOST_NAMED:,} more. {how}.")
