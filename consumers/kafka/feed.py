"""Partitions read ahead into buffers, and cut into batch specs."""

import math
from collections.abc import Collection

import numpy as np

from streamnb.consumers.kafka.batch_spec import BatchSpec, OffsetRange, judge_run, merge_order
from streamnb.consumers.kafka.client import TIMEOUT, Reader
from streamnb.consumers.kafka.records import NO_RECORDS, Records
from streamnb.consumers.stream.clock import Clock
from streamnb.consumers.stream.offsets import Offsets, Partition
from streamnb.consumers.stream.watermarks import NEIGHBOURS
from streamnb.errors import Interrupted

BATCH_BYTES = 16 * 2**20
_SMALLEST_BATCH_BYTES = 2**18
BUFFER_BYTES = 128 * 2**20
_FILL_SECONDS = 0.5


class Feed:
    """Cuts the records from the offsets `start` on, and up to `stop` if given, into batch specs.

    If `ordered`, a record is held back until no partition that is short of `ends` can still have
    an earlier one, and until enough records have come after it to judge its timestamp.
    Records of the same time come in the order of `start`.
    """

    def __init__(
        self,
        reader: Reader,
        clock: Clock,
        start: Offsets,
        stop: Offsets | None = None,
        *,
        ordered: bool = False,
    ) -> None:
        self.positions = dict(start)  # The next offsets to be taken.
        self.ends: Offsets = stop or {}
        """How far the partitions are known to go. Without `stop`, the caller keeps this fresh."""
        self.buffers = dict.fromkeys(start, NO_RECORDS)
        self.batch_bytes = BATCH_BYTES
        self.watermarks = dict.fromkeys(start, -math.inf)
        """If `ordered`, the time that each partition's records have proved it to have reached."""
        self.times_before: dict[Partition, tuple[int, ...]] = dict.fromkeys(start, ())
        """If `ordered`, each partition's latest timestamps. The caller may say what came before."""
        self._reader, self._clock = reader, clock
        self._stops, self._ordered = stop is not None, ordered
        self._fetched = dict(start)
        self._paused: set[Partition] = set()
        reader.assign(start)

    @property
    def finished(self) -> bool:
        return self._stops and not self.lag

    @property
    def lag(self) -> int:
        return sum(max(0, self.ends.get(p, 0) - at) for p, at in self.positions.items())

    def shrink_batches(self, halvings: int) -> None:
        self.batch_bytes = max(BATCH_BYTES >> halvings, min(BATCH_BYTES, _SMALLEST_BATCH_BYTES))

    def behind(self) -> list[Partition]:
        """Return the partitions that are known to have more to fetch."""
        return [p for p, fetched in self._fetched.items() if fetched < self.ends.get(p, 0)]

    def fill(self, timeout: float) -> None:
        """Fetch until a whole batch is buffered, or all that is known to be there.

        A commit and a delta cost much the same whatever their size, so a backlog fills batches.
        """
        deadline = self._clock.monotonic() + _FILL_SECONDS
        while True:
            behind, held = self.behind(), self._held()
            awaited = [p for p in behind if self._ordered and len(self.buffers[p]) <= NEIGHBOURS]
            if held >= self.batch_bytes and not awaited:
                return
            self.fetch(timeout if behind or not held else 0, awaited)
            if not self.behind() or self._held() == held or self._clock.monotonic() > deadline:
                return

    def _held(self) -> int:
        return sum(int(buffer.sizes.sum()) for buffer in self.buffers.values())

    def fetch(self, timeout: float, awaited: Collection[Partition] = ()) -> None:
        self._throttle(awaited)
        for partition, records in self._reader.poll(timeout).items():
            if self._stops:
                records = records[: records.count_before(self.ends.get(partition, 0))]
            self.buffers[partition] = Records.join([self.buffers[partition], records])
        for partition, position in self._reader.positions().items():
            if self._stops:
                position = min(position, self.ends.get(partition, 0))
            self._fetched[partition] = max(self._fetched[partition], position)

    def _throttle(self, awaited: Collection[Partition]) -> None:
        """Pause the partitions that are done, or far ahead of those that hold up the rest."""
        for partition, buffer in self.buffers.items():
            paused = partition in self._paused
            share = BUFFER_BYTES / len(self.buffers) / (2 if paused else 1)
            done = self._stops and self._fetched[partition] >= self.ends.get(partition, 0)
            pause = done or (partition not in awaited and int(buffer.sizes.sum()) > share)
            if pause != paused:
                self._reader.pause(partition, pause)
                self._paused ^= {partition}

    def take(self, *, even_empty: bool = False) -> tuple[BatchSpec, list[Records]] | None:
        """Return the next spec and each range's records. An empty one moves past markers."""
        now = self._clock.time()
        counts = self._choose(now)
        if not even_empty and not any(counts.values()):
            return None
        ranges, runs = [], []
        for partition, buffer in self.buffers.items():
            first, count = self.positions[partition], counts.get(partition, 0)
            end = int(buffer.offsets[count]) if count < len(buffer) else self._fetched[partition]
            if end > first:
                span = OffsetRange(partition, first, end, count)
                ranges.append(self._with_neighbours(span) if self._ordered else span)
                runs.append(self._cut(partition, end))
        return BatchSpec(ranges, now), runs

    def _with_neighbours(self, span: OffsetRange) -> OffsetRange:
        """Return a range that is being taken with the timestamps around it, and note its own."""
        partition, buffer = span.partition, self.buffers[span.partition]
        whole = span._replace(records=len(buffer), times_before=self.times_before[partition])
        span, rest = whole.split(buffer, span.records)
        self.times_before[partition] = rest.times_before
        return span

    def _choose(self, now: float) -> dict[Partition, int]:
        """Return how many records of each buffer go into the next spec, and raise watermarks."""
        filled = {partition: buffer for partition, buffer in self.buffers.items() if len(buffer)}
        behind = self.behind() if self._ordered else []
        if not filled or any(len(self.buffers[partition]) <= NEIGHBOURS for partition in behind):
            return {}
        sizes = np.concatenate([buffer.sizes for buffer in filled.values()])
        if not self._ordered and sizes.sum() <= self.batch_bytes:
            return {partition: len(buffer) for partition, buffer in filled.items()}
        lengths = [len(buffer) for buffer in filled.values()]
        judged = [judge_run(buffer, now) for buffer in filled.values()]
        order = merge_order(judged)
        count = int(sizes[order].cumsum().searchsorted(self.batch_bytes)) + 1
        if behind:  # What follows such a partition's last judged record must wait for more.
            ends = np.cumsum(lengths)[[partition in behind for partition in filled]]
            last_rows = ends - 1 - NEIGHBOURS
            count = min(count, int(np.isin(order, last_rows).argmax()) + 1)
        sources = np.repeat(np.arange(len(filled)), lengths)[order[:count]]
        taken = dict(zip(filled, np.bincount(sources, minlength=len(filled)).tolist(), strict=True))
        for partition, times in zip(filled, judged, strict=True):
            proved = times.watermarks[: taken[partition]].max(initial=self.watermarks[partition])
            self.watermarks[partition] = float(proved)
        return taken

    def peek(self, count: int, skip: str | None = None) -> tuple[BatchSpec, list[Records]]:
        """Return up to `count` records from the fronts of the buffers, without taking them."""
        buffers = {p: b for p, b in self.buffers.items() if p.topic != skip and len(b)}
        ranges, runs = [], []
        for index, partition in enumerate(sorted(buffers, key=lambda p: len(buffers[p]))):
            run = buffers[partition][: -(-count // (len(buffers) - index))]
            count -= len(run)
            ranges.append(OffsetRange(partition, self.positions[partition], 0, len(run)))
            runs.append(run)
        return BatchSpec(ranges, self._clock.time()), runs

    def retake(self, spec: BatchSpec) -> list[Records]:
        """Return the records of a spec that a feed with the same positions took before."""
        deadline = self._clock.monotonic() + 3 * TIMEOUT
        while awaited := [p for p, end in spec.ends.items() if self._fetched[p] < end]:
            if self._clock.monotonic() > deadline:
                raise Interrupted(f"cannot read {awaited[0]}: timed out")
            self.fetch(0.1, awaited)
        return [self._cut(span.partition, span.end) for span in spec.ranges]

    def _cut(self, partition: Partition, end: int) -> Records:
        buffer = self.buffers[partition]
        count = buffer.count_before(end)
        self.buffers[partition] = buffer[count:] if count < len(buffer) else NO_RECORDS
        self.positions[partition] = end
        return buffer[:count]
