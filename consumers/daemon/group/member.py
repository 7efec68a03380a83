"""A member of a consumer group, whose model comes from a model topic."""

from abc import abstractmethod
from pathlib import Path

from streamnb.consumers.daemon.context import Context
from streamnb.consumers.daemon.group.model_log import ModelLog
from streamnb.consumers.daemon.worker import Worker
from streamnb.consumers.kafka.client import Client, Committed
from streamnb.consumers.stream.offsets import Offsets, Partition
from streamnb.errors import Interrupted
from streamnb.support.log import log

JOIN_SECONDS = 1.0


class Member(Worker):
    """What learners and followers share: partitions from the group, a model from the topic."""

    def __init__(self, context: Context, client: Client, folder: Path) -> None:
        super().__init__(context, client, folder)
        assert self.options.group and self.options.model_topic
        self.group, self.model_topic = self.options.group, self.options.model_topic
        self.assigned = False

    @abstractmethod
    def take_over(
        self, partitions: list[Partition], committed: dict[Partition, Committed]
    ) -> Offsets:
        """Get ready to work on `partitions`. Return where to start in them."""

    def read_log(self) -> None:
        self.model_log = self.own(ModelLog(self.client, self.model_topic))
        self.model_log.catch_up()

    def join_group(self) -> None:
        """Build the learner and only then join the group, which must never wait for that."""
        self.resume(self.model_log.checkpoint)
        self.model_log.live = True
        self.open_learner()
        self.resources.callback(lambda: self.learner.close())
        # The same id in every session, so that each aborts what the last left open.
        writer_id = None if self.options.at_least_once else f"{self.group}-{self.context.worker_id}"
        self.writer = self.own(self.client.writer(writer_id))
        self.reader = self.own(self.client.reader(self.group, self.options.inputs))

    def housekeep(self) -> bool:
        if not self.assigned:
            partitions = self.reader.join(JOIN_SECONDS)
            if partitions is None:
                return False
            if not set(partitions) <= set(self.partitions):
                raise Interrupted("the topics have gained partitions")
            numbers = sorted({partition.number for partition in partitions})
            # Waits would end with their labels unread.
            if self.options.labels_topic and len(partitions) < len(numbers) * len(self.topics):
                raise Interrupted("the group's assignment leaves out a topic")
            # This waits out any transaction in which a last owner could still commit.
            committed = self.client.committed(self.group, partitions)
            self.start_feed(self.take_over(partitions, committed))
            self.assigned = True
            log.info("Took partitions %s.", ", ".join(map(str, numbers)) or "none")
        self.model_log.poll()
        base = self.model_log.require_base()
        self.context.tracker.checkpointed(base.time, self.model_log.base_bytes)
        return True

    def rebalanced(self) -> None:
        self.assigned = False
