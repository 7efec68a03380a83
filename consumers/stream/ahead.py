"""While the kernel learns one batch, another thread reads the next and extracts its features."""

from collections.abc import Iterator
from concurrent.futures import Executor, Future, wait

from streamnb.consumers.stream.batch import Batch, Prepare


def read_ahead(batches: Iterator[Batch], thread: Executor) -> Iterator[Batch]:
    """Yield batches that can have `thread` read the next. A pipe could block it for ever."""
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
