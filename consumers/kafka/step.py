"""A step of a stream: which records make one batch, and all else that the batch depends on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamnb.consumers.batch import Batch
from streamnb.consumers.decode import decode_values
from streamnb.consumers.kafka.records import Offsets, Partition, Records

Decode = Callable[[bytes], Any]


class Range(NamedTuple):
    partition: Partition
    first: int
    end: int
    records: int


class Step(msgspec.Struct, frozen=True):
    """The same step over the same topics gives the same batch, whenever it is read."""

    ranges: list[Range]
    now: float
    """The time of processing, at which timestamps are capped."""
    read_until: float | None = None

    @property
    def ends(self) -> Offsets:
        return {span.partition: span.end for span in self.ranges}


@dataclass
class KafkaOrigin:
    step: Step
    records: Records
    sources: NDArray[np.intp]
    """Which of the step's ranges each row is from."""

    def position(self, row: int) -> dict[str, Any]:
        topic, number = self.step.ranges[self.sources[row]].partition
        return {"topic": topic, "partition": number, "offset": int(self.records.offsets[row])}

    def raw(self, row: int) -> bytes:
        return self.records.values[row] or b""

    def column(
        self, value: Callable[[Partition], Any], dtype: Any, rows: Any = slice(None)
    ) -> NDArray[Any]:
        """Something of each row's partition."""
        values = np.array([value(span.partition) for span in self.step.ranges], dtype)
        return np.asarray(values[self.sources[rows]])


def merge_times(records: Records, now: float) -> NDArray[np.int64]:
    """Times that never fall along a partition, so that sorting by them keeps its order.

    A time in the future says nothing, or one such record would hold up all behind it.
    """
    return np.maximum.accumulate(np.where(records.times > now * 1000, -1, records.times))


def make_batch(
    step: Step, runs: list[Records], decode: Decode, labels_topic: str | None = None
) -> Batch:
    """The records of each of the step's ranges, merged in timestamp order."""
    records = Records.join(runs)
    sources = np.repeat(np.arange(len(runs)), [len(run) for run in runs])
    if len(runs) > 1:
        order = np.concatenate([merge_times(run, step.now) for run in runs]).argsort(kind="stable")
        records, sources = records[order], sources[order]
    origin = KafkaOrigin(step, records, sources)
    messages, problems = decode_values(records.values.tolist(), decode)
    return Batch(
        messages,
        len(records),
        origin,
        problems,
        times=np.where(records.times < 0, step.now, np.minimum(records.times / 1000, step.now)),
        from_labels=(
            origin.column(lambda p: p.topic == labels_topic, np.bool_) if labels_topic else None
        ),
        partitions=origin.column(lambda p: p.number, np.int32),
        read_until=step.read_until,
    )
