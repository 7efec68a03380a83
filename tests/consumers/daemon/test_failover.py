"""Three real brokers with Kafka's stock settings."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from streamnb.consumers.kafka.client import MIN_IN_SYNC
from streamnb.consumers.kafka.connection import ConnectionOptions
from streamnb.consumers.kafka.topics import ensure_topic, find_topic
from tests.support.failover import START, Stream, Trial
from tests.support.kafka import CLIENTS

pytestmark = pytest.mark.xdist_group("three brokers")


@pytest.mark.parametrize("kind", CLIENTS)
def test_topics_that_workers_create_together_are_found_and_replicated(cluster, kind, topic, caplog):
    def create_all(_):
        with closing(ConnectionOptions(cluster.bootstrap, kind).connect()) as client:
            return [ensure_topic(client, f"{topic}-{n}", 2, like=source) for n in range(5)]

    with closing(ConnectionOptions(cluster.bootstrap, kind).connect()) as client:
        client.create_topic(topic, 1, {MIN_IN_SYNC: "2"}, 3)
        source = find_topic(client, topic)
        with ThreadPoolExecutor(3) as threads:
            first, *others = threads.map(create_all, range(3))
        assert others == [first, first]
        assert {created.replicas for created in first} == {3}
        assert {client.topic_settings(created.name)[MIN_IN_SYNC] for created in first} == {"2"}
        assert "replication factor" not in caplog.text

        client.create_topic(f"{topic}-fragile", 1, {})
        ensure_topic(client, f"{topic}-fragile", 1, like=source)
        assert f"{topic}-fragile has a replication factor of 1, and {topic} has 3" in caplog.text


@pytest.mark.parametrize("kind", CLIENTS)
def test_a_silent_broker_first_in_the_list_does_not_prevent_connecting(cluster, kind, topic):
    # Unlike a dead process, a dead machine refuses nothing.
    cluster.nodes[0].process.send_signal(signal.SIGSTOP)
    try:
        client = ConnectionOptions(cluster.bootstrap, kind).connect()
    finally:
        cluster.nodes[0].process.send_signal(signal.SIGCONT)
    with closing(client):
        assert client.topic(topic) is None


def test_workers_run_and_start_through_the_death_of_a_broker(cluster, tmp_path, topic):
    """The first broker in the list dies. Each lone worker restarts, and each group gains one."""
    with Trial(cluster, tmp_path, group_size=1, batch_bytes=50_000) as trial:
        # These clients learn of a controller and of coordinators, some of which then die.
        connection = ConnectionOptions(cluster.bootstrap, "kafka-python")
        clients = [trial.enter_context(closing(connection.connect())) for _ in range(6)]

        def ask_about(name):
            for number, client in enumerate(clients):
                assert not client.has_members(f"{topic}-{number}")
                client.create_topic(f"{topic}-{number}-{name}", 1, {}, 2)

        ask_about("before")
        trial.run(Stream(4000, parts=2), [START])
        ask_about("after")

        # This client has not heard of the broker that comes back, and leads a new partition.
        late = trial.enter_context(closing(connection.connect()))
        cluster.nodes[0].start()
        clients[0].create_topic(topic, 3, {}, 3)
        assert len(late.offsets(find_topic(late, topic).partitions, "latest")) == 3
