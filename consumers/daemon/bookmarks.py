"""Copies of followers' offsets on a compacted topic, for when Kafka has let theirs expire."""

from streamnb.consumers.kafka.client import Client, Topic, Writer
from streamnb.consumers.kafka.range import read_steps
from streamnb.consumers.kafka.records import Offsets, Partition
from streamnb.consumers.kafka.topics import ensure_topic

_SEGMENTS = {"segment.ms": "3600000"}
"""The newest segment is never compacted, so it should not hold much."""


class Bookmarks:
    """How far one group of followers has read its input topics."""

    def __init__(self, client: Client, model_topic: str, group: str, inputs: list[Topic]) -> None:
        self._client = client
        name, settings = f"{model_topic}.followers", {"cleanup.policy": "compact"}
        self.topic = ensure_topic(client, name, 1, settings, like=inputs[0], tuning=_SEGMENTS)
        self._keys = {
            partition: f"{group}/{topic.name}/{topic.id}/{partition.number}".encode()
            for topic in inputs
            for partition in topic.partitions
        }

    def write(self, writer: Writer, offsets: Offsets) -> None:
        if offsets:
            values = [b"%d" % offset for offset in offsets.values()]
            keys = [self._keys[partition] for partition in offsets]
            writer.send(self.topic.name, values, keys, [0] * len(keys))

    def read(self, partitions: list[Partition]) -> Offsets:
        """Return the latest committed offset of each of these partitions that has one."""
        wanted = {self._keys[partition]: partition for partition in partitions}
        found: Offsets = {}
        start = self._client.offsets(self.topic.partitions, "earliest")
        stop = self._client.offsets(self.topic.partitions, "written")
        for _, runs in read_steps(self._client, start, stop):
            for run in runs:
                records = zip(run.keys, run.values, strict=True)
                found |= {
                    wanted[key]: int(value) for key, value in records if key in wanted and value
                }
        return found
