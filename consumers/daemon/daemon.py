"""The daemon: sessions of the one loop, one after another until it is stopped."""

import gc
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from streamnb.consumers.daemon.context import Context
from streamnb.consumers.daemon.group.follower import Follower
from streamnb.consumers.daemon.group.worker import GroupWorker
from streamnb.consumers.daemon.lone.state import StateFolder, locked
from streamnb.consumers.daemon.lone.worker import LoneWorker
from streamnb.consumers.daemon.options import RunOptions
from streamnb.consumers.daemon.worker import Worker
from streamnb.consumers.formats import Decode
from streamnb.consumers.formats.json import decode_json
from streamnb.consumers.formats.options import FormatOptions
from streamnb.consumers.kafka.client import Client
from streamnb.consumers.kafka.connection import ConnectionOptions
from streamnb.consumers.kafka.topics import parse_moment
from streamnb.consumers.monitor.options import MonitorOptions
from streamnb.consumers.monitor.status import Status, Tracker
from streamnb.consumers.options.model import ModelOptions
from streamnb.consumers.options.stream import StreamOptions
from streamnb.consumers.pipeline.garbage import collecting_rarely
from streamnb.consumers.pipeline.learner import Learner
from streamnb.consumers.pipeline.loop import Sink, consume
from streamnb.consumers.pipeline.outcome import Outcome
from streamnb.consumers.stream.batch import Batch
from streamnb.consumers.stream.clock import SYSTEM_CLOCK, Clock
from streamnb.errors import Interrupted, SettingsError
from streamnb.support.log import log
from streamnb.support.spans import parse_duration

AnyOptions = (
    ConnectionOptions | RunOptions | ModelOptions | StreamOptions | MonitorOptions | FormatOptions
)
Options = TypeVar("Options", bound=AnyOptions)

_PATIENCE_AT_START = 90.0  # Seconds for which a cluster that answers may delay a start.
_LONGEST_PAUSE = 5.0


class Daemon:
    """Predicts every message on Kafka topics and learns from the labelled ones, exactly once.

    Keywords are the options of `streamnb run`, with underscores; the option dataclasses may be
    passed instead. `decode` turns a record's value into a message. It raises ValueError for a bad
    one, and Interrupted for an outage that should be ridden out. `observers` are called with each
    batch and its outcome after they are committed. `clock` lets a simulation supply the time.

    >>> daemon = Daemon(bootstrap="localhost:9092", topic="tickets", output="queues", state="state")
    >>> daemon.status().ready
    False
    >>> daemon.run()  # doctest: +SKIP
    """

    def __init__(
        self,
        *options: AnyOptions,
        decode: Decode = decode_json,
        observers: Sequence[Sink] = (),
        clock: Clock = SYSTEM_CLOCK,
        **settings: Any,
    ) -> None:
        self.connection = _gather(ConnectionOptions, options, settings)
        self.options = _gather(RunOptions, options, settings)
        model = _gather(ModelOptions, options, settings)
        stream = _gather(StreamOptions, options, settings)
        self._monitor = _gather(MonitorOptions, options, settings)
        formats = _gather(FormatOptions, options, settings)
        decode = formats.decoder(decode)
        if settings:
            raise SettingsError(f"the daemon has no option {min(settings)}")
        for moment in filter(None, (self.options.start_at, self.options.publish_from)):
            parse_moment(moment)
        self.observers = list(observers)
        self.url: str | None = None  # Once `run` has begun, `http` is served here.
        self._worker: Worker | None = None
        self._tracker = Tracker(parse_duration(self.options.status_every), clock)
        self._context = Context(self.options, model, stream, formats, decode, self._tracker, clock)

    @property
    def learner(self) -> Learner | None:
        """Return the learner, once there is one. An interruption or a rebalance replaces it."""
        return self._worker.learner if self._worker else None

    def status(self) -> Status:
        """Return a copy of the daemon's counters. Any thread may ask."""
        return self._tracker.status()

    def stop(self) -> None:
        """Ask `run` to commit the batch in hand, checkpoint and return. Any thread may ask."""
        self._context.stopping.set()

    def run(self) -> Status:
        """Block until `stop`, SIGTERM, SIGINT or the end of `until_end`.

        A broker that cannot be reached at the start is an error; later outages are ridden out.
        """
        clock = self._context.clock
        with ExitStack() as stack:
            stack.enter_context(self._stopping_on_signals())
            stack.enter_context(collecting_rarely())
            stack.callback(self._tracker.set_ready, False)
            new_worker = self._worker_factory(stack)
            if self._monitor.http is not None:
                from streamnb.consumers.monitor.server import Server

                self.url = stack.enter_context(closing(Server(self, self._monitor))).url
            client: Client | None = self.connection.connect()
            failures, deadline = 0, clock.monotonic() + _PATIENCE_AT_START
            while True:
                committed = self.status().messages
                try:
                    with closing(client or self.connection.connect()) as connected:
                        self._session(new_worker(connected))
                    break
                except Interrupted as error:
                    if self.learner is None and clock.monotonic() > deadline:
                        raise
                    self._tracker.interrupted()
                    log.warning("Going back to the last commit: %s", error)
                client = None
                failures = 0 if self.status().messages > committed else failures + 1
                pause = min(_LONGEST_PAUSE, 0.1 * 2 ** min(failures, 10))
                if clock.wait(self._context.stopping, pause):
                    break
        self._tracker.log("Stopped after ")
        return self.status()

    def _worker_factory(self, stack: ExitStack) -> Callable[[Client], Worker]:
        # A group's worker needs no --state, since it only caches waiting messages there.
        context, options = self._context, self.options
        folder = options.state or Path(stack.enter_context(TemporaryDirectory("", "streamnb-")))
        stack.enter_context(locked(folder))
        if options.model_topic:
            return partial(Follower if options.no_learn else GroupWorker, context, folder=folder)
        # It is opened once, or a folder that vanished would come back as a new state.
        return partial(LoneWorker, context, state=StateFolder(folder, context.clock))

    def _session(self, worker: Worker) -> None:
        context = self._context
        with closing(worker):
            worker.open()
            if (attempt := context.in_doubt) and worker.was_committed(attempt.mark):
                self._report(attempt.outcome.batch, attempt.outcome)
            context.in_doubt = attempt = None
            replaces_another, self._worker = self._worker is not None, worker
            if replaces_another:
                gc.collect()  # The last session's model may be held by a cycle.
            self._tracker.set_ready(True)
            model = worker.learner.model
            log.info(
                f"Reading {', '.join(self.options.inputs)} with the {model.name} model, "
                f"which has learned {model.learned:,} messages."
            )
            sinks = worker.commit, self._report, worker.show_progress
            consume(worker.batches(), worker.process, *sinks, is_stopping=context.stopping.is_set)
            worker.save()

    def _report(self, batch: Batch, outcome: Outcome) -> None:
        for sink in self._tracker.record, *self.observers:
            sink(batch, outcome)

    @contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        """Stop cleanly at the first signal. A second acts as it would have, and loses no commit."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return

        def restore() -> None:
            for number, handler in previous.items():
                signal.signal(number, handler)

        def handle(*_: object) -> None:
            restore()
            # Setting the event here could deadlock with the wait that the signal interrupted.
            threading.Thread(target=self.stop).start()

        previous = {each: signal.signal(each, handle) for each in (signal.SIGTERM, signal.SIGINT)}
        try:
            yield
        finally:
            restore()


def _gather(kind: type[Options], given: Sequence[object], settings: dict[str, Any]) -> Options:
    """Return the options of one kind, taking its keywords out of `settings`."""
    names = [field.name for field in fields(kind) if field.name in settings]
    own = {name: settings.pop(name) for name in names}
    for options in given:
        if isinstance(options, kind):
            return replace(options, **own)
    return kind(**own)
