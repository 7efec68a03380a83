"""Puts the rows of logs on a topic, for `streamnb produce`."""

import time
from collections.abc import Iterable
from contextlib import closing
from typing import Any

import msgspec

from streamnb.consumers.files.json import LinesOrigin
from streamnb.consumers.kafka.client import MAX_RECORD_BYTES, Client, Topic
from streamnb.consumers.outputs.rejects import place
from streamnb.consumers.stream.batch import Batch
from streamnb.consumers.stream.fields import field_value, id_key
from streamnb.consumers.stream.times import parse_time
from streamnb.errors import StreamnbError
from streamnb.support.log import log
from streamnb.support.packing import unpack

_UNPACED_RECORDS = 20_000
_PACE_SECONDS = 0.02
_DELIVERY_SECONDS = 60.0  # It outlasts a failover, since nothing sends the records again.


def produce_batches(
    client: Client,
    topic: Topic,
    batches: Iterable[Batch],
    id_field: str,
    time_field: str | None = None,
    rate: float | None = None,
) -> int:
    """Send each row as JSON, keyed by its id. Bad rows go as they are, for the daemon to keep."""
    sent, oversize, started = 0, 0, time.monotonic()
    at_once = max(1, int(rate * _PACE_SECONDS)) if rate else _UNPACED_RECORDS
    with closing(client.writer(timeout=_DELIVERY_SECONDS)) as writer:
        for batch in batches:
            records = []
            for row, message in enumerate(unpack(batch.messages)):
                verbatim = isinstance(batch.origin, LinesOrigin) or row in batch.problems
                value = batch.origin.raw(row) if verbatim else msgspec.json.encode(message)
                key = id_key(field_value(message, id_field)) or None
                if len(value) + len(key or b"") > MAX_RECORD_BYTES:
                    oversize += 1
                    where = place(batch.origin.position(row))
                    log.warning("%s is too large for Kafka, and was left out.", where)
                    continue
                try:
                    records.append((value, key, _time(message, time_field)))
                except ValueError as error:
                    raise StreamnbError(
                        f"{place(batch.origin.position(row))}: the time field {time_field}: "
                        f"{error}; the first {sent:,} messages were sent"
                    ) from None
            for first in range(0, len(records), at_once):
                if rate:
                    time.sleep(max(0.0, started + sent / rate - time.monotonic()))
                values, keys, times = zip(*records[first : first + at_once], strict=True)
                # Without keys, clients would send long runs to one partition.
                turns = [n % topic.size for n in range(sent, sent + len(values))]
                writer.send(
                    topic.name,
                    values,
                    keys,
                    None if any(keys) else turns,
                    times if time_field else None,
                )
                writer.commit()
                sent += len(values)
    if oversize:
        raise StreamnbError(
            f"sent {sent:,} messages, but left out {oversize:,} of over {MAX_RECORD_BYTES:,} bytes"
        )
    return sent


def _time(message: Any, time_field: str | None) -> int:
    if time_field is None or not isinstance(message, dict):
        return int(time.time() * 1000)
    return max(1, int(parse_time(field_value(message, time_field)) * 1000))
