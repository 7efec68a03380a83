"""Rows put in order of their time field, as the daemon orders records by timestamp."""

import heapq
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from streamnb.consumers.outputs.rejects import place
from streamnb.consumers.stream.batch import Batch, Origin
from streamnb.consumers.stream.fields import field_value
from streamnb.consumers.stream.times import TimeField, latest_believable_time
from streamnb.consumers.stream.watermarks import NEIGHBOURS, judge_times
from streamnb.errors import StreamnbError
from streamnb.support.packing import split_messages, unpack

_BATCH_ROWS = 4096
_BATCH_BYTES = 2**20
_JUDGED_ROWS = 64  # Few, since each holds on to its message and may be large.
_EARLY_SECONDS, _EARLY_SHARE = 600, 0.05
"""A log is out of order if over this share of it is taken over this long before its time."""
_NIL = msgspec.Raw(b"\xc0")


@dataclass(slots=True)
class _TimedRow:
    """A row of a log, with where it came from and its times."""

    origin: Origin
    index: int
    message: msgspec.Raw
    problem: str | None
    from_labels: bool
    time: float
    watermark: float = -math.inf  # The time its log has reached. It never falls, so order is kept.
    wait_start: float = math.nan


@dataclass
class _MergedOrigin:
    """The origin of a merged batch."""

    rows: list[_TimedRow]

    def position(self, row: int) -> dict[str, Any]:
        return self.rows[row].origin.position(self.rows[row].index)

    def raw(self, row: int) -> bytes:
        return self.rows[row].origin.raw(self.rows[row].index)


def merge_by_time(
    messages: Iterable[Batch], labels: Iterable[Batch] | None, field: TimeField, delays: bool
) -> Iterator[Batch]:
    """Yield the rows of both logs as batches with `times`, a message before a label of its time.

    `delays` says whether the messages' own labels are held back by time.
    """
    logs = [_judged(_rows(messages, field, from_labels=False))]
    joining = labels is not None
    if labels is not None:
        logs.append(_judged(_rows(labels, field, from_labels=True)))
    if joining or delays:
        logs[-1] = _in_order(logs[-1], field)
    rows, size = [], 0
    for row in heapq.merge(*logs, key=attrgetter("watermark")):
        rows.append(row)
        size += len(row.message)
        if len(rows) == _BATCH_ROWS or size > _BATCH_BYTES:
            yield _batch(rows, joining)
            rows, size = [], 0
    if rows:
        yield _batch(rows, joining)


def _rows(batches: Iterable[Batch], field: TimeField, from_labels: bool) -> Iterator[_TimedRow]:
    field = replace(field)  # Each log has its own first time.
    for batch in batches:
        for index, message in enumerate(split_messages(batch.messages)):
            problem, at = batch.problems.get(index), math.nan
            if batch.times is not None:
                at = batch.times[index]
            elif not problem:
                try:
                    at = field.read(field_value(unpack(message), field.name))
                except (ValueError, RecursionError) as error:
                    problem = str(error)
            yield _TimedRow(batch.origin, index, message, problem, from_labels, at)


def _in_order(rows: Iterator[_TimedRow], field: TimeField) -> Iterator[_TimedRow]:
    """Pass on a log that holds labels, unless many of them would be learned too soon."""
    early, first = 0, None
    for count, row in enumerate(rows, 1):
        if row.time > row.watermark + _EARLY_SECONDS:
            early, first = early + 1, first or row
            if early > 2 * NEIGHBOURS + _EARLY_SHARE * count:
                raise StreamnbError(
                    f"{place(first.origin.position(first.index))}: this row and {early - 1:,} "
                    f"more of the first {count:,} come before earlier ones, so their labels "
                    f"would be learned too soon: sort the log by {field.name!r}"
                )
        yield row


def _judged(rows: Iterator[_TimedRow]) -> Iterator[_TimedRow]:
    """Yield a log's rows, each with its time judged by those around it."""
    watermark, before, now = -math.inf, np.zeros(0), latest_believable_time()
    held = list(islice(rows, NEIGHBOURS))
    while held:
        more = list(islice(rows, _JUDGED_ROWS))
        held += more
        count = len(held) - NEIGHBOURS * bool(more)
        times = np.array([row.time for row in held])
        marks, starts = judge_times(times[:count], before, times[count:], now)
        before = np.append(before, times[:count])[-NEIGHBOURS:]
        for row, mark, start in zip(held, marks.tolist(), starts.tolist(), strict=False):
            row.watermark = watermark = max(watermark, mark)
            row.wait_start = start
            yield row
        del held[:count]


def _batch(rows: list[_TimedRow], joining: bool) -> Batch:
    return Batch(
        msgspec.msgpack.encode([_NIL if row.problem else row.message for row in rows]),
        len(rows),
        _MergedOrigin(rows),
        {index: row.problem for index, row in enumerate(rows) if row.problem},
        times=np.array([row.time for row in rows]),
        watermarks=np.array([row.watermark for row in rows]),
        wait_starts=np.array([row.wait_start for row in rows]),
        from_labels=np.array([row.from_labels for row in rows]) if joining else None,
    )
