"""How long a dead worker's open transaction holds up readers, on three stock brokers."""

import argparse
import tempfile
import time
from contextlib import ExitStack, closing

from benchmarks.timing import table
from streamnb.consumers.kafka.connection import ConnectionOptions
from streamnb.consumers.kafka.topics import ensure_topic
from tests.support.broker import Cluster

TRANSACTIONS, SECONDS_APART = 20, 0.5
"""Together they span the 10 seconds between the brokers' sweeps of expired transactions."""


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster(stack.enter_context(tempfile.TemporaryDirectory())))
        client = stack.enter_context(closing(ConnectionOptions(cluster.bootstrap).connect()))
        partitions = ensure_topic(client, "output", TRANSACTIONS).partitions
        writers = [stack.enter_context(closing(client.writer(f"w{p.number}"))) for p in partitions]
        opened, waits, started = {}, {}, time.monotonic()
        while len(waits) < TRANSACTIONS:
            number = len(opened)
            if number < TRANSACTIONS and time.monotonic() > started + number * SECONDS_APART:
                # To the brokers, a producer that goes no further is the same as a killed one.
                writers[number].send("output", [b"a"], None, [number])
                writers[number].flush()
                opened[partitions[number]] = time.monotonic()
            for partition, end in client.offsets(opened, "latest").items():
                if end:
                    waits.setdefault(partition, time.monotonic() - opened[partition])
            time.sleep(0.05)
    row = table("Seconds until readers go on", "open transactions", "shortest", "longest")
    row(TRANSACTIONS, f"{min(waits.values()):.1f}", f"{max(waits.values()):.1f}")


if __name__ == "__main__":
    main()
