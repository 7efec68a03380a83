"""What the daemon reads, writes and keeps."""

import re
from dataclasses import dataclass
from pathlib import Path

from streamnb.consumers.options.option import option
from streamnb.errors import SettingsError
from streamnb.support.spans import parse_duration

_TOPIC_NAME = re.compile(r"[A-Za-z0-9._-]{1,249}")


@dataclass
class RunOptions:
    """The daemon's topics, where it keeps its model, and when it starts and stops."""

    topic: list[str] = option([], "A topic of messages. Repeatable.", metavar="TOPIC")
    state: Path | None = option(
        None, "Folder for the model, its checkpoints and its journal.", metavar="DIR"
    )
    output: str | None = option(None, "Topic for predictions.", metavar="TOPIC")
    dead_letter: str | None = option(
        None, "Topic for bad messages. Default: DIR/rejected.jsonl.", metavar="TOPIC"
    )
    labels_topic: str | None = option(
        None,
        "Topic of late labels and corrections, joined by id.",
        metavar="TOPIC",
        decides="learning",
    )
    group: str | None = option(None, "Consumer group. Default: the state's own.", metavar="NAME")
    model_topic: str | None = option(
        None, "Topic through which the workers of --group share one model.", metavar="TOPIC"
    )
    no_learn: bool = option(
        False, "Only classify; with --model-topic, follow the shared model.", decides="learning"
    )
    start_at: str | None = option(
        None, "Where a new state starts. Default: earliest.", metavar="earliest|latest|TIME"
    )
    publish_from: str | None = option(
        None,
        "A new state learns what lies before this without publishing predictions.",
        metavar="latest|TIME",
    )
    until_end: bool = option(False, "Stop at the end offsets seen at the start.")
    at_least_once: bool = option(False, "Use no transactions; predictions may then repeat.")
    checkpoint_every: str | None = option(
        None, "Time between checkpoints. Default: 30s, or 10m in a group.", metavar="DURATION"
    )
    keep_checkpoints: str = option("7d", "How far back a rollback can go.", metavar="DURATION")
    status_every: str = option("10s", "Time between status lines.", metavar="DURATION")

    def __post_init__(self) -> None:
        self.topic = [self.topic] if isinstance(self.topic, str) else list(self.topic)
        self.state = None if self.state is None else Path(self.state)
        if not self.topic:
            raise SettingsError("--topic is needed: the topic to read")
        self._check_topics()
        if self.model_topic:
            self._check_group()
        elif self.state is None:
            raise SettingsError("--state is needed: a folder in which to keep the model")
        if self.no_learn and self.labels_topic:
            raise SettingsError("--labels-topic would be ignored with --no-learn")
        if self.publish_from and not self.output:
            raise SettingsError("--publish-from does nothing without --output")
        for duration in (self.checkpoint_every, self.keep_checkpoints, self.status_every):
            if duration is not None:
                parse_duration(duration)

    def _check_topics(self) -> None:
        named = [*self.inputs, *filter(None, (self.output, self.dead_letter, self.model_topic))]
        for name in named:
            if not _TOPIC_NAME.fullmatch(name):
                raise SettingsError(f"{name!r} is not a topic name: use letters, digits and ._-")
            if named.count(name) > 1:
                raise SettingsError(f"topic {name} is named twice: each role needs its own")

    def _check_group(self) -> None:
        if not self.group:
            raise SettingsError("--model-topic needs --group: the name that its workers share")
        if self.no_learn and self.publish_from:
            raise SettingsError("a --no-learn follower has no backlog to learn: use --start-at")
        if self.at_least_once and not self.no_learn:
            raise SettingsError("workers need transactions to share a model: drop --at-least-once")

    @property
    def inputs(self) -> list[str]:
        """Return the topics to read. Labels come last, to follow messages of the same timestamp."""
        return [*sorted(self.topic), *filter(None, [self.labels_topic])]

    @property
    def checkpoint_seconds(self) -> float:
        return parse_duration(self.checkpoint_every or ("10m" if self.model_topic else "30s"))
