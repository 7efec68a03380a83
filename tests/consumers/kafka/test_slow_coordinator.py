"""A real broker that answers late."""

import signal
import subprocess
import sys

# It runs apart from pytest, since a failed assertion in librdkafka aborts the process.
PAUSED_BROKER = """
import os, signal, sys, threading
from contextlib import closing
from streamnb.consumers.kafka.connection import ConnectionOptions

bootstrap, group, broker = sys.argv[1], sys.argv[2], int(sys.argv[3])
with closing(ConnectionOptions(bootstrap, "confluent").connect()) as client:
    client.has_members(group + "-first")
    os.kill(broker, signal.SIGSTOP)
    threading.Timer(3.6, os.kill, (broker, signal.SIGCONT)).start()
    print(client.has_members(group))
"""


def test_a_coordinator_that_is_found_after_an_attempt_ended_is_asked_again(broker, topic):
    arguments = [broker.bootstrap, topic, str(broker.process.pid)]
    try:
        done = subprocess.run(
            [sys.executable, "-c", PAUSED_BROKER, *arguments], capture_output=True, text=True
        )
    finally:
        broker.process.send_signal(signal.SIGCONT)
    assert (done.returncode, done.stdout) == (0, "False\n"), done.stderr
