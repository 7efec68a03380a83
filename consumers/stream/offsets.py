"""Places in Kafka topics."""

from typing import NamedTuple


class Partition(NamedTuple):
    """One partition of a topic."""

    topic: str
    number: int

    def __str__(self) -> str:
        return f"{self.topic}[{self.number}]"


Offsets = dict[Partition, int]
NestedOffsets = dict[str, dict[str, int]]


def nest(offsets: Offsets) -> NestedOffsets:
    """Return offsets as JSON holds them: by topic, then by partition."""
    nested: NestedOffsets = {}
    for (topic, number), offset in sorted(offsets.items()):
        nested.setdefault(topic, {})[str(number)] = offset
    return nested


def unnest(nested: NestedOffsets) -> Offsets:
    return {
        Partition(topic, int(number)): offset
        for topic, offsets in nested.items()
        for number, offset in offsets.items()
    }


def reached(positions: Offsets, ends: Offsets) -> bool:
    return all(positions.get(partition, 0) >= end for partition, end in ends.items())
