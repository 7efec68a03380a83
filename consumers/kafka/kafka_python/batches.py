"""Fetched record batches, read despite emptied markers and header keys that are not UTF-8."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from kafka import errors
from kafka.consumer.fetcher import Fetcher
from kafka.record.default_records import DefaultRecord, DefaultRecordBatch
from kafka.record.util import decode_varint

from streamnb.consumers.kafka.remote.error_codes import Code, error_for
from streamnb.consumers.stream.offsets import Partition


class _HeaderlessBatch(DefaultRecordBatch):  # type: ignore[misc]
    """Skips its records' headers. They are never used, and a key may not be UTF-8."""

    __slots__ = ()

    def _read_msg(self) -> Any:
        buffer = self._buffer
        length, start = decode_varint(buffer, self._pos)  # type: ignore[has-type]
        time_delta, at = decode_varint(buffer, start + 1)  # After a byte of unused attributes.
        offset_delta, at = decode_varint(buffer, at)
        key = value = None
        size, at = decode_varint(buffer, at)
        if size >= 0:
            key, at = bytes(buffer[at : at + size]), at + size
        size, at = decode_varint(buffer, at)
        if size >= 0:
            value, at = bytes(buffer[at : at + size]), at + size
        self._pos = end = start + length  # type: ignore[misc]
        if at >= end:
            raise errors.CorruptRecordError("a record is longer than it says")
        kind = self.timestamp_type
        appended = kind == self.LOG_APPEND_TIME
        time = self.max_timestamp if appended else self.first_timestamp + time_delta
        return DefaultRecord(length, self.base_offset + offset_delta, time, kind, key, value, [])


class PartitionRecords(Fetcher.PartitionRecords):  # type: ignore[misc]
    """Takes the place of the fetcher's own reader of one partition's part of a response."""

    def _unpack_records(self, partition: Any, records: Any, *deserializers: Any) -> Iterator[Any]:
        def next_batch() -> Any:
            batch = records.next_batch()
            if isinstance(batch, DefaultRecordBatch) and not batch.is_control_batch:
                batch.__class__ = _HeaderlessBatch
            return batch

        batches = SimpleNamespace(next_batch=next_batch)
        try:
            yield from super()._unpack_records(partition, batches, *deserializers)
        except MemoryError:
            raise
        except Exception as error:  # Each codec has errors of its own.
            place = f"read {Partition(*partition)} at offset {self.next_fetch_offset}"
            raise error_for(Code.CORRUPT_MESSAGE, place, str(error)) from None

    def _contains_abort_marker(self, batch: Any) -> bool:
        # Compaction leaves a producer's last batch in place, even when it has removed its record.
        return bool(batch.is_control_batch and any(marker.abort for marker in batch))
