"""A state folder and a model topic as format 1 wrote them. They are never to be regenerated.

Each comes with its cluster, and has the same generated history. Messages came ten at a time: four
labelled, three labelled late and three left waiting. After the first ten came an early label for
message 29 and a clean stop; then a wrong label for message 7, which was rolled back; then ten more
messages and a crash. Two bad messages were among them.
"""

import base64
import json
import tarfile

import pytest

from streamnb import load
from streamnb.consumers.daemon.rollback import roll_back_group, roll_back_state
from streamnb.consumers.kafka import memory
from streamnb.consumers.kafka.client import Committed
from streamnb.consumers.stream.offsets import Partition
from tests.support.kafka import (
    assert_same_model,
    daemon,
    export_model,
    ids_of,
    learned_from,
    objects_of,
    on,
    put,
    rejects_in,
)
from tests.support.paths import FORMAT_1

pytestmark = on("memory")

JOINING = {"labels_topic": "labels", "label_wait": "36500d"}


@pytest.fixture
def unpack(client, tmp_path):
    """Puts an archive's folder in `tmp_path` and its topics on the cluster."""

    def record(time, key, value):
        key, value = (text and base64.b64decode(text) for text in (key, value))
        return memory._StoredRecord(time, key, value, memory._Transaction("committed"))

    def unpack(name):
        with tarfile.open(FORMAT_1 / f"{name}.tar.gz") as tar:
            tar.extraction_filter = getattr(tarfile, "data_filter", None)
            tar.extractall(tmp_path)
        cluster = json.loads((tmp_path / "cluster.json").read_bytes())
        for topic, held in cluster["topics"].items():
            client.create_topic(topic, len(held["partitions"]), held["settings"])
            client.topics[topic] = client.topic(topic)._replace(id=held["id"])
            for partition, log in zip(
                client.topic(topic).partitions, held["partitions"], strict=True
            ):
                client.logs[partition] = [each and record(*each) for each in log["records"]]
                client.starts[partition] = log["earliest"]
        for group, topic, number, *committed in cluster["group_offsets"]:
            client.group_offsets[group, Partition(topic, number)] = Committed(*committed)
        facts = json.loads((tmp_path / "facts.json").read_bytes())
        return facts["messages"], facts["first_stop"]

    return unpack


def go_on(client, messages):
    """Ten more messages, the missing labels and a correction. Returns what is then learned."""
    corrected = [messages[0] | {"label": "corrected"}, *messages[1:]]
    late = [{"id": n, "label": corrected[n]["label"]} for n in (0, 7, 8, 9, 17, 18, 19)]
    rest = [*messages[20:29], messages[29] | {"label": None}]
    for topic, events in (("tickets", rest), ("labels", late)):
        put(client, topic, events, keys=[b"%d" % event["id"] for event in events])
    return learned_from(corrected)


def test_a_state_folder_still_resumes_and_rolls_back(connection, client, state, unpack):
    messages, first_stop = unpack("state-folder")
    expected = go_on(client, messages)
    daemon(connection, "tickets", state, **JOINING).run()
    assert_same_model(load(state / "model.snb"), expected)
    assert ids_of(client, "tickets-out") == list(range(30))
    assert len(rejects_in(state)) == 2
    roll_back_state(state, first_stop)
    assert_same_model(load(state / "model.snb"), learned_from(messages[:7]))


def test_a_model_topic_still_resumes_and_rolls_back(connection, client, unpack):
    messages, first_stop = unpack("model-topic")
    assert_same_model(export_model(client, "model"), learned_from(messages[:7] + messages[10:17]))
    expected = go_on(client, messages)
    daemon(connection, "tickets", group="g", model_topic="model", **JOINING).run()
    assert_same_model(export_model(client, "model"), expected)
    assert ids_of(client, "tickets-out") == list(range(30))
    assert len(objects_of(client, "model.rejected")) == 2
    roll_back_group(client, "model", first_stop)
    assert_same_model(export_model(client, "model"), learned_from(messages[:7]))
