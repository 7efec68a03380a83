"""Notes what each transaction of the daemons holds, for the oracle."""

from dataclasses import dataclass

from streamnb.consumers.daemon.worker import Worker
from streamnb.consumers.kafka import memory
from streamnb.consumers.labels.join.late_steps import LateSteps
from streamnb.consumers.labels.join.matching import Matcher
from streamnb.consumers.stream.offsets import Partition

_MODEL_LOG = Partition("model", 0)


@dataclass
class Commit:
    """What one transaction was made of. Only the order of things is taken on trust."""

    daemon: object
    places: list
    """The partition and offset of each row."""
    silent: list
    """The row before which a wait ended in silence, and its message's id."""
    read_until: dict
    outcomes: dict
    knows_rollback: bool
    time: float = 0.0
    delta_offset: int = -1
    delta_time: float = 0.0
    is_rolled_back: bool = False


class Recorder:
    def __init__(self, cluster, patch):
        self.by_learners, self.by_followers = [], []
        """The commits that went through, in order."""
        clock, happened, attempts, silent = cluster.clock, cluster.happened, {}, {}
        plan, matchers = Matcher.plan, {}
        learn, process, commit, end = (
            LateSteps.learn,
            Worker.process,
            Worker.commit,
            memory.MemoryWriter._end,
        )

        def learning(steps, before, place, state, *given, **named):
            if state is None:
                rows, size = matchers[clock.task]._rows, matchers[clock.task]._batch.size
                row = rows[before] if before < len(rows) else size
                silent[clock.task].append((row, int(place[0].records[place[1]].id)))
            learn(steps, before, place, state, *given, **named)

        def planning(matcher):
            matchers[clock.task] = matcher
            return plan(matcher)

        def processing(worker, batch):
            silent[clock.task] = []
            return process(worker, batch)

        def committing(worker, batch, outcome):
            origin = batch.origin
            partitions = [origin.spec.ranges[source].partition for source in origin.sources]
            attempts[worker.writer.target] = Commit(
                clock.task.process.daemon,
                list(zip(partitions, origin.records.offsets.tolist(), strict=True)),
                [(min(row, batch.size), number) for row, number in silent[clock.task]],
                dict.fromkeys(worker.positions, batch.read_until or 0),
                vars(outcome.books),
                bool(worker.checkpoint.rollbacks.latest),
            )
            happened["batch split"] += bool(outcome.rest)
            happened["split between waits"] += batch.last_wait is not None
            happened["evicted"] += worker.learner.model.engine.evicted > 0
            commit(worker, batch, outcome)

        def ending(writer, state):
            if (done := attempts.pop(writer, None)) and state == "committed":
                done.time, log = clock.now, cluster.logs.get(_MODEL_LOG, [])
                for offset in range(writer.transaction.first.get(_MODEL_LOG, len(log)), len(log)):
                    if log[offset] and log[offset].transaction is writer.transaction:
                        done.delta_offset, done.delta_time = offset, log[offset].time / 1000
                (self.by_followers if done.daemon.options.no_learn else self.by_learners).append(
                    done
                )
            end(writer, state)

        patch(LateSteps, "learn", learning)
        patch(Matcher, "plan", planning)
        patch(Worker, "process", processing)
        patch(Worker, "commit", committing)
        patch(memory.MemoryWriter, "_end", ending)


def have_read(commits, places):
    return {place for commit in commits for place in commit.places}.issuperset(places)
