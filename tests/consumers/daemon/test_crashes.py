"""Real processes, really killed, on a real broker: the benchmarks' scenarios, made small."""

import pytest

from tests.support import group_faults, lone_faults
from tests.support.kafka import CLIENTS, tickets
from tests.support.lone_faults import AT_RANDOM, RESTART

BATCH_BYTES = 20_000


@pytest.mark.parametrize(
    ("kind", "faults"),
    [
        ("kafka-python", ["journalled", "offsets staged", "checkpoint half saved"]),
        ("confluent", ["rejects written", "committing", AT_RANDOM]),
    ],
    ids=CLIENTS,
)
def test_a_lone_worker_is_killed(broker, kind, faults, tmp_path):
    lone_faults.survive(faults, broker, kind, tickets(6000), tmp_path, 3 * BATCH_BYTES)


def test_late_labels_through_kills(broker, tmp_path):
    faults = ["offsets staged", "checkpoint saved", "committed"]
    lone_faults.survive_with_late_labels(
        faults, broker, "kafka-python", 3000, tmp_path, BATCH_BYTES
    )


def test_a_broker_restart_is_ridden_out(new_broker, tmp_path):
    with new_broker() as broker:
        lone_faults.survive(
            [RESTART], broker, "kafka-python", tickets(10_000), tmp_path, BATCH_BYTES
        )


@pytest.mark.parametrize("kind", CLIENTS)
def test_a_group_outlives_a_corpse_and_a_zombie(broker, kind, tmp_path):
    faults = ["kill in a commit", "freeze in a commit"]
    group_faults.survive(
        faults, broker, kind, tickets(3000), tmp_path, BATCH_BYTES, timeout=2, size=1
    )
