"""Finding topics, and places in them."""

import functools
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

from streamnb.consumers.kafka.client import MIN_IN_SYNC, Client, Moment, Topic
from streamnb.consumers.stream.offsets import Partition
from streamnb.consumers.stream.times import parse_time
from streamnb.errors import Forbidden, SettingsError, SettingsRefused, StreamnbError
from streamnb.support.log import log
from streamnb.support.spans import parse_duration


def find_topic(client: Client, name: str) -> Topic:
    topic = client.topic(name, expected=True)
    if topic is None:
        raise StreamnbError(f"topic {name} does not exist: create it, or check its name")
    return topic


def ensure_topic(
    client: Client,
    name: str,
    size: int,
    settings: dict[str, str] | None = None,
    *,
    like: Topic | None = None,
    tuning: dict[str, str] | None = None,
) -> Topic:
    """Return the topic as it is, or a new one with `size` partitions and these `settings`.

    A new topic is replicated `like` another. It does without `tuning` if the cluster refuses that.
    """
    topic = client.topic(name)
    if topic is None:
        try:
            _create_topic(client, name, size, settings or {}, like, tuning or {})
        except Forbidden:  # It needs no creating if the first answer was only out of date.
            if client.topic(name, expected=True) is None:
                raise
        topic = find_topic(client, name)
    if like and topic.replicas < like.replicas:
        _warn_once(
            f"Topic {name} has a replication factor of {topic.replicas}, and {like.name} has "
            f"{like.replicas}: losing a broker may stop the daemon or lose what it wrote there. "
            "Add replicas with kafka-reassign-partitions."
        )
    return topic


def _create_topic(
    client: Client,
    name: str,
    size: int,
    settings: dict[str, str],
    like: Topic | None,
    tuning: dict[str, str],
) -> None:
    """Create a topic, leaving out first `tuning` and then min.insync.replicas if it must."""
    # With one replica to go by, the broker's default can only be as good or better.
    replicas = like.replicas if like and like.replicas > 1 else None
    in_sync = _min_in_sync(client, like) if like and replicas else {}
    for optional, kept in ((tuning, in_sync), (in_sync, {})):
        if optional:
            try:
                return client.create_topic(name, size, optional | kept | settings, replicas)
            except SettingsRefused:
                log.info("Creating topic %s again, without %s.", name, ", ".join(optional))
    return client.create_topic(name, size, settings, replicas)


def _min_in_sync(client: Client, topic: Topic) -> dict[str, str]:
    """Return the topic's min.insync.replicas as a setting for another, if it can be read."""
    try:
        given = client.topic_settings(topic.name).get(MIN_IN_SYNC)
    except Forbidden:
        _warn_once(
            f"New topics get the broker's default {MIN_IN_SYNC}: "
            f"to give them that of {topic.name}, allow DescribeConfigs on it."
        )
        return {}
    return {MIN_IN_SYNC: str(min(int(given), topic.replicas))} if given else {}


@functools.cache
def _warn_once(text: str) -> None:
    log.warning("%s", text)


def partitions_of(topics: Iterable[Topic]) -> list[Partition]:
    return [partition for topic in topics for partition in topic.partitions]


def parse_when(text: str) -> float:
    """Return the epoch seconds of a time (UTC unless it has a zone), or of an age such as `2h`."""
    with suppress(SettingsError):
        return time.time() - parse_duration(text.strip().removesuffix("ago"))
    try:
        return parse_time(text)
    except ValueError:
        raise SettingsError(
            f"{text!r} is neither a time such as 2026-03-01T09:30Z nor an age such as 2h"
        ) from None


def parse_moment(text: str) -> Moment:
    if text == "earliest":
        return "earliest"
    return "latest" if text == "latest" else parse_when(text)


def format_time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"
