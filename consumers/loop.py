"""The one loop. Replay, `predict`, the daemon and groups differ only in what they pass to it."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from streamnb.consumers.batch import Batch

Result = TypeVar("Result")


def consume(
    source: Iterable[Batch],
    process: Callable[[Batch], Result],
    *sinks: Callable[[Batch, Result], None],
) -> None:
    """Predict and learn each batch, then pass it to each sink in order; checkpoints go last."""
    for batch in source:
        result = process(batch)
        for sink in sinks:
            sink(batch, result)
