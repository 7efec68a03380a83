"""What kafka-python's private interfaces gain over its public ones, where speed is the reason."""

import time
from contextlib import closing
from functools import partial

from benchmarks.daemon import scratch_broker
from benchmarks.timing import side_by_side, table
from streamnb.consumers.kafka.connection import ConnectionOptions
from streamnb.consumers.kafka.topics import ensure_topic
from tests.support.kafka import new_name

RECORDS, PARTITIONS = 100_000, 12


def write(client, topic, public):
    """Commit records the size of a prediction, in one transaction."""
    with closing(client.writer(topic)) as writer:
        if public:
            writer._send_run = lambda to, run: [writer._send_one(*to, record) for record in run]
        numbers = [row % PARTITIONS for row in range(RECORDS)]
        writer.send(topic, [bytes(200)] * RECORDS, [b"key"] * RECORDS, numbers)
        writer.commit()


def public_positions(consumer):
    return {partition: consumer.position(partition) for partition in consumer.assignment()}


def main():
    row = table("kafka-python", "work", "private, CPU ms", "public, CPU ms", "times")

    def compare(work, private, public):
        ours, theirs = (run.cpu * 1000 for run in side_by_side(private, public))
        row(work, f"{ours:,.1f}", f"{theirs:,.1f}", f"{theirs / ours:.1f}")

    with (
        scratch_broker() as (broker, _),
        closing(ConnectionOptions(broker.bootstrap).connect()) as client,
    ):
        writing = partial(write, client, ensure_topic(client, new_name(), PARTITIONS).name)
        compare(f"write {RECORDS:,} records", partial(writing, False), partial(writing, True))
        for size in (PARTITIONS, 100):
            with closing(client.reader()) as reader:
                reader.assign(dict.fromkeys(ensure_topic(client, new_name(), size).partitions, 0))
                reader.poll(0.5)
                time.sleep(0.5)  # For the fetch that is under way.
                compare(
                    f"ask 100 times for {size} positions",
                    lambda: [reader.positions() for _ in range(100)],
                    lambda: [public_positions(reader.consumer) for _ in range(100)],
                )


if __name__ == "__main__":
    main()
