"""`streamnb run` in a process of its own, watched through /metrics as an operator would."""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

import numpy as np

from streamnb.consumers.options.model import DEFAULT_MODEL
from tests.support.broker import free_port
from tests.support.kafka import CLIENTS, new_name

_SAMPLE_SECONDS = 0.2


def argument_parser(description, messages):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="folder of NAME.jsonl.gz sets")
    parser.add_argument("--messages", type=int, default=messages)
    parser.add_argument("--client", choices=CLIENTS, default="confluent")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    return parser


class Served:
    def __init__(self, process, port, state, output):
        self.process, self.port, self.state, self.output = process, port, state, output

    def connect(self):
        return closing(HTTPConnection("127.0.0.1", self.port, timeout=60))

    def metrics(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"the daemon stopped with status {self.process.returncode}")
        with self.connect() as connection:
            connection.request("GET", "/metrics")
            lines = connection.getresponse().read().decode().splitlines()
        pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name.removeprefix("streamnb_"): float(value) for name, value in pairs}

    def wait_until_ready(self):
        while True:
            with suppress(ConnectionError):
                if self.metrics()["ready"]:
                    return
            time.sleep(0.05)

    def follow(self, count):
        """Each metric, and `time`, at each commit seen until `count` messages are committed."""
        samples, seen = [], 0
        while seen < count:
            time.sleep(_SAMPLE_SECONDS if seen < 0.9 * count and samples else _SAMPLE_SECONDS / 4)
            if (metrics := self.metrics())["messages_total"] > seen:
                seen = metrics["messages_total"]
                samples.append(metrics | {"time": time.monotonic()})
        if len(samples) < 4:
            raise SystemExit("too few messages to measure: raise --messages")
        return {name: np.array([sample[name] for sample in samples]) for name in samples[0]}


def throughput(samples):
    """Messages a second, from the first commit to the last."""
    return np.ptp(samples["messages_total"]) / np.ptp(samples["time"])


@contextmanager
def serving(given, bootstrap, topic, *flags):
    """The daemon with a new state and output topic, once it is ready."""
    port, output = free_port(), new_name()
    with tempfile.TemporaryDirectory() as state:
        command = [sys.executable, "-m", "streamnb", "run", "--bootstrap", bootstrap, "--quiet"]
        command += ["--topic", topic, "--output", output, "--state", state, "--http", port]
        command += ["--client", given.client, "--model", given.model, *flags]
        process = subprocess.Popen(list(map(str, command)))
        try:
            served = Served(process, port, Path(state), output)
            served.wait_until_ready()
            yield served
        finally:
            process.terminate()
            process.wait()
