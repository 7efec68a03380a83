"""Sends predictions to the output topic."""

from concurrent.futures import Future
from typing import Any

import msgspec
import numpy as np

from streamnb.consumers.kafka.batch_spec import KafkaOrigin
from streamnb.consumers.kafka.client import MAX_RECORD_BYTES, Topic, Writer
from streamnb.consumers.outputs.predictions import predictions
from streamnb.consumers.pipeline.outcome import Outcome
from streamnb.consumers.stream.batch import Batch
from streamnb.consumers.stream.offsets import Offsets
from streamnb.support.threads import Helpers

_SHORT_FIELD_BYTES = 1000

_Outgoing = tuple[list[bytes], list[bytes | None], list[int] | None]
"""Predictions are ready to send as their values, keys and partitions."""


class Publisher:
    """Sends the predictions of records at or past `start`, each under its message's key."""

    def __init__(self, writer: Writer, output: Topic, inputs: list[Topic], start: Offsets) -> None:
        self._writer, self._output, self._start = writer, output, start
        # Between topics of one size the partition's number carries over, which saves hashing keys.
        self._keeps_partitions = all(topic.size == output.size for topic in inputs)
        self._thread = Helpers("encode")
        self._parts: list[Future[_Outgoing]] = []

    def prepare(self, batch: Batch, part: Outcome) -> None:
        """Encode some of a batch's predictions on another thread, while the kernel goes on."""
        self._parts.append(self._thread.submit(self._encode, batch, part))

    def send(self, batch: Batch, outcome: Outcome) -> None:
        parts, self._parts = self._parts, []
        encoded = map(Future.result, parts) if parts else [self._encode(batch, outcome)]
        for values, keys, partitions in encoded:
            if values:
                self._writer.send(self._output.name, values, keys, partitions)

    def close(self) -> None:
        self._thread.shutdown()

    def _encode(self, batch: Batch, outcome: Outcome) -> _Outgoing:
        origin, rows = batch.origin, outcome.predicted
        assert isinstance(origin, KafkaOrigin) and batch.partitions is not None
        offsets, numbers = origin.records.offsets[rows], batch.partitions[rows]
        starts = origin.column(lambda partition: self._start.get(partition, 0), np.int64, rows)
        wanted = offsets >= starts
        if not wanted.any():
            return [], [], None
        topics = origin.column(lambda partition: partition.topic, object, rows)
        values = predictions(
            outcome,
            {"topic": topics.tolist(), "partition": numbers.tolist(), "offset": offsets.tolist()},
        )
        if not wanted.all():
            values = [values[row] for row in wanted.nonzero()[0]]
        keys = origin.records.keys[rows[wanted]].tolist()
        if max(map(len, values)) + max(map(len, filter(None, keys)), default=0) > MAX_RECORD_BYTES:
            keys, values = map(list, zip(*map(_fitted, keys, values), strict=True))
        return values, keys, numbers[wanted].tolist() if self._keeps_partitions else None


def _fitted(key: Any, value: bytes) -> tuple[Any, bytes]:
    """Return a record that a broker will take, dropping long parts rather than stop the stream."""
    if len(key or b"") + len(value) <= MAX_RECORD_BYTES:
        return key, value
    fields = msgspec.json.decode(value, type=dict[str, msgspec.Raw])
    kept = {name: raw for name, raw in fields.items() if len(raw) <= _SHORT_FIELD_BYTES}
    short = msgspec.json.encode({"prediction": None, **kept, "trimmed": True})
    return (key if len(key or b"") + len(short) <= MAX_RECORD_BYTES else None), short
