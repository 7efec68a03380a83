"""Reads part or all of a topic, without a consumer group."""

from collections.abc import Iterator
from contextlib import closing

from streamnb.consumers.formats import Decode
from streamnb.consumers.formats.json import decode_json
from streamnb.consumers.kafka.batch_spec import BatchSpec, make_batch
from streamnb.consumers.kafka.client import TIMEOUT, Client, Topic
from streamnb.consumers.kafka.connection import ConnectionOptions
from streamnb.consumers.kafka.feed import Feed
from streamnb.consumers.kafka.records import Records
from streamnb.consumers.kafka.topics import find_topic, parse_moment
from streamnb.consumers.stream.batch import Batch
from streamnb.consumers.stream.offsets import Offsets
from streamnb.errors import Interrupted


def read_range(
    connection: ConnectionOptions,
    topic: str,
    start: str | None = None,
    end: str | None = None,
    decode: Decode = decode_json,
) -> Iterator[Batch]:
    """Yield the committed records from `start` up to but not including `end`, in timestamp order.

    A bound is an offset in every partition, a time, an age such as `2h`, `earliest` or `latest`.
    By default the range is all that the topic holds now.
    """
    with closing(connection.connect()) as client:
        partitions = find_topic(client, topic).partitions
        earliest = client.offsets(partitions, "earliest")
        latest = client.offsets(partitions, "latest")

        def locate(bound: str) -> Offsets:
            if bound.isdecimal():
                return {p: min(max(int(bound), earliest[p]), latest[p]) for p in partitions}
            return client.offsets(partitions, parse_moment(bound))

        first = earliest if start is None else locate(start)
        stop = latest if end is None else locate(end)
        for spec, runs in read_specs(client, dict(sorted(first.items())), stop, ordered=True):
            if any(map(len, runs)):
                yield make_batch(spec, runs, decode)


def read_whole(client: Client, topic: Topic) -> Iterator[Records]:
    """Yield all of a topic's committed records, once the transactions now open have ended."""
    start = client.offsets(topic.partitions, "earliest")
    for _, runs in read_specs(client, start, client.offsets(topic.partitions, "written")):
        yield from runs


def read_specs(
    client: Client, start: Offsets, stop: Offsets, *, ordered: bool = False
) -> Iterator[tuple[BatchSpec, list[Records]]]:
    """Yield all between two sets of offsets. Raise Interrupted if the broker goes quiet."""
    with closing(client.reader()) as reader:
        feed = Feed(reader, client.clock, start, stop, ordered=ordered)
        progressed = client.clock.monotonic()
        while not feed.finished:
            feed.fill(0.1)
            if (taken := feed.take(even_empty=True)) and taken[0].ranges:
                yield taken
                progressed = client.clock.monotonic()
            elif client.clock.monotonic() > progressed + 3 * TIMEOUT:
                raise Interrupted(f"cannot read {feed.behind()[0]}: timed out")
