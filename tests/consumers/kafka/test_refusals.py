"""Topics, records and groups that a real broker treats specially: each works, or stops clearly."""

import time
from contextlib import closing, suppress

import pytest
from confluent_kafka import Consumer
from kafka import KafkaAdminClient
from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecordBatchBuilder

from streamnb.consumers.kafka.connection import ConnectionOptions
from streamnb.consumers.kafka.topics import ensure_topic
from streamnb.consumers.stream.offsets import Partition
from streamnb.errors import Interrupted, StreamnbError
from tests.support.kafka import CLIENTS, daemon, eventually, on, put, records_of, tickets, values_of

pytestmark = on(*CLIENTS)


def test_a_transaction_marker_that_compaction_emptied_is_passed(client, broker, topic):
    eager = {"delete.retention.ms": "0", "min.cleanable.dirty.ratio": "0", "segment.ms": "1"}
    ensure_topic(client, topic, 1, {"cleanup.policy": "compact", **eager})

    def has_empty_marker():
        put(client, topic, [b"new"], keys=[b"k"])  # The cleaner runs only after more is written.
        time.sleep(0.2)
        with suppress(FileNotFoundError):  # The cleaner swaps segments.
            segments = (broker.folder / "data" / f"{topic}-0").glob("*.log")
            batches = [batch for path in segments for batch in MemoryRecords(path.read_bytes())]
            return any(batch.is_control_batch and not list(batch) for batch in batches)

    with closing(client.writer(topic)) as writer:
        writer.send(topic, [b"old"], [b"k"])
        writer.flush()
        client.writer(topic).close()  # Its abort is then all that the producer's new epoch wrote.
    eventually(has_empty_marker)
    assert set(records_of(client, topic)) == {(b"k", b"new")}


def test_a_header_key_that_is_not_utf_8_is_no_obstacle(client, broker, topic, monkeypatch):
    class Latin1(str):
        def encode(self, *_):
            return super().encode("latin-1")

    append = DefaultRecordBatchBuilder.append

    def with_headers(self, offset, timestamp, key, value, headers):
        return append(self, offset, timestamp, key, value, [(Latin1("clé"), b"1"), ("b", None)])

    with (
        monkeypatch.context() as patch,
        closing(ConnectionOptions(broker.bootstrap).connect()) as writing,
    ):
        patch.setattr(DefaultRecordBatchBuilder, "append", with_headers)
        put(writing, topic, [b"a", b"b", b"c"])
    assert b"cl\xe9" in next((broker.folder / "data" / f"{topic}-0").glob("*.log")).read_bytes()
    assert values_of(client, topic) == [b"a", b"b", b"c"]


def test_a_damaged_record_stops_the_reader_at_its_offset(client, broker, topic):
    put(client, topic, [b"sound"])
    put(client, topic, [b"damaged"])
    with next((broker.folder / "data" / f"{topic}-0").glob("*.log")).open("r+b") as segment:
        segment.seek(segment.read().index(b"damaged"))
        segment.write(b"D")
    with pytest.raises(StreamnbError, match=rf"{topic}\[0\] at offset 1") as caught:
        values_of(client, topic)
    assert not isinstance(caught.value, Interrupted)


@pytest.mark.parametrize("transactional", [True, False])
def test_a_keyless_record_for_a_compacted_topic_is_a_lasting_error(client, topic, transactional):
    ensure_topic(client, topic, 1, {"cleanup.policy": "compact"})
    with (
        closing(client.writer(topic if transactional else None)) as writer,
        pytest.raises(StreamnbError, match=f"{topic}.*compacted.*key") as caught,
    ):
        writer.send(topic, [b"a", b"b", b"c"], [b"k", None, b"k"], [0] * 3)
        writer.commit()
    assert not isinstance(caught.value, Interrupted)


def test_a_group_of_the_new_consumer_protocol_has_members(client, connection, topic, state):
    put(client, topic, tickets(5))
    settings = {"bootstrap.servers": connection.bootstrap, "enable.auto.commit": False}
    with closing(Consumer(settings | {"group.id": topic, "group.protocol": "consumer"})) as other:
        other.subscribe([topic])
        eventually(lambda: other.poll(0.05) or other.assignment())
        with pytest.raises(StreamnbError, match=f"other consumers are in group {topic}"):
            daemon(connection, topic, state, group=topic).run()
    assert client.committed(topic, [Partition(topic, 0)]) == {}
    assert not client.has_members(topic)


@pytest.mark.parametrize("transactional", [True, False])
@pytest.mark.parametrize("written_before", [True, False])
def test_a_write_to_a_missing_topic_names_it_and_does_not_create_it(
    client, broker, topic, transactional, written_before
):
    with closing(client.writer(topic if transactional else None)) as writer:
        if written_before:
            ensure_topic(client, topic, 1)
            writer.send(topic, [b"a"], None, [0])
            writer.commit()
            with closing(KafkaAdminClient(bootstrap_servers=broker.bootstrap)) as admin:
                admin.delete_topics([topic])
            eventually(lambda: client.topic(topic) is None)
        with pytest.raises(Interrupted, match=f"topic {topic} does not exist"):
            writer.send(topic, [b"b"], None, [0])
            writer.commit()
    assert client.topic(topic) is None


def test_an_invalid_topic_setting_is_a_lasting_error(client, topic):
    with pytest.raises(StreamnbError, match=r"segment\.bytes") as caught:
        ensure_topic(client, topic, 1, {"segment.bytes": "1"})
    assert not isinstance(caught.value, Interrupted)


def test_tuning_that_the_cluster_refuses_is_dropped(client, topic):
    ensure_topic(client, topic, 1, {"retention.ms": "-1"}, tuning={"segment.bytes": "1"})
    assert client.topic_settings(topic)["retention.ms"] == "-1"
