"""The first stage of the pipeline: each row of a batch gets its features, weight and time."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from streamnb.consumers.labels.classes import NO_LABEL
from streamnb.consumers.labels.plan import ParsedBatch
from streamnb.consumers.options.stream import StreamOptions
from streamnb.consumers.stream.batch import Batch
from streamnb.consumers.stream.times import TimeField, latest_believable_time
from streamnb.inputs.parser import MessageParser, TooMuchToRead
from streamnb.kernels.parsing.cells import MAX_COUNT
from streamnb.kernels.runtime.compiler import Floats
from streamnb.models.base import NaiveBayes

PARSER_MEMORY = 48 * 2**20
"""A batch is split rather than grow its flattened values, or their names, past this many bytes."""


class BatchParser:
    """Parses batches for a model, and changes nothing in it.

    It has one parser for the batch in hand and one for the next, which another thread may
    `prepare`. The `reserved` fields, like those with roles, are not features. Weights and times
    are read only if the model `learns`.
    """

    def __init__(
        self,
        model: NaiveBayes,
        options: StreamOptions,
        reserved: Sequence[str] = (),
        *,
        learns: bool = False,
        needs_time: bool = False,
    ) -> None:
        own = [*options.role_fields, *reserved]
        self.parsers = [model.stream_parser([*own, *options.passthrough], own) for _ in range(2)]
        self._prepared: tuple[Batch, dict[int, str]] | None = None
        self._weight = options.weight if learns else None
        self._time = TimeField(options.time) if learns and needs_time else None

    def prepare(self, batch: Batch) -> None:
        """Extract the features of the batch that will be read next."""
        with suppress(TooMuchToRead):  # The batch will be split when its turn comes.
            self._prepared = batch, _extract(self.parsers[1], batch)

    def read(self, batch: Batch) -> ParsedBatch:
        """Parse as much of a batch as memory allows. No row has a class yet."""
        try:
            problems = self._parse(batch) | batch.problems
        except TooMuchToRead as stop:
            first, later = batch.split(stop.row, stop.items)
            parsed = self.read(first)
            parsed.rest.append(later)
            return parsed
        parser, labels = self.parsers[0], np.full(batch.size, NO_LABEL, np.int32)
        weights, times = self._weights(problems), self._times(batch, problems)
        return ParsedBatch(batch, [], parser, problems, labels, weights, times, batch.size)

    def _parse(self, batch: Batch) -> dict[int, str]:
        prepared, self._prepared = self._prepared, None
        if prepared and prepared[0] is batch:
            self.parsers.reverse()
            return prepared[1]
        if batch.read_ahead:  # A kernel that stopped for features would then wait for the GIL.
            return _extract(self.parsers[0], batch)
        return self.parsers[0].read(batch.messages, PARSER_MEMORY)

    def _weights(self, problems: dict[int, str]) -> Floats:
        parser = self.parsers[0]
        weights = np.ones(parser.size)
        for row, value in enumerate(parser.picked(self._weight).decoded() if self._weight else ()):
            try:
                weight = 1.0 if value in (None, "") else float(value)
            except (ValueError, TypeError):
                weight = math.nan
            if 0 <= weight <= MAX_COUNT:
                weights[row] = weight
            else:
                reason = f"the weight must be a number, 0 or more: got {value!r:.40}"
                problems.setdefault(row, reason)
        return weights

    def _times(self, batch: Batch, problems: dict[int, str]) -> Floats:
        times = np.full(batch.size, math.nan) if batch.times is None else batch.times
        if batch.times is None:
            if not self._time:
                return times
            for row, value in enumerate(self.parsers[0].picked(self._time.name).decoded()):
                try:
                    times[row] = self._time.read(value)
                except ValueError as error:
                    problems.setdefault(row, str(error))
        return np.where(times > latest_believable_time(), math.nan, times)


def _extract(parser: MessageParser, batch: Batch) -> dict[int, str]:
    problems = parser.read(batch.messages, PARSER_MEMORY)
    parser.features.extract_ahead(np.arange(batch.size))
    return problems
