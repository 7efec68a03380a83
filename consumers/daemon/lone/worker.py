"""One worker with a state folder. The input topics are its write-ahead log."""

import secrets
from contextlib import closing

import msgspec

from streamnb.consumers.checkpoints.checkpoint import Checkpoint, Recovery, Roles
from streamnb.consumers.daemon.context import Context
from streamnb.consumers.daemon.lone.journal import JournalEntry, append_to, cut_back
from streamnb.consumers.daemon.lone.state import CheckpointFolder, StateFolder
from streamnb.consumers.daemon.start import StartGuards
from streamnb.consumers.daemon.worker import Worker
from streamnb.consumers.kafka.batch_spec import BatchSpec
from streamnb.consumers.kafka.client import Client, Committed
from streamnb.consumers.kafka.feed import Feed
from streamnb.consumers.pipeline.loop import consume
from streamnb.consumers.pipeline.outcome import Outcome
from streamnb.consumers.stream.batch import Batch
from streamnb.consumers.stream.offsets import Offsets, Partition, nest, unnest
from streamnb.engine.statistics import Statistics
from streamnb.errors import SettingsError, StreamnbError
from streamnb.support.log import log
from streamnb.support.spans import parse_duration

_MARK = "streamnb-"


def _marks(committed: dict[Partition, Committed]) -> set[str]:
    """Return the marks of a group's offsets, with "" for those of any other program."""
    return {mark if mark.startswith(_MARK) else "" for _, mark in committed.values()}


class LoneWorker(Worker):
    """Resumes from its last checkpoint, and learns the batches in its journal again."""

    def __init__(self, context: Context, client: Client, state: StateFolder) -> None:
        super().__init__(context, client, state.folder)
        self.state = state
        self._guards = StartGuards(
            client,
            context,
            self.topics,
            no_model=f"there is no model file in {state.folder}: use the --state",
            other_group="this state belongs to group {group}: drop --group, or name that",
            start_again=f"start a new --state with --load {state.model_path} --start-at earliest",
        )
        self._unsaved = False
        self._spares: dict[str, Statistics] = {}
        self._saved_at = self.clock.monotonic()

    def restore(self) -> None:
        saved = self.state.load()
        checkpoint, recovery = saved or self._begin()
        self.recovery = recovery
        self.resume(checkpoint)
        self._guards.check_group(recovery.group)
        self._guards.check_topics(checkpoint.topic_ids)
        if self.client.has_members(recovery.group):
            raise StreamnbError(
                f"other consumers are in group {recovery.group}: choose another --group, "
                "or share the work by giving every worker --model-topic"
            )
        entries = self._recover_journal()
        # A partition may be newer than the checkpoint.
        firsts = {r.partition: r.first for entry in reversed(entries) for r in entry.spec.ranges}
        offsets = self._guards.resume_offsets(self.partitions, checkpoint.offsets | firsts)

        self.latest_time, self.publish_from = checkpoint.latest_time, unnest(recovery.publish_from)
        self._restore_learner(had_waiting=bool(saved and recovery.learning_options["labels_topic"]))
        self.reader = self.own(self.client.reader(recovery.group))
        self.start_feed(self._relearn(entries, offsets))
        self.needs_dry_run = recovery.new
        if not saved or entries or recovery.learning_options != self.context.learning_options:
            recovery.learning_options = self.context.learning_options
            self._start_checkpoint()
            self.is_saving(wait=True)
        else:
            stat = self.state.model_path.stat()
            self.context.tracker.checkpointed(stat.st_mtime, stat.st_size)

    def _begin(self) -> tuple[Checkpoint, Recovery]:
        group = self.options.group or f"streamnb-{self.state.id}"
        committed = self.client.committed(group, self.partitions, stable=False)
        checkpoint, publish_from = self._guards.first_checkpoint(group, committed)
        return checkpoint, Recovery(
            state=self.state.id,
            group=group,
            marks=sorted(_marks(committed)),
            publish_from=nest(publish_from),
            learning_options=self.context.learning_options,
        )

    def _recover_journal(self) -> list[JournalEntry]:
        """Fence the last producer, and cut the journal and rejects back to what it committed."""
        group, journal = self.recovery.group, self.state.journal
        entries, confirmed = journal.read(self.recovery.number)
        # Looked at before fencing too, so that a worker in the wrong disturbs nobody.
        unfenced = self.client.committed(group, self.partitions, stable=False)
        self._count_committed(unfenced, entries, confirmed)
        self.writer = self.own(self.client.writer(None if self.options.at_least_once else group))
        committed = self.client.committed(group, self.partitions)
        count = self._count_committed(committed, entries, confirmed)
        sizes = [e.rejected_size for e in entries[count:] if e.rejected_size is not None]
        if sizes and self.state.rejected.exists():
            cut_back(self.state.rejected, sizes[0])
        journal.keep(self.recovery.number, count)
        if changed := self.context.first_change(self.recovery.learning_options):
            if count:
                raise SettingsError(
                    f"{changed} differs from the last run, which did not stop cleanly: "
                    "run once more as before and stop it, then make the change"
                )
            log.warning("%s is not as it was in the last run.", changed)
        if count:
            self.recovery.marks, self.recovery.new = [entries[count - 1].mark], False
        return entries[:count]

    def _count_committed(
        self, committed: dict[Partition, Committed], entries: list[JournalEntry], confirmed: int
    ) -> int:
        if not committed:  # The group's offsets have expired, or there never were any.
            return confirmed
        counts = dict.fromkeys(self.recovery.marks, 0)
        counts |= {entry.mark: count for count, entry in enumerate(entries, 1)}
        if not _marks(committed) <= counts.keys():
            raise StreamnbError(
                f"another worker or a reset has moved the offsets of group {self.recovery.group}: "
                f"if no other worker is running, start a new --state with --load "
                f"{self.state.model_path} and that --group"
            )
        return max(counts[mark] for mark in _marks(committed))

    def _restore_learner(self, had_waiting: bool) -> None:
        self.open_learner()
        self.own(self.learner)
        if self.learner.join and had_waiting:
            if not self.checkpoint.waiting:
                raise StreamnbError(
                    f"the waiting messages of {self.state.model_path} are missing: to go on "
                    f"without them, start a new --state with --load {self.state.model_path}"
                )
            self.learner.join.store.restore(self.checkpoint.waiting)

    def _relearn(self, entries: list[JournalEntry], offsets: Offsets) -> Offsets:
        """Learn the committed batches again in silence. Return the offsets after them."""
        if not entries:
            return offsets
        ends = offsets | {p: end for entry in entries for p, end in entry.spec.ends.items()}
        with closing(self.client.reader(self.recovery.group)) as reader:
            feed = Feed(reader, self.clock, offsets, ends)
            for entry in entries:
                runs = feed.retake(entry.spec)
                for span, run in zip(entry.spec.ranges, runs, strict=True):
                    if len(run) != span.records:
                        raise StreamnbError(
                            f"offsets {span.first} to {span.end - 1} of {span.partition} were "
                            "compacted before a checkpoint had them: start a new --state with "
                            f"--load {self.state.model_path} and --group {self.recovery.group}"
                        )
                if not entry.rolled_back:
                    self._relearn_batch(self.batch_of(entry.spec, runs), entry.rejects)
                self.context.tracker.turn(self.learner, feed.lag)
        count = sum(span.records for entry in entries for span in entry.spec.ranges)
        log.info("Went over the %s messages since the last checkpoint again.", f"{count:,}")
        return ends

    def _relearn_batch(self, batch: Batch, rejects: int | None) -> None:
        """Learn a batch again. Raise if more of it is rejected than was, which would be lost."""
        reasons: list[str] = []
        consume([batch], self.process, lambda _, outcome: reasons.extend(outcome.rejects.values()))
        if rejects is not None and len(reasons) > rejects:
            raise SettingsError(
                f"messages that the last run learned are now bad ({reasons[-1]:.200}), and it did "
                "not stop cleanly: run once more as before and stop it, then make the change"
            )

    def record(self, spec: BatchSpec, outcome: Outcome, rejects: list[bytes]) -> str:
        rejected = self.state.rejected
        size = (rejected.stat().st_size if rejected.exists() else 0) if rejects else None
        entry = JournalEntry(spec, _MARK + secrets.token_hex(8), size, rejects=len(outcome.rejects))
        self.state.journal.append(entry)
        if rejects:
            append_to(rejected, b"\n".join(rejects) + b"\n")
        self.recovery.marks, self.recovery.new = [entry.mark], False
        return entry.mark

    def confirm(self) -> None:
        self.state.journal.confirm()
        self._unsaved = True

    def was_committed(self, mark: str) -> bool:
        return mark in self.recovery.marks

    def housekeep(self) -> bool:
        due = self.clock.monotonic() > self._saved_at + self.options.checkpoint_seconds
        if not self.is_saving() and due and self._unsaved:
            if self._spares:
                self._start_checkpoint()
            else:
                self.save_in_background(self._get_spares)
        return True

    def _get_spares(self) -> None:
        self._spares = {key: model.spare() for key, model in self.checkpoint.models.items()}

    def finished(self) -> bool:
        return self.feed.finished

    def save(self) -> None:
        self.is_saving(wait=True)
        if self._unsaved:
            self._start_checkpoint()
            self.is_saving(wait=True)

    def abandon(self) -> None:
        self.state.clear()

    def _start_checkpoint(self) -> None:
        """Copy the models as of the last commit. The copy is written while the stream goes on."""
        folder, live = self.state.begin_checkpoint(), self.checkpoint
        copy = Checkpoint(
            {key: model.copy(self._spares.pop(key, None)) for key, model in live.models.items()},
            Roles.of(self.context.stream),
            dict(self.positions),
            self._guards.topic_ids,
            self.latest_time,
            live.rollbacks,
        )
        if self.learner.join:
            self.learner.join.store.checkpoint(folder.waiting)
        self._unsaved, self._saved_at = False, self.clock.monotonic()
        self.save_in_background(self._write, folder, copy, msgspec.structs.replace(self.recovery))

    def _write(self, folder: CheckpointFolder, checkpoint: Checkpoint, recovery: Recovery) -> None:
        size = self.state.save(folder, checkpoint, recovery)
        self.context.tracker.checkpointed(folder.time, size)
        self.state.prune(parse_duration(self.options.keep_checkpoints))
