"""Finding topics, and places in them."""

import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

from streamnb.consumers.kafka.client import Client, Moment, Topic
from streamnb.consumers.kafka.records import Partition
from streamnb.consumers.times import parse_time
from streamnb.errors import SettingsError, StreamnbError
from streamnb.spans import parse_duration


def find_topic(client: Client, name: str) -> Topic:
    topic = client.topic(name)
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
    if topic := client.topic(name):
        return topic
    client.create_topic(name, size, (settings or {}) | (tuning or {}), like and like.replicas)
    return find_topic(client, name)


def partitions_of(topics: Iterable[Topic]) -> list[Partition]:
    return [partition for topic in topics for partition in topic.partitions]


def parse_when(text: str) -> float:
    """Epoch seconds of a time (UTC unless it has a zone), or of an age such as `2h`."""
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
