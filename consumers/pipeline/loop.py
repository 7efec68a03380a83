"""The one loop. Replay, `predict`, the daemon and groups differ only in what they pass to it."""

from collections.abc import Callable, Iterable

from streamnb.consumers.pipeline.outcome import Outcome
from streamnb.consumers.stream.batch import Batch

Sink = Callable[[Batch, Outcome], None]


def consume(
    source: Iterable[Batch],
    process: Callable[[Batch], Outcome],
    *sinks: Sink,
    is_stopping: Callable[[], bool] = lambda: False,
) -> None:
    """Predict and learn each batch, then pass it to each sink in order; checkpoints go last.

    A batch that would take too much memory reaches the sinks as several smaller ones. Once
    `is_stopping`, no more of them are begun.
    """
    for batch in source:
        pending = [batch]
        while pending:
            outcome = process(pending.pop(0))
            for sink in sinks:
                sink(outcome.batch, outcome)
            if is_stopping():
                return
            pending[:0] = outcome.rest
