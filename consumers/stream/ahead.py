"""While the kernel learns one batch, another thread reads the next and extracts its features."""

from collections.abc import Iterator
from concurrent.futures import Executor, Future, wait
from contextlib import suppress

import numpy as np

from streamnb.consumers.pipeline import limits
from streamnb.consumers.stream.batch import Batch, Prepare
from streamnb.inputs.parser import MessageParser, TooMuchToRead


class Parsers:
    """One parser for the batch in hand, and one for the next."""

    def __init__(self, current: MessageParser, spare: MessageParser) -> None:
        self.current, self.spare = current, spare
        self._prepared: tuple[Batch, dict[int, str]] | None = None

    def prepare(self, batch: Batch) -> None:
        with suppress(TooMuchToRead):  # The batch will be split when its turn comes.
            self._prepared = batch, _extract(self.spare, batch)

    def read(self, batch: Batch) -> dict[int, str]:
        """Make `batch` the current parser's. Returns what is wrong with each bad row."""
        prepared, self._prepared = self._prepared, None
        if prepared and prepared[0] is batch:
            self.current, self.spare = self.spare, self.current
            return prepared[1]
        if batch.read_ahead:  # A kernel that stopped for features would then wait for the GIL.
            return _extract(self.current, batch)
        return self.current.read(batch.messages, limits.PARSER_MEMORY)


def _extract(parser: MessageParser, batch: Batch) -> dict[int, str]:
    problems = parser.read(batch.messages, limits.PARSER_MEMORY)
    parser.features.extract_ahead(np.arange(batch.size))
    return problems


def read_ahead(batches: Iterator[Batch], thread: Executor) -> Iterator[Batch]:
    """Not for pipes, which may block for ever."""
    coming: list[Future[Batch | None]] = []

    def read(prepare: Prepare) -> Batch | None:
        if batch := next(batches, None):
            prepare(batch)
        return batch

    def ask(prepare: Prepare) -> None:
        if not coming:
            coming.append(thread.submit(read, prepare))

    try:
        while batch := coming.pop().result() if coming else next(batches, None):
            batch.read_ahead = ask
            yield batch
    finally:
        wait(coming)
