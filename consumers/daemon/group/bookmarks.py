"""Copies of followers' offsets on a compacted topic, for when Kafka has let theirs expire."""

from typing import NamedTuple

from streamnb.consumers.daemon.group.model_log import ensure_compacted_topic
from streamnb.consumers.kafka.client import Client, Topic, Writer
from streamnb.consumers.kafka.range import read_whole
from streamnb.consumers.stream.offsets import Offsets

_START = b"/start"


class FollowerOffsets(NamedTuple):
    """Where a group of followers stands in the partitions that it has bookmarks for."""

    starts: Offsets  # When the group began, --start-at stood for these offsets.
    reached: Offsets


class Bookmarks:
    """How far one group of followers has read its input topics."""

    def __init__(self, client: Client, model_topic: str, group: str, inputs: list[Topic]) -> None:
        self._client = client
        self.topic = ensure_compacted_topic(client, f"{model_topic}.followers", like=inputs[0])
        self._keys = {
            partition: f"{group}/{topic.name}/{topic.id}/{partition.number}".encode()
            for topic in inputs
            for partition in topic.partitions
        }

    def write(self, writer: Writer, offsets: Offsets, *, as_starts: bool = False) -> None:
        if offsets:
            values = [b"%d" % offset for offset in offsets.values()]
            keys = [self._keys[partition] + _START * as_starts for partition in offsets]
            writer.send(self.topic.name, values, keys, [0] * len(keys))

    def read(self) -> FollowerOffsets:
        latest: dict[bytes, bytes] = {}
        for run in read_whole(self._client, self.topic):
            latest.update(zip(run.keys, run.values, strict=True))

        def offsets(suffix: bytes) -> Offsets:
            found = {partition: latest.get(key + suffix) for partition, key in self._keys.items()}
            return {partition: int(value) for partition, value in found.items() if value}

        return FollowerOffsets(offsets(_START), offsets(b""))
