"""What the daemon has done since it started, for the status line and for other threads."""

import threading
import time
from collections import Counter, deque
from dataclasses import asdict, dataclass, field, replace

import numpy as np

from streamnb.consumers.pipeline.learner import Learner
from streamnb.consumers.pipeline.outcome import Outcome
from streamnb.consumers.stream.batch import TOMBSTONE, Batch
from streamnb.consumers.stream.books import Books
from streamnb.consumers.stream.clock import Clock
from streamnb.support.log import log

WINDOW = 1000  # Rolling figures are over this many of the latest messages, or labels.
HIGH_REJECT_RATE = 0.5
_FEWEST_TO_JUDGE = 100
_RATE_SECONDS = 10.0
_RESTORING_PATIENCE = 10  # Compiling and loading take longer than any turn of the loop.


@dataclass
class Status:
    """What a daemon has committed in this process, and how it stands. Times are epoch seconds."""

    ready: bool = False  # The daemon is connected, restored and reading.
    last_turn: float = field(default_factory=time.time)
    """The loop last came round at this time. It does so several times a second, even when idle."""
    messages: int = 0  # This many records were read, labels included.
    outcomes: dict[str, int] = field(default_factory=lambda: vars(Books()))
    """The counts of their outcomes add up to `messages`."""
    predicted: int = 0
    learned: int = 0
    scored: int = 0
    rejected: int = 0  # This counts dead letters: the rejected records and the unmatched labels.
    drifts: int = 0
    interruptions: int = 0
    rate: float = 0.0  # The rate is in messages a second, over about the last ten seconds.
    lag: int = 0
    accuracy: float | None = None  # Rolling. None until there are labels of two classes.
    label_coverage: float | None = None
    reject_rate: float = 0.0
    high_reject_rate: bool = False
    predictions: dict[str, int] = field(default_factory=dict)  # Counted by class.
    waiting: int = 0
    early_labels: int = 0
    model_learned: int = 0
    model_terms: int = 0
    model_bytes: int = 0  # The last checkpoint had this size.
    checkpoint_time: float | None = None

    @property
    def loop_age(self) -> float:
        return time.time() - self.last_turn

    @property
    def checkpoint_age(self) -> float | None:
        return None if self.checkpoint_time is None else time.time() - self.checkpoint_time

    def why_unhealthy(self, stuck_after: float) -> str | None:
        """Return a problem that a restart might cure, if any. An outage of Kafka is not one."""
        if self.loop_age > stuck_after * (1 if self.ready else _RESTORING_PATIENCE):
            return f"the loop has been stuck for {self.loop_age:.0f} seconds"
        return None

    def why_unready(self, stuck_after: float) -> str | None:
        if stuck := self.why_unhealthy(stuck_after):
            return stuck
        if not self.ready:
            return "going back to the last commit" if self.interruptions else "starting"
        if self.high_reject_rate:
            return f"{self.reject_rate:.0%} of the latest messages were rejected"
        return None

    def __str__(self) -> str:
        accuracy = "" if self.accuracy is None else f"accuracy {self.accuracy:.1%}, "
        return (
            f"{self.messages:,} messages ({self.rate:,.0f}/s): {Books(**self.outcomes)}; "
            f"{self.learned:,} learned, {accuracy}lag {self.lag:,}, {self.model_terms:,} terms"
        )


class Tracker:
    """Keeps a daemon's status up to date, and logs it now and then."""

    def __init__(self, log_every: float, clock: Clock) -> None:
        self._lock, self._clock = threading.Lock(), clock
        self._status = Status()
        self._right = self._bad = np.zeros(0, np.bool_)
        self._predictions: Counter[str] = Counter()
        self._counts = deque([(self._clock.monotonic(), 0)])
        self._log_every = log_every
        self._logged = self._clock.monotonic()

    def status(self) -> Status:
        with self._lock:
            return replace(self._status, predictions=dict(self._predictions))

    def set_ready(self, ready: bool) -> None:
        self._status.ready, self._status.last_turn = ready, self._clock.time()

    def interrupted(self) -> None:
        self.set_ready(False)
        self._status.interruptions += 1

    def checkpointed(self, at: float, size: int) -> None:
        with self._lock:
            self._status.checkpoint_time, self._status.model_bytes = at, size

    def turn(self, learner: Learner, lag: int) -> None:
        now, status = self._clock.monotonic(), self._status
        with self._lock:
            status.last_turn, status.lag = self._clock.time(), lag
            status.model_learned, status.model_terms = learner.model.learned, learner.model.n_terms
            status.waiting, status.early_labels = (
                learner.join.index.counts if learner.join else (0, 0)
            )
            if now > self._counts[-1][0] + 1:
                self._counts.append((now, status.messages))
            while len(self._counts) > 2 and self._counts[1][0] < now - _RATE_SECONDS:
                self._counts.popleft()
            since, counted = self._counts[0]
            status.rate = (status.messages - counted) / max(now - since, 1e-3)
        if now > self._logged + self._log_every:
            self._logged = now
            self.log()

    def log(self, prefix: str = "") -> None:
        status = self.status()
        log.info("%s%s", prefix, status, extra={"data": asdict(status)})
        if status.high_reject_rate:
            log.warning("%.0f%% of the latest messages were rejected", 100 * status.reject_rate)

    def record(self, batch: Batch, outcome: Outcome) -> None:
        status, scored = self._status, outcome.scored
        bad, counted = np.zeros(batch.size, np.bool_), np.ones(batch.size, np.bool_)
        bad[list(outcome.rejects)] = True
        counted[[row for row, why in batch.problems.items() if why == TOMBSTONE]] = False
        self._bad = np.concatenate([self._bad, bad[counted]])[-WINDOW:]
        self._right = np.concatenate([self._right, scored.truth == scored.predicted])[-WINDOW:]
        best = np.bincount(outcome.best[outcome.best >= 0])
        with self._lock:
            status.messages += batch.size
            status.outcomes = vars(Books(**status.outcomes) + outcome.books)
            status.predicted += len(outcome.predicted)
            status.learned += outcome.learned
            status.scored += len(scored.truth)
            status.rejected += len(outcome.rejects) + len(outcome.unmatched)
            status.drifts += len(outcome.drifts)
            self._predictions.update({outcome.classes[i]: int(best[i]) for i in best.nonzero()[0]})
            if len(self._right) and len(outcome.classes) > 1:
                status.accuracy = float(self._right.mean())
            if status.predicted:
                status.label_coverage = min(1.0, status.scored / status.predicted)
            if len(self._bad):
                status.reject_rate = float(self._bad.mean())
            status.high_reject_rate = (
                len(self._bad) >= _FEWEST_TO_JUDGE and status.reject_rate > HIGH_REJECT_RATE
            )
