"""Bad rows are counted, named by their place, and kept on request."""

import logging
from typing import IO, Any

from streamnb.consumers.pipeline.outcome import Outcome
from streamnb.consumers.stream.batch import Batch

log = logging.getLogger("streamnb")

_MOST_NAMED = 50


def place(position: dict[str, Any]) -> str:
    """`log.csv, line 7`, or `tickets, partition 0, offset 7`."""
    (_, source), *within = position.items()
    return ", ".join([source, *(f"{unit} {number}" for unit, number in within)])


class Rejects:
    def __init__(self, file: IO[bytes] | None = None) -> None:
        self._file = file
        self._unsaid: list[str] = []
        self.count = 0

    def add(self, batch: Batch, outcome: Outcome) -> None:
        if not (outcome.rejects or outcome.expired):
            return
        room = max(0, _MOST_NAMED - self.count)
        named = [(batch.origin.position(r), why) for r, why in list(outcome.rejects.items())[:room]]
        named += [(position, why) for position, _, why in outcome.expired]
        self._unsaid += [f"{place(position)}: {why:.300}" for position, why in named[:room]]
        self.count += len(outcome.rejects) + len(outcome.expired)
        if self._file:
            from streamnb.consumers.outputs.publish import dead_letters

            self._file.writelines(letter + b"\n" for letter in dead_letters(batch, outcome))

    def say(self) -> None:
        """Log those not yet named. Wait for the set-up check, so that its error stands alone."""
        for line in self._unsaid:
            log.warning(f"Rejected {line}")
        self._unsaid.clear()

    def finish(self) -> None:
        self.say()
        if self.count > _MOST_NAMED:
            how = "All are in the --rejected file" if self._file else "--rejected FILE keeps all"
            log.warning(f"Rejected {self.count - _MOST_NAMED:,} more. {how}.")
