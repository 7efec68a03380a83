"""While the kernel learns one batch, another thread reads the next and extracts its features."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, wait

import numpy as np

from streamnb.consumers.batch import Batch, Prepare
from streamnb.reader import Reader

_AHEAD = 2
"""Batches. With only one, the thread would idle whenever Python works between kernels."""
_BUDGET = 2**18
"""Parts and tokens. The rest of a batch that has more is extracted as it is needed."""


class Readers:
    """One reader for the batch in hand, and one for each that is read ahead."""

    def __init__(self, new_reader: Callable[[], Reader]) -> None:
        self.current, self._new_reader = new_reader(), new_reader
        self._free: list[Reader] = []
        self._prepared: deque[tuple[Batch, Reader, dict[int, str]]] = deque()

    def reserve(self, rows: int) -> None:
        self._free = [self._new_reader() for _ in range(_AHEAD)]
        for reader in self.current, *self._free:
            reader.reserve(rows)

    def prepare(self, batch: Batch) -> None:
        reader = self._free.pop() if self._free else self._new_reader()
        self._prepared.append((batch, reader, _extract(reader, batch)))

    def read(self, batch: Batch) -> dict[int, str]:
        """Make `batch` the current reader's. Returns what is wrong with each bad row."""
        if self._prepared and self._prepared[0][0] is batch:
            self._free.append(self.current)
            _, self.current, problems = self._prepared.popleft()
            return problems
        # A kernel that stopped for features would wait for the other thread to release the GIL.
        return (
            _extract(self.current, batch) if batch.read_ahead else self.current.read(batch.messages)
        )


def _extract(reader: Reader, batch: Batch) -> dict[int, str]:
    problems = reader.read(batch.messages)
    reader.features.extract(np.arange(batch.size, dtype=np.int32), _BUDGET)
    return problems


def read_ahead(batches: Iterator[Batch], thread: Executor) -> Iterator[Batch]:
    """Not for pipes, which may block for ever."""
    coming: deque[Future[Batch | None]] = deque()

    def read(prepare: Prepare) -> Batch | None:
        if batch := next(batches, None):
            prepare(batch)
        return batch

    def ask(prepare: Prepare) -> None:
        while len(coming) < _AHEAD:
            coming.append(thread.submit(read, prepare))

    try:
        while batch := coming.popleft().result() if coming else next(batches, None):
            batch.read_ahead = ask
            yield batch
    finally:
        wait(coming)
