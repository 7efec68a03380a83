"""Runs the command line in a process that can be made to die at a chosen step of a commit."""

import faulthandler
import itertools
import os
import signal
import subprocess
import sys
import threading
from collections import deque
from pathlib import Path

import psutil

from tests.support.paths import ROOT

# Each step is the call before which the process dies.
COMMIT_STEPS = {
    "learned": "worker.Worker.commit",
    "predictions sent": "lone.journal.Journal.append",
    "journalled": "lone.worker.append_to",
    "rejects written": "Writer.stage",
    "offsets staged": "Writer.commit",
    "committing": "Writer.commit",
    "committed": "lone.journal.Journal.confirm",
    "checkpoint begun": "lone.state.StateFolder.save",
    "checkpoint half saved": "lone.state.replacing",
    "checkpoint saved": "lone.state.StateFolder.prune",
}


class Process:
    """`streamnb ARGUMENTS`, logging to a file. As a context manager, it is killed on the way out.

    With `freeze` it stops at `die_at`, until SIGCONT. `batch_bytes` makes
    batches small, so that a short stream takes many commits.
    """

    def __init__(self, arguments, log, *, die_at=None, freeze=False, batch_bytes=None):
        self.log = Path(log)
        environment = os.environ | {"DIE_AT": die_at or "", "BATCH_BYTES": str(batch_bytes or "")}
        environment["DIE_BY"] = "SIGSTOP" if freeze else "SIGKILL"
        command = [sys.executable, "-m", "tests.support.launcher", *map(str, arguments)]
        with self.log.open("ab") as file:
            self._logged = file.tell()
            self.process = subprocess.Popen(command, stderr=file, env=environment, cwd=ROOT)

    @property
    def output(self):
        return self.log.read_bytes()[self._logged :].decode()

    def has_logged(self, text):
        assert text in self.output or self.process.poll() is None, self.output
        return text in self.output

    @property
    def frozen(self):
        return psutil.Process(self.process.pid).status() == psutil.STATUS_STOPPED

    def wait(self, expected=0, timeout=300):
        try:
            self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            self.signal(signal.SIGABRT)  # It then logs where each of its threads is.
        assert self.process.wait() == expected, self.output

    def signal(self, number):
        self.process.send_signal(number)

    def stop(self):
        self.signal(signal.SIGTERM)
        self.wait(timeout=120)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()


def _arm(step):
    """Let the call work twice, so that there is something to recover, and die at the third."""
    from pkgutil import resolve_name

    from streamnb.consumers.kafka.confluent.writer import ConfluentWriter
    from streamnb.consumers.kafka.kafka_python.writer import KafkaPythonWriter

    place, _, name = COMMIT_STEPS[step].rpartition(".")
    calls, writers = itertools.count(1), deque(maxlen=1)

    def die():
        os.kill(os.getpid(), signal.Signals[os.environ["DIE_BY"]])

    def before(owner, name, action):
        original = getattr(owner, name)
        setattr(owner, name, lambda *given: (action(*given), original(*given))[1])

    def trap(first, *_):
        if step == "checkpoint half saved" and first.parent.parent.name == "checkpoints":
            return
        if next(calls) != 3:
            return
        if step == "committing":
            threading.Timer(0.001, die).start()
            return
        if "checkpoint" not in step:
            writers[-1].flush()  # The worst case: the broker has all that was sent.
        die()

    for writer in (KafkaPythonWriter, ConfluentWriter):
        before(writer, "send", lambda self, *_: writers.append(self))
        if place == "Writer":
            before(writer, name, trap)
    if place != "Writer":
        before(resolve_name(f"streamnb.consumers.daemon.{place}"), name, trap)


if __name__ == "__main__":
    from streamnb.consumers.cli.app import main
    from streamnb.consumers.kafka import feed

    faulthandler.enable()
    feed.BATCH_BYTES = int(os.environ["BATCH_BYTES"] or feed.BATCH_BYTES)
    if os.environ["DIE_AT"]:
        _arm(os.environ["DIE_AT"])
    main()
