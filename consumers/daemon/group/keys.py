"""A check that a label reaches the worker that has its message."""

from collections import Counter

from streamnb.consumers.formats import Decode
from streamnb.consumers.kafka.batch_spec import KafkaOrigin
from streamnb.consumers.kafka.partitioners import PARTITIONERS
from streamnb.consumers.stream.batch import Batch
from streamnb.consumers.stream.fields import field_value, id_key
from streamnb.errors import StreamnbError

_SAMPLE = 200
_FEWEST = 20


class KeyCheck:
    """Judges each topic by most of its first records, so that strays do not stop the stream."""

    def __init__(self, topics: list[str], size: int, id_field: str, decode: Decode) -> None:
        self._size, self._id_field, self._decode = size, id_field, decode
        self._tallies: dict[str, Counter[str]] = {topic: Counter() for topic in topics}

    def check(self, batch: Batch) -> None:
        origin = batch.origin
        assert isinstance(origin, KafkaOrigin)
        for topic, tally in self._tallies.items():
            if tally["seen"] < _SAMPLE:
                rows = (origin.column(lambda p: p.topic, object) == topic).nonzero()[0]
                for row in rows[: _SAMPLE - tally["seen"]].tolist():
                    if row not in batch.problems:
                        tally.update(self._facts(origin, row))
                self._judge()

    def _facts(self, origin: KafkaOrigin, row: int) -> list[str]:
        message_id = field_value(self._decode(origin.raw(row)), self._id_field)
        if not (written := id_key(message_id)):
            return []
        key, number = origin.records.keys[row], origin.position(row)["partition"]
        # Java producers often write a number as its big-endian bytes.
        if key is None or not (written in key or int.from_bytes(key, signed=True) == message_id):
            return ["seen"]
        fitting = [
            name for name, hashed in PARTITIONERS.items() if hashed(key) % self._size == number
        ]
        return ["seen", "keyed", *fitting]

    def _judge(self) -> None:
        partitioners = {}
        for topic, tally in self._tallies.items():
            if tally["seen"] < _FEWEST:
                continue
            if 2 * tally["keyed"] < tally["seen"]:
                raise StreamnbError(
                    f"topic {topic} is not keyed by the field {self._id_field}, so labels would "
                    "miss their messages: key both topics by it, or run one worker with --state"
                )
            fitting = [name for name in PARTITIONERS if tally[name] >= 0.9 * tally["keyed"]]
            partitioners[topic] = fitting or ["a partitioner of its own"]
        if partitioners and not set.intersection(*map(set, partitioners.values())):
            used = ", ".join(f"{topic} by {names[0]}" for topic, names in partitioners.items())
            raise StreamnbError(
                f"the topics are not partitioned alike ({used}), so labels would miss their "
                "messages: give their producers the same partitioner"
            )
