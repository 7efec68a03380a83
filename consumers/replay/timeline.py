"""Rows put in order of their time field, as the daemon orders records by timestamp."""

import heapq
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from streamnb.consumers.batch import Batch, Origin
from streamnb.consumers.logs.origins import split_messages
from streamnb.consumers.replay.sample import flatten
from streamnb.consumers.times import parse_formatted_time, parse_time
from streamnb.messages import unpack

_BATCH_ROWS = 4096
_BATCH_BYTES = 2**20
_STRAY_SECONDS = 30 * 86400
_NIL = msgspec.Raw(b"\xc0")


@dataclass(slots=True)
class _Row:
    origin: Origin
    index: int
    message: msgspec.Raw
    problem: str | None
    from_labels: bool
    time: float
    turn: float = -math.inf
    """The latest time in its log so far: a log is never reordered."""


@dataclass
class _Rows:
    """The origin of a merged batch."""

    rows: list[_Row]

    def position(self, row: int) -> dict[str, Any]:
        return self.rows[row].origin.position(self.rows[row].index)

    def raw(self, row: int) -> bytes:
        return self.rows[row].origin.raw(self.rows[row].index)


@dataclass
class Timeline:
    field: str
    time_format: str | None = None

    def merge(self, events: Iterable[Batch], labels: Iterable[Batch] | None) -> Iterator[Batch]:
        """Batches with `times`. Of a message and a label at one time, the message is first."""
        logs = [_in_turn(self._rows(events, False)), _in_turn(self._rows(labels or (), True))]
        rows: list[_Row] = []
        size = 0
        for row in heapq.merge(*logs, key=attrgetter("turn")):
            rows.append(row)
            size += len(row.message)
            if len(rows) == _BATCH_ROWS or size > _BATCH_BYTES:
                yield _batch(rows, labels is not None)
                rows, size = [], 0
        if rows:
            yield _batch(rows, labels is not None)

    def _rows(self, batches: Iterable[Batch], from_labels: bool) -> Iterator[_Row]:
        for batch in batches:
            for index, message in enumerate(split_messages(batch.messages)):
                problem, time = batch.problems.get(index), math.nan
                if batch.times is not None:
                    time = batch.times[index]
                elif not problem:
                    try:
                        time = self._time(unpack(message))
                    except (ValueError, RecursionError) as error:
                        problem = f"time field {self.field!r}: {error}"
                yield _Row(batch.origin, index, message, problem, from_labels, time)

    def _time(self, message: Any) -> float:
        fields = message if isinstance(message, dict) else {}
        value = fields[self.field] if self.field in fields else flatten(fields).get(self.field)
        if value is None:
            raise ValueError("it is missing; name another with --time")
        if self.time_format:
            return parse_formatted_time(value, self.time_format)
        return parse_time(value)


def _in_turn(rows: Iterator[_Row]) -> Iterator[_Row]:
    turn = -math.inf
    row = next(rows, None)
    while row:
        following = next(rows, None)
        # One stray time, far ahead of its neighbours, would hold back the rest of its log.
        if following and row.time > (around := max(following.time, turn)) + _STRAY_SECONDS:
            row.time = around
        row.turn = turn = max(turn, row.time)
        yield row
        row = following


def _batch(rows: list[_Row], joining: bool) -> Batch:
    return Batch(
        msgspec.msgpack.encode([_NIL if row.problem else row.message for row in rows]),
        len(rows),
        _Rows(rows),
        {index: row.problem for index, row in enumerate(rows) if row.problem},
        times=np.array([row.time for row in rows]),
        from_labels=np.array([row.from_labels for row in rows]) if joining else None,
    )
