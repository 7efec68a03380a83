"""Batch specs, which say which Kafka records make a batch, and the making of that batch."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamnb.consumers.formats import Decode
from streamnb.consumers.formats.decode import decode_values
from streamnb.consumers.kafka.records import Records
from streamnb.consumers.stream.batch import Batch, WaitRank
from streamnb.consumers.stream.offsets import Offsets, Partition
from streamnb.consumers.stream.watermarks import NEIGHBOURS, JudgedTimes, Seconds, judge_times


class OffsetRange(NamedTuple):
    """Consecutive records of one partition, with the timestamps around them that judge theirs."""

    partition: Partition
    first: int
    end: int
    records: int
    times_before: tuple[int, ...] = ()
    times_after: tuple[int, ...] = ()

    def split(self, run: Records, count: int) -> tuple["OffsetRange", "OffsetRange"]:
        """Return the ranges of the first `count` records of this one's `run`, and of the rest."""
        end = int(run.offsets[count]) if count < len(run) else self.end
        after = (*run.times[count : count + NEIGHBOURS].tolist(), *self.times_after)[:NEIGHBOURS]
        before = (*self.times_before, *run.times[:count][-NEIGHBOURS:].tolist())[-NEIGHBOURS:]
        return (
            self._replace(end=end, records=count, times_after=after),
            self._replace(first=end, records=self.records - count, times_before=before),
        )


class BatchSpec(msgspec.Struct, frozen=True):
    """Names the records of one batch, and all else that the batch depends on.

    It gives the same batch whenever it is read. The journal stores it as JSON, by these names.
    """

    ranges: list[OffsetRange]
    now: float  # The time of processing, at which timestamps are capped.
    read_until: float | None = None
    complete_until: float | None = None
    """The latest that a watermark may be, since some partition may have unseen records after it."""
    last_wait: WaitRank | None = None

    @property
    def ends(self) -> Offsets:
        return {span.partition: span.end for span in self.ranges}


@dataclass
class KafkaOrigin:
    """Tells which record each row of a batch came from."""

    spec: BatchSpec
    records: Records
    sources: NDArray[np.intp]  # Which of the spec's ranges each row is from.

    def position(self, row: int) -> dict[str, Any]:
        topic, number = self.spec.ranges[self.sources[row]].partition
        return {"topic": topic, "partition": number, "offset": int(self.records.offsets[row])}

    def raw(self, row: int) -> bytes:
        return self.records.values[row] or b""

    def column(
        self, value: Callable[[Partition], Any], dtype: Any, rows: Any = slice(None)
    ) -> NDArray[Any]:
        """Return `value` of the partition of each of `rows`."""
        values = np.array([value(span.partition) for span in self.spec.ranges], dtype)
        return np.asarray(values[self.sources[rows]])

    def split(self, row: int, last_wait: WaitRank | None) -> tuple["KafkaOrigin", "KafkaOrigin"]:
        """Return origins for the rows before `row` and for the rest, each a spec of its own."""
        counts = np.bincount(self.sources[:row], minlength=len(self.spec.ranges)).tolist()
        halves = [
            span.split(self.records[np.flatnonzero(self.sources == index)], counts[index])
            for index, span in enumerate(self.spec.ranges)
        ]
        first = msgspec.structs.replace(
            self.spec, ranges=[half for half, _ in halves], read_until=None, last_wait=last_wait
        )
        rest = msgspec.structs.replace(self.spec, ranges=[half for _, half in halves])
        return (
            KafkaOrigin(first, self.records[:row], self.sources[:row]),
            KafkaOrigin(rest, self.records[row:], self.sources[row:]),
        )


def judge_run(
    run: Records, now: float, before: Sequence[int] = (), after: Sequence[int] = ()
) -> JudgedTimes:
    """Judge consecutive records' timestamps. One that is -1 or ahead of `now` is missing."""
    seconds = np.concatenate([before, run.times, after]) / 1000
    seconds[(seconds < 0) | (seconds > now)] = math.nan
    first, end = len(before), len(before) + len(run)
    return judge_times(seconds[first:end], seconds[:first], seconds[end:], now)


def merge_order(judged: Sequence[JudgedTimes]) -> NDArray[np.intp]:
    """Return the order in which to take several runs' records, given end to end.

    Each run keeps its own order. A record with a doubtful time follows the one before it at once.
    """
    turns = [np.maximum.accumulate(run.watermarks) for run in judged]
    return np.concatenate(turns).argsort(kind="stable")


def make_batch(
    spec: BatchSpec, runs: list[Records], decode: Decode, labels_topic: str | None = None
) -> Batch:
    """Return the batch of a spec, given a run of records for each range, in timestamp order."""
    records = Records.join(runs)
    sources = np.repeat(np.arange(len(runs)), [len(run) for run in runs])
    watermarks: Seconds | None = None
    wait_starts: Seconds | None = None
    if len(runs) > 1 or (runs and labels_topic):
        judged = [
            judge_run(run, spec.now, span.times_before, span.times_after)
            for span, run in zip(spec.ranges, runs, strict=True)
        ]
        order = merge_order(judged)
        records, sources = records[order], sources[order]
        if labels_topic:
            watermarks = np.concatenate([run.watermarks for run in judged])[order]
            if spec.complete_until is not None:
                watermarks = np.minimum(watermarks, spec.complete_until)
            wait_starts = np.concatenate([run.wait_starts for run in judged])[order]
    origin = KafkaOrigin(spec, records, sources)
    messages, problems = decode_values(records.values.tolist(), decode)
    return Batch(
        messages,
        len(records),
        origin,
        problems,
        times=np.where(records.times < 0, spec.now, np.minimum(records.times / 1000, spec.now)),
        watermarks=watermarks,
        wait_starts=wait_starts,
        from_labels=(
            origin.column(lambda p: p.topic == labels_topic, np.bool_) if labels_topic else None
        ),
        partitions=origin.column(lambda p: p.number, np.int32),
        read_until=spec.read_until,
        last_wait=spec.last_wait,
    )
