"""Which labels a model lacks because it was rolled back. A correction must not take those away."""

import msgspec

from streamnb.consumers.stream.offsets import NestedOffsets, Offsets, nest, unnest

OffsetSpan = tuple[NestedOffsets, NestedOffsets]


class Rollbacks(msgspec.Struct, omit_defaults=True):
    """The parts of a stream that rollbacks have given up, each from a start to an end."""

    bounds: list[OffsetSpan] = msgspec.field(default=[], name="rolled_back_offsets")
    times: list[tuple[float, float]] = msgspec.field(default=[], name="rolled_back")
    """Times serve for labels stored with no offset. Labels can share one, so they are inexact."""
    latest: str = msgspec.field(default="", name="latest_rollback")
    """This id tells a model from those that were given up for it."""

    def extend(self, offsets: Offsets) -> None:
        """Also give up what a running group has read before the latest rollback reached it."""
        if self.bounds:
            start, end = self.bounds[-1]
            self.bounds[-1] = start, nest(unnest(end) | offsets)

    def undid(self, source: tuple[str, int, int] | None, time: float) -> bool:
        """Return whether the label at a topic, partition and offset, or else a time, is gone."""
        if source is None:
            return any(start < time <= end for start, end in self.times)
        topic, partition, offset = source
        for pair in self.bounds:
            start, end = (offsets.get(topic, {}).get(str(partition), 0) for offsets in pair)
            if start <= offset < end:
                return True
        return False
