"""Writes a workload to the input topics, some of it in transactions that abort or linger."""

from streamnb.consumers.kafka.partitioners import murmur2
from streamnb.consumers.stream.offsets import Partition
from tests.simulation.cluster import UPSTREAM
from tests.simulation.workload import WAIT


class Producer:
    def __init__(self, cluster, events, is_keyed, is_slow):
        self._cluster, self._to_write = cluster, list(events)
        self._is_keyed, self.is_slow = is_keyed, is_slow
        self._open = []
        self.written = {}
        """The event at each partition and offset."""

    @property
    def is_done(self):
        return not (self._to_write or self._open)

    def write_due(self):
        """Write what is due by now, and return the time at which more will be."""
        cluster, now = self._cluster, self._cluster.clock.now
        while self._to_write and self._to_write[0].time <= now:
            event, writer = self._to_write.pop(0), None
            if self.is_slow and cluster.chance.random() < 0.03:
                writer = cluster.writer(f"{UPSTREAM}-{len(self.written)}")
                self._open.append((now + cluster.chance.uniform(0, 2 * WAIT), writer))
            self.write(event, writer)
        for due, writer in self._open:
            if due <= now:
                writer.commit()
        self._open = [(due, writer) for due, writer in self._open if due > now]
        return min(
            [e.time for e in self._to_write[:1]] + [due for due, _ in self._open], default=now
        )

    def write(self, event, writer=None):
        cluster, key = self._cluster, str(event.id).encode()
        size = cluster.topics[event.topic].size
        number = murmur2(key) % size if self._is_keyed else cluster.chance.randrange(size)
        record = event.topic, [event.value], [key], [number], [event.timestamp]
        if cluster.chance.random() < 0.03:
            aborted = cluster.writer(UPSTREAM)
            aborted.send(*record)
            aborted.close()
        partition = Partition(event.topic, number)
        place = partition, len(cluster.logs[partition])
        (writer or cluster.writer()).send(*record)
        self.written[place] = event
        return place

    def readable(self):
        """Return the places that no open transaction hides."""
        return [(p, at) for p, at in self.written if at < self._cluster._offset(p, "latest")]
