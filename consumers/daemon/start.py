"""The guards that a learning worker passes before it reads, whether alone or in a group."""

from dataclasses import dataclass

from streamnb.consumers.checkpoints.checkpoint import Checkpoint, Roles
from streamnb.consumers.daemon.context import Context
from streamnb.consumers.kafka.client import Client, Committed, Topic
from streamnb.consumers.kafka.topics import parse_moment, partitions_of
from streamnb.consumers.stream.offsets import Offsets, Partition
from streamnb.errors import SettingsError, StreamnbError


@dataclass
class StartGuards:
    """Finds where in its topics a model starts, and refuses one that cannot go on from there.

    Each of the last three fields ends an error, with the cause or remedy that suits the worker.
    """

    client: Client
    context: Context
    topics: list[Topic]
    no_model: str
    other_group: str
    start_again: str

    @property
    def topic_ids(self) -> dict[str, str]:
        return {topic.name: topic.id for topic in self.topics}

    def first_checkpoint(
        self, group: str, committed: dict[Partition, Committed]
    ) -> tuple[Checkpoint, Offsets]:
        """Return a new stream's checkpoint, and the offsets from which it publishes predictions.

        It starts at --start-at, else at a loaded model's own offsets, else at the earliest. What
        the group has `committed` was published already, so it is learned without publishing.
        """
        client, options, partitions = self.client, self.context.run, partitions_of(self.topics)
        if committed and not self.context.model.load:
            raise StreamnbError(
                f"group {group} has committed offsets, but {self.no_model} that goes with it, "
                "--load its model, or choose a new --group"
            )
        loaded = Checkpoint.of(self.context.model.build(), str(self.context.model.load))
        offsets = client.offsets(partitions, parse_moment(options.start_at or "earliest"))
        if options.start_at is None:
            same = [t for t in self.topics if loaded.topic_ids.get(t.name, t.id) == t.id]
            offsets |= {p: loaded.offsets[p] for p in partitions_of(same) if p in loaded.offsets}
        publish_from = {}
        if options.publish_from:
            publish_from = client.offsets(partitions, parse_moment(options.publish_from))
        for partition, (offset, _) in committed.items():
            publish_from[partition] = max(offset, publish_from.get(partition, 0))
        roles = Roles.of(self.context.stream)
        return Checkpoint(loaded.models, roles, offsets, self.topic_ids), publish_from

    def check_group(self, stored: str) -> None:
        if self.context.run.group not in (None, stored):
            raise SettingsError(self.other_group.format(group=stored))

    def check_topics(self, stored: dict[str, str]) -> None:
        """Refuse to drop or replace a topic that a model has read. More may be added."""
        for name, topic_id in stored.items():
            if name not in self.topic_ids:
                raise SettingsError(
                    f"this model reads topic {name}: name it again, or {self.start_again}"
                )
            if topic_id and self.topic_ids[name] != topic_id:
                raise StreamnbError(f"topic {name} was deleted and recreated: {self.start_again}")

    def resume_offsets(self, partitions: list[Partition], stored: Offsets) -> Offsets:
        """Return where to go on in `partitions`: at the stored offsets, or else at the earliest."""
        offsets = self.client.offsets(partitions, "earliest") | stored
        check_offsets(self.client, offsets, self.start_again)
        return offsets


def check_offsets(client: Client, offsets: Offsets, remedy: str) -> None:
    """Raise unless the topics still have every one of these offsets."""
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
