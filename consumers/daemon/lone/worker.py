"""One worker with a state folder. The input topics are its write-ahead log."""

import logging
import secrets
from contextlib import closing

import msgspec

from streamnb.consumers.daemon.context import Context
from streamnb.consumers.daemon.lone.journal import JournalEntry, append_to, cut_back
from streamnb.consumers.daemon.lone.state import Checkpoint, Progress, State
from streamnb.consumers.daemon.start import check_offsets, check_topics, choose_start, note_offsets
from streamnb.consumers.daemon.worker import Worker
from streamnb.consumers.kafka.batch_spec import BatchSpec
from streamnb.consumers.kafka.client import Client, Committed
from streamnb.consumers.kafka.feed import Feed
from streamnb.consumers.pipeline.learner import Learner
from streamnb.consumers.pipeline.loop import consume
from streamnb.consumers.pipeline.outcome import Outcome
from streamnb.consumers.stream.batch import Batch
from streamnb.consumers.stream.offsets import Offsets, Partition, nest, unnest
from streamnb.engine.statistics import Statistics
from streamnb.errors import SettingsError, StreamnbError
from streamnb.models.base import NaiveBayes
from streamnb.support.spans import parse_duration

log = logging.getLogger("streamnb")

_MARK = "streamnb-"


def _marks(committed: dict[Partition, Committed]) -> set[str]:
    """Other programs' marks are all alike to us."""
    return {mark if mark.startswith(_MARK) else "" for _, mark in committed.values()}


class LoneWorker(Worker):
    def __init__(self, context: Context, client: Client, state: State) -> None:
        super().__init__(context, client)
        self.state = state
        self._remedy = f"start a new --state with --load {state.model_path} --start-at earliest"
        self._unsaved = False
        self._spare: Statistics | None = None
        self._saved_at = self.clock.monotonic()

    def restore(self) -> None:
        saved = self.state.load()
        model = self.context.model.build(saved[0] if saved else None)
        self.progress = saved[1] if saved else self._begin(model)
        group = self.progress.group
        if self.options.group not in (None, group):
            raise SettingsError(f"this state belongs to group {group}: drop --group, or name that")
        check_topics(self.topics, model.notes["topic_ids"], self._remedy)
        offsets = self.client.offsets(self.partitions, "earliest") | unnest(model.notes["offsets"])
        if self.client.has_members(group):
            raise StreamnbError(
                f"other consumers are in group {group}: choose another --group, "
                "or share the work by giving every worker --model-topic"
            )
        entries = self._settle()
        for span in reversed([span for entry in entries for span in entry.spec.ranges]):
            offsets[span.partition] = span.first  # A partition may be newer than the checkpoint.
        check_offsets(self.client, offsets, self._remedy)

        self.latest_time = model.notes.get("clock", 0.0)
        self.publish_from = unnest(self.progress.publish_from)
        self._open_learner(model, restored=bool(saved))
        self.reader = self.own(self.client.reader(group))
        self.start_feed(self._relearn(entries, offsets))
        self.on_trial = self.progress.new
        if not saved or entries or self.progress.reading != self.context.reading:
            self.progress.reading = self.context.reading
            self._checkpoint()
            self.is_saving(wait=True)
        else:
            stat = self.state.model_path.stat()
            self.context.tracker.checkpointed(stat.st_mtime, stat.st_size)

    def _begin(self, model: NaiveBayes) -> Progress:
        group = self.options.group or f"streamnb-{self.state.id}"
        committed = self.client.committed(group, self.partitions, stable=False)
        if committed and not self.context.model.load:
            raise StreamnbError(
                f"group {group} has committed offsets, but there is no model file in "
                f"{self.state.folder}: use the --state that goes with it, --load its model, "
                "or choose a new --group"
            )
        start = choose_start(self.client, self.topics, self.options, model, committed)
        note_offsets(model, start.offsets, self._topic_ids())
        return Progress(
            state=self.state.id,
            group=group,
            marks=sorted(_marks(committed)),
            publish_from=nest(start.publish_from),
            reading=self.context.reading,
        )

    def _settle(self) -> list[JournalEntry]:
        """Fence the last producer, and cut the journal and rejects back to what it committed."""
        group, journal = self.progress.group, self.state.journal
        entries, confirmed = journal.read(self.progress.checkpoint)
        # Looked at before fencing too, so that a worker in the wrong disturbs nobody.
        self._count_committed(
            self.client.committed(group, self.partitions, stable=False), entries, confirmed
        )
        self.writer = self.own(self.client.writer(None if self.options.at_least_once else group))
        committed = self.client.committed(group, self.partitions)
        count = self._count_committed(committed, entries, confirmed)
        sizes = [e.rejected_size for e in entries[count:] if e.rejected_size is not None]
        if sizes and self.state.rejected.exists():
            cut_back(self.state.rejected, sizes[0])
        journal.keep(self.progress.checkpoint, count)
        if changed := self.context.first_change(self.progress.reading):
            if count:
                raise SettingsError(
                    f"{changed} differs from the last run, which did not stop cleanly: "
                    "run once more as before and stop it, then make the change"
                )
            log.warning("%s is not as it was in the last run.", changed)
        if count:
            self.progress.marks, self.progress.new = [entries[count - 1].mark], False
        return entries[:count]

    def _count_committed(
        self, committed: dict[Partition, Committed], entries: list[JournalEntry], confirmed: int
    ) -> int:
        if not committed:  # The group's offsets have expired, or there never were any.
            return confirmed
        counts = dict.fromkeys(self.progress.marks, 0)
        counts |= {entry.mark: count for count, entry in enumerate(entries, 1)}
        if not _marks(committed) <= counts.keys():
            raise StreamnbError(
                f"another worker or a reset has moved the offsets of group {self.progress.group}: "
                f"if no other worker is running, start a new --state with --load "
                f"{self.state.model_path} and that --group"
            )
        return max(counts[mark] for mark in _marks(committed))

    def _open_learner(self, model: NaiveBayes, restored: bool) -> None:
        scratch = self.state.scratch if self.options.labels_topic else None
        learn = not self.options.no_learn
        self.learner = self.own(Learner(model, self.context.stream, learn=learn, waiting=scratch))
        checkpoint = self.state.checkpoint(self.progress.checkpoint)
        if self.learner.waiting and restored and self.progress.reading["labels_topic"]:
            if checkpoint is None or not checkpoint.waiting.exists():
                raise StreamnbError(
                    f"the waiting messages of {self.state.model_path} are missing: to go on "
                    f"without them, start a new --state with --load {self.state.model_path}"
                )
            self.learner.waiting.restore(checkpoint.waiting)

    def _relearn(self, entries: list[JournalEntry], offsets: Offsets) -> Offsets:
        """Learn the committed steps again in silence. Returns the offsets after them."""
        if not entries:
            return offsets
        ends = offsets | {p: end for entry in entries for p, end in entry.spec.ends.items()}
        with closing(self.client.reader(self.progress.group)) as reader:
            feed = Feed(reader, self.clock, offsets, ends)
            for entry in entries:
                runs = feed.retake(entry.spec)
                for span, run in zip(entry.spec.ranges, runs, strict=True):
                    if len(run) != span.records:
                        raise StreamnbError(
                            f"offsets {span.first} to {span.end - 1} of {span.partition} were "
                            "compacted before a checkpoint had them: start a new --state with "
                            f"--load {self.state.model_path} and --group {self.progress.group}"
                        )
                if not entry.rolled_back:
                    consume([self.batch_of(entry.spec, runs)], self.process)
                self.context.tracker.turn(self.learner, feed.lag)
        count = sum(span.records for entry in entries for span in entry.spec.ranges)
        log.info("Went over the %s messages since the last checkpoint again.", f"{count:,}")
        return ends

    def record(self, spec: BatchSpec, outcome: Outcome, rejects: list[bytes]) -> str:
        rejected = self.state.rejected
        size = (rejected.stat().st_size if rejected.exists() else 0) if rejects else None
        entry = JournalEntry(spec, _MARK + secrets.token_hex(8), size)
        self.state.journal.append(entry)
        if rejects:
            append_to(rejected, b"\n".join(rejects) + b"\n")
        self.progress.marks, self.progress.new = [entry.mark], False
        return entry.mark

    def commit(self, batch: Batch, outcome: Outcome) -> None:
        super().commit(batch, outcome)
        self.state.journal.confirm()
        self._unsaved = True

    def was_committed(self, mark: str) -> bool:
        return mark in self.progress.marks

    def attend(self) -> bool:
        due = self.clock.monotonic() > self._saved_at + self.options.checkpoint_seconds
        if not self.is_saving() and due and self._unsaved:
            if self._spare:
                self._checkpoint()
            else:
                self.save_in_background(self._get_spare, self.learner.model)
        return True

    def _get_spare(self, model: NaiveBayes) -> None:
        self._spare = model.spare()

    def finished(self) -> bool:
        return self.feed.finished

    def save(self) -> None:
        self.is_saving(wait=True)
        if self._unsaved:
            self._checkpoint()
            self.is_saving(wait=True)

    def abandon(self) -> None:
        self.state.clear()

    def _checkpoint(self) -> None:
        """Copy the model as of the last commit. The copy is written while the stream goes on."""
        checkpoint = self.state.begin_checkpoint()
        model, self._spare = self.learner.model.copy(self._spare), None
        note_offsets(model, self.positions, self._topic_ids())
        model.notes["clock"] = self.latest_time
        if self.learner.waiting:
            self.learner.waiting.checkpoint(checkpoint.waiting)
        self._unsaved, self._saved_at = False, self.clock.monotonic()
        self.save_in_background(
            self._write, checkpoint, model, msgspec.structs.replace(self.progress)
        )

    def _write(self, checkpoint: Checkpoint, model: NaiveBayes, progress: Progress) -> None:
        size = self.state.save(checkpoint, model, progress)
        self.context.tracker.checkpointed(checkpoint.time, size)
        self.state.prune(parse_duration(self.options.keep_checkpoints))

    def _topic_ids(self) -> dict[str, str]:
        return {topic.name: topic.id for topic in self.topics}
