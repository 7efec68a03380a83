import json
import time
from contextlib import closing
from pathlib import Path

from kafka import KafkaAdminClient

from streamnb import load
from streamnb.consumers.checkpoints.checkpoint import Checkpoint
from streamnb.consumers.kafka.connection import ConnectionOptions
from tests.support.kafka import put


def test_a_stretch_of_a_topic_replays_like_a_log(replay, write, rows, broker, topic):
    with closing(ConnectionOptions(broker.bootstrap).connect()) as client:
        times = [1000 * (int(time.time()) - 400 + n) for n in range(301)]
        put(client, topic, [*rows[:300], b"{oops"], 2, times=times)
    kafka = ["--bootstrap", broker.bootstrap, "--topic", topic, "--json"]

    with closing(KafkaAdminClient(bootstrap_servers=broker.bootstrap)) as admin:
        groups = str(admin.list_groups())
        result = replay(*kafka, "--from=10", "--to=100", "--predictions=p", "--save=m")
        assert str(admin.list_groups()) == groups

    assert result.scores == replay(write(rows[20:200]), "--json").scores
    last = json.loads(Path("p").read_bytes().splitlines()[-1])
    assert (last["id"], last["topic"], last["partition"], last["offset"]) == (199, topic, 1, 99)
    assert Checkpoint.of(load("m")).offsets == {(topic, 0): 100, (topic, 1): 100}
    assert f"{topic}, partition 0, offset 150: JSON is malformed" in replay(*kafka).err
