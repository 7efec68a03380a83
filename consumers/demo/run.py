"""The real daemon on a generated stream, with its accuracy drawn as it goes."""

import itertools
import tempfile
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import msgspec

from streamnb.consumers.daemon.daemon import Daemon
from streamnb.consumers.demo.messages import CHANGE, support_messages
from streamnb.consumers.kafka.client import Client
from streamnb.consumers.kafka.connection import IN_PROCESS, ConnectionOptions
from streamnb.consumers.kafka.topics import ensure_topic
from streamnb.consumers.options.model import ModelOptions
from streamnb.consumers.pipeline.outcome import Outcome
from streamnb.consumers.stream.batch import Batch

_BAR = 40
_ROWS_PER_HALF = 7
_EXAMPLES = ("My parcel is days late", "I was charged twice", "Where is my refund?")


def run_demo(connection: ConnectionOptions, model: ModelOptions, count: int, rate: float) -> None:
    topic = f"streamnb-demo-{uuid.uuid4().hex[:8]}"
    where = f"topic {topic}" if connection.bootstrap else "an in-process topic"
    connection = replace(connection, bootstrap=connection.bootstrap or IN_PROCESS + topic)
    with (
        closing(connection.connect()) as client,
        tempfile.TemporaryDirectory(prefix="streamnb-demo-") as state,
        ThreadPoolExecutor(1) as background,
    ):
        ensure_topic(client, topic, 1)
        print(f"Routing {count:,} generated support messages from {where} to their queues.")
        print("Each is predicted first, and then learned if it has a label.", flush=True)
        output = f"{topic}-predictions"
        daemon = Daemon(
            connection, model, topic=topic, output=output, state=Path(state), status_every="1h"
        )
        chart, over = _Chart(count), threading.Event()
        daemon.observers += [chart.add, lambda *_: daemon.stop() if chart.seen >= count else None]
        feeding = background.submit(_feed, client, topic, count, rate, daemon, over)
        feeding.add_done_callback(lambda done: daemon.stop() if done.exception() else None)
        try:
            status = daemon.run()
        finally:
            over.set()
        feeding.result()
    print(f"\n{status.predicted:,} predictions published, {status.learned:,} messages learned.")
    assert daemon.learner
    for text in _EXAMPLES:
        chances = daemon.learner.model.predict_proba_one({"text": text})
        if chances:
            queue = max(chances, key=chances.__getitem__)
            print(f"  {text!r} -> {queue} ({chances[queue]:.0%})")


def _feed(
    client: Client, topic: str, count: int, rate: float, daemon: Daemon, over: threading.Event
) -> None:
    while not daemon.status().ready and not over.wait(0.05):
        pass
    messages, started, sent = support_messages(count, count // 2), time.monotonic(), 0
    with closing(client.writer()) as writer:
        while some := list(itertools.islice(messages, max(1, int(rate / 20)))):
            if over.wait(started + sent / rate - time.monotonic()):
                return
            writer.send(topic, list(map(msgspec.json.encode, some)))
            writer.commit()
            sent += len(some)


class _Chart:
    """Draws the accuracy of ranges that double in length, from the start and from the change."""

    def __init__(self, count: int) -> None:
        self.seen = 0
        self._change = count // 2
        halves = (0, self._change), (self._change, count - self._change)
        ends = {start + (size >> row) for start, size in halves for row in range(_ROWS_PER_HALF)}
        self._ends = sorted(ends - {0})
        self._drawn = 0
        self._right: dict[int, bool] = {}

    def add(self, batch: Batch, outcome: Outcome) -> None:
        scored = outcome.scored
        right = (scored.truth == scored.predicted).tolist()
        self._right.update(zip((self.seen + scored.row).tolist(), right, strict=True))
        self.seen += batch.size
        while self._ends and self._ends[0] <= self.seen:
            self._draw(self._ends.pop(0))

    def _draw(self, end: int) -> None:
        if not self._drawn:
            print(f"\n{'messages':>17}  accuracy")
        elif self._drawn == self._change:
            print(f"{'':>17}  Drift: {CHANGE}.")
        marks = [self._right.pop(n) for n in range(self._drawn, end) if n in self._right]
        if marks:
            accuracy = sum(marks) / len(marks)
            numbers = f"{self._drawn + 1:,} to {end:,}"
            print(f"{numbers:>17}  {accuracy:6.1%}  {'#' * round(accuracy * _BAR)}", flush=True)
        self._drawn = end
