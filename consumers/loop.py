"""The one loop. Replay, `predict`, the daemon and groups differ only in what they pass to it."""

from collections.abc import Callable, Iterable

from streamnb.consumers.batch import Batch
from streamnb.consumers.outcome import Outcome

Sink = Callable[[Batch, Outcome], None]


def consume(source: Iterable[Batch], process: Callable[[Batch], Outcome], *sinks: Sink) -> None:
    """Predict and learn each batch, then pass it to each sink in order; checkpoints go last.

    A batch that would take too much memory reaches the sinks as several smaller ones.
    """
    rest: Batch | None
    for rest in source:
        while rest:
            outcome = process(rest)
            for sink in sinks:
                sink(outcome.batch, outcome)
            rest = outcome.rest
