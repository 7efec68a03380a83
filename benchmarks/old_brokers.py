"""The oldest Kafka that is supported, and the release before it, as real brokers."""

import argparse
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from benchmarks import group
from benchmarks.timing import table
from streamnb.consumers.kafka.client import MIN_IN_SYNC
from streamnb.consumers.kafka.connection import ConnectionOptions
from streamnb.consumers.kafka.topics import ensure_topic
from streamnb.errors import Interrupted, StreamnbError
from tests.support.broker import SINGLE_NODE, Server, free_port, jars
from tests.support.kafka import CLIENTS, daemon, eventually, new_name, put, tickets

REFUSED, OLDEST = "2.4.1", "2.5.1"
_LOGGER = ("org.slf4j", "slf4j-simple", "1.7.30")


class ZooKeeper(Server):
    main_class = "org.apache.zookeeper.server.ZooKeeperServerMain"
    ready_line = b"binding to port"


class OldBroker(Server):
    ready_line = b"] started\n"


@contextmanager
def old_broker(version):
    libraries, keeper, address = jars(version, _LOGGER), free_port(), f"127.0.0.1:{free_port()}"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        keeper_settings = {
            "dataDir": folder / "zookeeper",
            "clientPortAddress": "127.0.0.1",
            "clientPort": keeper,
            "admin.enableServer": "false",  # It would listen on every address.
        }
        settings = SINGLE_NODE | {
            "zookeeper.connect": f"127.0.0.1:{keeper}",
            "listeners": f"PLAINTEXT://{address}",
            "log.dirs": folder / "data",
        }
        with (
            ZooKeeper(folder / "zookeeper", libraries, keeper_settings),
            OldBroker(folder / "kafka", libraries, settings) as broker,
        ):
            broker.bootstrap = address
            yield broker


def lasting_error(call):
    with pytest.raises(StreamnbError) as caught:
        call()
    assert not isinstance(caught.value, Interrupted), caught.value
    return str(caught.value)


def fences_a_departed_member(client):
    put(client, topic := new_name(), [b"a"])
    with closing(client.reader(topic, [topic])) as member, closing(client.writer(topic)) as writer:
        (partition,) = eventually(lambda: member.join(1))
        writer.stage(member, {partition: 0})
        writer.commit()
        member.close()
        with pytest.raises(Interrupted):
            writer.stage(member, {partition: 1})
            writer.commit()
    assert client.committed(topic, [partition])[partition].offset == 0


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    row = table("Old brokers", "Kafka", "client", "trial", "result")
    with old_broker(REFUSED) as broker:
        for kind in CLIENTS:
            connect = ConnectionOptions(broker.bootstrap, kind).connect
            row(REFUSED, kind, "connecting", lasting_error(connect))
    with old_broker(OLDEST) as broker:
        for kind in CLIENTS:
            connection = ConnectionOptions(broker.bootstrap, kind)
            with closing(connection.connect()) as client:
                fences_a_departed_member(client)
                row(OLDEST, kind, "a departed member's commit", "refused")
                faults = ["kill in a commit", "freeze in a commit"]
                group.survive(faults, broker, kind, tickets(3000), broker.folder, 20_000, 2, 1)
                row(OLDEST, kind, "a group through a kill and a freeze", "exactly once")
                put(client, topic := new_name(), tickets(5))
                ensure_topic(client, f"{topic}-out", 1, {MIN_IN_SYNC: "2"})
                stopped = lasting_error(daemon(connection, topic, broker.folder / topic).run)
                row(OLDEST, kind, "an output that takes no writes", stopped)


if __name__ == "__main__":
    main()
