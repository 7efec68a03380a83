"""Workers that classify with a group's model, and do not learn."""

import math
import secrets

from streamnb.consumers.daemon.group.bookmarks import Bookmarks
from streamnb.consumers.daemon.group.member import JOIN_SECONDS, Member
from streamnb.consumers.daemon.start import check_offsets
from streamnb.consumers.kafka.batch_spec import BatchSpec
from streamnb.consumers.kafka.client import TIMEOUT, Committed
from streamnb.consumers.kafka.topics import parse_moment
from streamnb.consumers.pipeline.outcome import Outcome
from streamnb.consumers.stream.offsets import Offsets, Partition, reached
from streamnb.errors import SettingsError
from streamnb.support.log import log


class Follower(Member):
    """Classifies with the shared model. Its place in the input is all the state it has."""

    def restore(self) -> None:
        self.dead_letter = self.dead_letter or f"{self.model_topic}.rejected-by-followers"
        if self.context.model.load:
            raise SettingsError("--load would be ignored by a follower of --model-topic")
        # It may have been started along with the workers.
        deadline = self.clock.monotonic() + TIMEOUT
        while not self.client.topic(self.model_topic) and self.clock.monotonic() < deadline:
            self.clock.sleep(0.2)
        self.read_log()
        while self.model_log.base is None and self.clock.monotonic() < deadline:
            self.model_log.poll(0.2)
        base = self.model_log.require_base()
        if base.group == self.group:
            raise SettingsError(
                f"a --no-learn follower needs a group of its own: in {self.group} it would "
                "take partitions whose labels nobody then learns"
            )
        renames = self.context.learning_options["label_map"]
        if renames and renames != base.learning_options.get("label_map", renames):
            raise SettingsError(
                f"--label-map disagrees with the group on topic {self.model_topic}, whose classes "
                "a follower takes as they are: drop it"
            )
        self._bookmarks = Bookmarks(self.client, self.model_topic, self.group, self.topics)
        self.publish_from = {}
        self.join_group()
        self._known = self._bookmarks.read()
        if self.options.start_at and not any(self._known):
            self._note_start(self.options.start_at)
        self._asked = -math.inf
        self._done = False

    def _note_start(self, start_at: str) -> None:
        """Look --start-at up once, for a new group. Partitions added later are read whole."""
        if not self.client.committed(self.group, self.partitions, stable=False):
            self._known.starts.update(self.client.offsets(self.partitions, parse_moment(start_at)))
            self._bookmarks.write(self.writer, self._known.starts, as_starts=True)
            self.writer.commit()

    def _offsets(
        self, partitions: list[Partition], committed: dict[Partition, Committed]
    ) -> Offsets:
        known = (
            self.client.offsets(partitions, "earliest") | self._known.starts | self._known.reached
        )
        return {p: committed[p].offset if p in committed else known[p] for p in partitions}

    def take_over(
        self, partitions: list[Partition], committed: dict[Partition, Committed]
    ) -> Offsets:
        if lacking := set(partitions) - committed.keys():
            self._known = self._bookmarks.read()
        offsets = self._offsets(partitions, committed)
        check_offsets(self.client, offsets, "choose a new --group")
        if expired := lacking & self._known.reached.keys():
            log.warning(
                f"The offsets of group {self.group} have expired or were deleted. Going on from "
                f"the copies on topic {self._bookmarks.topic.name}; to start afresh, choose a new "
                "--group."
            )
        self.needs_dry_run = bool(partitions) and not (committed or expired)
        if committed or expired:  # An idle partition needs its offset and its bookmark too.
            self._bookmarks.write(self.writer, offsets)
            self.writer.stage(self.reader, offsets)
            self.writer.commit()
        return offsets

    def record(self, spec: BatchSpec, outcome: Outcome, rejects: list[bytes]) -> str:
        if self.options.at_least_once:
            self.writer.flush()  # No bookmark may be ahead of the predictions.
        self._bookmarks.write(self.writer, spec.ends)
        return secrets.token_hex(8)

    def was_committed(self, mark: str) -> bool:
        committed = self.client.committed(self.group, self.partitions)
        return any(at.mark == mark for at in committed.values())

    def finished(self) -> bool:
        if self.context.ends_at is None or not self.feed.finished:
            return False
        if self.clock.monotonic() > self._asked + JOIN_SECONDS:
            self._asked = self.clock.monotonic()
            committed = self.client.committed(self.group, self.partitions, stable=False)
            offsets = self._offsets(self.partitions, committed)
            self._done = reached(offsets | self.feed.positions, self.context.ends_at.offsets)
        return self._done

    def save(self) -> None:
        """Do nothing, since a follower's offsets are all its state."""
