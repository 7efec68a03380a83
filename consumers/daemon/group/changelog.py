"""The topic to which a group commits every change to its waiting messages.

One partition's changes in one batch are cut into fragments, each a record that starts with a
byte of flags. The fragments of a change are consecutive within their partition.
"""

from collections.abc import Iterable, Iterator

from streamnb.consumers.kafka.client import Client, Writer
from streamnb.consumers.kafka.range import read_specs
from streamnb.consumers.stream.offsets import Partition
from streamnb.errors import StreamnbError

_FRAGMENT_BYTES = 900_000
_FIRST, _LAST = 1, 2


def write_changes(writer: Writer, topic: str, changes: Iterable[tuple[int, bytes]]) -> None:
    """Send each change to its partition. The caller's transaction makes them all or nothing."""
    numbers, fragments = [], []
    for number, data in changes:
        for at in range(0, len(data), _FRAGMENT_BYTES):
            flags = _FIRST * (at == 0) | _LAST * (at + _FRAGMENT_BYTES >= len(data))
            numbers.append(number)
            fragments.append(bytes([flags]) + data[at : at + _FRAGMENT_BYTES])
    if fragments:
        writer.send(topic, fragments, None, numbers)


def read_changes(client: Client, partitions: list[Partition]) -> Iterator[bytes]:
    """Yield every committed change that the partitions hold, in order within each partition."""
    start, stop = client.offsets(partitions, "earliest"), client.offsets(partitions, "written")
    unfinished: dict[Partition, list[bytes]] = {}
    # Deleting old records may leave the last fragments of one change at a partition's start.
    trimmed = {partition for partition, offset in start.items() if offset}
    for step, runs in read_specs(client, start, stop):
        for (partition, *_), run in zip(step.ranges, runs, strict=True):
            for offset, record in zip(run.offsets.tolist(), run.values, strict=True):
                flags = record[0] if record else None
                if flags in (0, _LAST) and partition in trimmed:
                    continue
                trimmed.discard(partition)
                expected = (0, _LAST) if partition in unfinished else (_FIRST, _FIRST | _LAST)
                if flags not in expected:
                    raise _damaged(partition, offset)
                unfinished.setdefault(partition, []).append(record[1:])
                if record[0] & _LAST:
                    yield b"".join(unfinished.pop(partition))
    for partition in unfinished:
        raise _damaged(partition, stop[partition])


def _damaged(partition: Partition, offset: int) -> StreamnbError:
    return StreamnbError(
        f"{partition} has lost records, or has one that streamnb did not write, at offset "
        f"{offset}: to go on without the waiting messages, export the model and --load it "
        "into a new --model-topic"
    )
