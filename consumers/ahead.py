"""While the kernel learns one batch, another thread reads the next and extracts its features."""

from collections.abc import Callable, Iterator
from queue import SimpleQueue
from threading import Thread

import numpy as np

from streamnb.consumers.batch import Batch, Prepare
from streamnb.reader import Reader

_BUDGET = 2**18
"""Parts and tokens. The rest of a batch that has more is extracted as it is needed."""


class Readers:
    """One reader for the batch in hand, and one for the next."""

    def __init__(self, current: Reader, spare: Reader) -> None:
        self.current, self._spare = current, spare
        self._prepared: tuple[Batch, dict[int, str]] | None = None

    def reserve(self, rows: int) -> None:
        for reader in self.current, self._spare:
            reader.reserve(rows)

    def prepare(self, batch: Batch) -> None:
        self._prepared = batch, self._spare.read(batch.messages)
        self._spare.features.extract(np.arange(batch.size, dtype=np.int32), _BUDGET)

    def read(self, batch: Batch) -> dict[int, str]:
        """Make `batch` the current reader's. Returns what is wrong with each bad row."""
        if not self._prepared or self._prepared[0] is not batch:
            if not batch.read_ahead:
                return self.current.read(batch.messages)
            self.prepare(batch)  # A kernel that stopped for features would wait for the GIL.
        assert self._prepared
        (_, problems), self._prepared = self._prepared, None
        self.current, self._spare = self._spare, self.current
        return problems


def read_ahead(batches: Iterator[Batch], on_batch: Callable[[], None]) -> Iterator[Batch]:
    """Not for pipes, which may block for ever. `on_batch` runs while no thread is reading."""
    asked: SimpleQueue[Prepare | None] = SimpleQueue()
    answers: SimpleQueue[Batch | BaseException | None] = SimpleQueue()

    def serve() -> None:
        while prepare := asked.get():
            try:
                if following := next(batches, None):
                    prepare(following)
                answers.put(following)
            except BaseException as error:
                answers.put(error)

    def ask(prepare: Prepare) -> None:
        nonlocal has_asked
        if not has_asked:
            has_asked = True
            asked.put(prepare)

    thread = Thread(target=serve, name="streamnb-read", daemon=True)
    thread.start()
    try:
        batch: Batch | BaseException | None = next(batches, None)
        while batch:
            if isinstance(batch, BaseException):
                raise batch
            on_batch()
            batch.read_ahead, has_asked = ask, False
            yield batch
            batch = answers.get() if has_asked else next(batches, None)
    finally:
        asked.put(None)
        thread.join()
