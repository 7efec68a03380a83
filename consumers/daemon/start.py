"""Where in its topics a model starts, and whether it can go on from there."""

from typing import NamedTuple

from streamnb.consumers.daemon.options import RunOptions
from streamnb.consumers.kafka.client import Client, Committed, Topic
from streamnb.consumers.kafka.topics import parse_moment, partitions_of
from streamnb.consumers.labels.rollbacks import ROLLBACK_NOTES
from streamnb.consumers.stream.offsets import Offsets, Partition, nest, unnest
from streamnb.errors import SettingsError, StreamnbError
from streamnb.models.base import NaiveBayes


class Start(NamedTuple):
    offsets: Offsets
    publish_from: Offsets


def note_offsets(model: NaiveBayes, offsets: Offsets, topic_ids: dict[str, str]) -> None:
    model.notes["offsets"], model.notes["topic_ids"] = nest(offsets), topic_ids


def choose_start(
    client: Client,
    topics: list[Topic],
    options: RunOptions,
    model: NaiveBayes,
    committed: dict[Partition, Committed],
) -> Start:
    """For a new state: --start-at, else a loaded model's own offsets, else the earliest.

    What the group has `committed` was published already, so it is learned without publishing.
    """
    partitions = partitions_of(topics)
    offsets = client.offsets(partitions, parse_moment(options.start_at or "earliest"))
    if options.start_at is None:
        ids = model.notes.get("topic_ids", {})
        same = partitions_of(topic for topic in topics if ids.get(topic.name, topic.id) == topic.id)
        loaded = unnest(model.notes.get("offsets", {}))
        offsets |= {partition: loaded[partition] for partition in same if partition in loaded}
    for of_another_state in ("daemon", "clock", *ROLLBACK_NOTES):
        model.notes.pop(of_another_state, None)
    publish_from = {}
    if options.publish_from:
        publish_from = client.offsets(partitions, parse_moment(options.publish_from))
    for partition, (offset, _) in committed.items():
        publish_from[partition] = max(offset, publish_from.get(partition, 0))
    return Start(offsets, publish_from)


def check_topics(topics: list[Topic], known: dict[str, str], remedy: str) -> None:
    """Topics may be added to those that a model has read, but not dropped or replaced."""
    ids = {topic.name: topic.id for topic in topics}
    for name, topic_id in known.items():
        if name not in ids:
            raise SettingsError(f"this model reads topic {name}: name it again, or {remedy}")
        if topic_id and ids[name] != topic_id:
            raise StreamnbError(f"topic {name} was deleted and recreated: {remedy}")


def check_offsets(client: Client, offsets: Offsets, remedy: str) -> None:
    earliest, written = client.offsets(offsets, "earliest"), client.offsets(offsets, "written")
    for partition, offset in offsets.items():
        if offset < earliest[partition]:
            raise StreamnbError(
                f"offsets {offset} to {earliest[partition] - 1} of {partition} were lost to "
                f"retention before the model had them: to go on without them, {remedy}"
            )
        if offset > written[partition]:
            raise StreamnbError(
                f"{partition} ends at offset {written[partition]}, but the model has read to "
                f"{offset}, so the topic was truncated or recreated: {remedy}"
            )
