"""Both clients, alone and as a group, with late labels, through faults on three stock brokers.

The four set-ups read the same topics and meet the same faults at once.
"""

import argparse
import itertools
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.timing import table
from tests.support.broker import Cluster
from tests.support.failover import BROKER_KILL, ROLLING_RESTART, START, WORKER_KILL, Stream, Trial

FAULTS = [BROKER_KILL, WORKER_KILL, START, ROLLING_RESTART, *[WORKER_KILL, BROKER_KILL, START] * 2]
MESSAGES, FAULT_COUNT, CHANGELOG_BYTES = 500_000, 20, 100e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=MESSAGES)
    parser.add_argument("--faults", type=int, default=FAULT_COUNT)
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave all logs")
    given, started = parser.parse_args(), time.monotonic()
    faults = list(itertools.islice(itertools.cycle(FAULTS), given.faults))
    stream = Stream(given.messages, 2 * len(faults))
    with ExitStack() as stack:
        folder = (given.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))).resolve()
        cluster = stack.enter_context(Cluster(folder / "kafka"))
        trial = stack.enter_context(Trial(cluster, folder, group_size=2, batch_bytes=2**20))
        trial.run(stream, faults, table("Faults", "fault", "seconds until all had caught up"))
        row = table(
            f"{stream.count:,} messages through {len(faults)} faults",
            "client",
            "workers",
            "faults that met a backlog",
            "went back to the last commit",
            "waiting changelog",
            "result",
        )
        for setup in trial.setups:
            size = setup.model_topic and setup.changelog_bytes(trial.client)
            counts = trial.backlogs[setup], setup.interruptions()
            changelog = f"{size / 1e6:,.0f} MB" if size else ""
            row(setup.kind, setup, *counts, changelog, "counts exact, each prediction once")
            if size is not None and stream.count >= MESSAGES:
                assert size > CHANGELOG_BYTES, "the changelog is too small to prove anything"
    print(f"\nIt took {time.monotonic() - started:.0f} seconds.")


if __name__ == "__main__":
    main()
