"""One contract for the in-process topic and both clients on a real broker."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import UTC, datetime

import pytest
from kafka import KafkaAdminClient

from streamnb.consumers.kafka.client import Committed
from streamnb.consumers.kafka.connection import ConnectionOptions
from streamnb.consumers.kafka.partitioners import murmur2
from streamnb.consumers.kafka.range import read_range
from streamnb.consumers.kafka.topics import ensure_topic
from streamnb.consumers.stream.offsets import Partition
from streamnb.errors import Interrupted, Rebalanced, StreamnbError
from streamnb.support.packing import unpack
from tests.support.kafka import CLIENTS, eventually, on, put, records_of, values_of

FRESH = "metadata.max.age.ms=100"


@pytest.fixture
def opened():
    with ExitStack() as stack:
        yield lambda thing: stack.enter_context(closing(thing))


@pytest.fixture
def first(client, topic):
    """The only partition of a new topic."""
    return ensure_topic(client, topic, 1).partitions[0]


def test_topics_are_created_once_with_their_settings(client, topic):
    assert client.topic(topic) is None
    client.create_topic(topic, 3, {"retention.ms": "-1"})
    created = client.topic(topic)
    client.create_topic(topic, 5, {})
    assert client.topic(topic) == created
    assert (created.size, len(created.id)) == (3, 32)
    settings = client.topic_settings(topic)
    assert (settings["retention.ms"], settings["cleanup.policy"]) == ("-1", "delete")


def test_records_keep_their_key_value_and_time(client, topic, first, opened):
    now = int(time.time() * 1000)
    put(client, topic, [b"a", None, b""], keys=[None, b"k", b""], times=[now, now - 5, now + 5])
    reader = opened(client.reader())
    reader.assign({first: 0})
    records = eventually(lambda: reader.poll(0.1))[first]
    assert records.offsets.tolist() == [0, 1, 2]
    assert records.keys.tolist() == [None, b"k", b""]
    assert records.values.tolist() == [b"a", None, b""]
    assert records.times.tolist() == [now, now - 5, now + 5]
    assert client.offsets([first], (now + 2) / 1000) == {first: 2}
    assert client.offsets([first], now / 1000 + 60) == {first: 3}


def test_keys_choose_partitions_as_in_java(client, topic):
    keys = [b"id-%d" % n for n in range(40)]
    put(client, topic, keys, partitions=5, keys=keys)
    ends = client.offsets(client.topic(topic).partitions, "latest")
    assert ends == {p: sum(murmur2(key) % 5 == p.number for key in keys) for p in ends}


def test_records_and_offsets_commit_together(client, topic, first, opened):
    writer, reader = opened(client.writer(topic)), opened(client.reader(topic))
    reader.assign({first: 0})
    writer.send(topic, [b"a", b"b"])
    writer.stage(reader, {first: 7}, "mark")
    writer.flush()
    assert reader.poll(0.2) == {}
    assert client.committed(topic, [first], stable=False) == {}
    assert client.offsets([first], "latest") == {first: 0}
    assert client.offsets([first], "written") == {first: 2}
    threading.Timer(0.3, writer.commit).start()
    assert client.committed(topic, [first]) == {first: Committed(7, "mark")}
    assert eventually(lambda: reader.poll(0.1))[first].values.tolist() == [b"a", b"b"]
    eventually(lambda: not reader.poll(0.05) and reader.positions() == {first: 3})


def test_a_new_writer_fences_the_old_and_aborts_its_work(client, topic, first, opened):
    old, reader = opened(client.writer(topic)), opened(client.reader(topic))
    old.send(topic, [b"zombie"])
    old.stage(reader, {first: 1})
    old.flush()
    new = opened(client.writer(topic))
    with pytest.raises(Interrupted):
        old.commit()
    assert client.committed(topic, [first]) == {}
    new.send(topic, [b"alive"])
    new.commit()
    assert values_of(client, topic) == [b"alive"]


def test_a_long_transaction_keeps_each_partitions_order(client, topic, opened):
    ensure_topic(client, topic, 2)
    values = [b"%06d" % n * 20 for n in range(8000)]
    writer = opened(client.writer(topic))
    writer.send(topic, values, values, [n % 2 for n in range(8000)])
    writer.commit()
    records = records_of(client, topic)
    for number in (0, 1):
        mine = [record for record in records if int(record[0][:6]) % 2 == number]
        assert mine == [(value, value) for value in values[number::2]]


def test_a_record_that_the_broker_refuses_fails_the_commit(client, topic):
    ensure_topic(client, topic, 1, {"max.message.bytes": "2000"})
    with closing(client.writer(topic, timeout=3)) as writer, pytest.raises(StreamnbError) as caught:
        writer.send(topic, [b"small", bytes(5000), b"small"], None, [0] * 3)
        writer.commit()
    assert not isinstance(caught.value, Interrupted)
    assert values_of(client, topic) == []


@on("kafka-python")
def test_batches_are_split_for_a_topic_that_takes_only_small_ones(client, topic, opened):
    ensure_topic(client, topic, 1, {"max.message.bytes": "20000"})
    values = [b"%06d" % n * 20 for n in range(1000)]
    writer = opened(client.writer(topic))
    writer.send(topic, values, None, [0] * 1000)
    writer.commit()
    assert values_of(client, topic) == values


def test_closing_aborts(client, topic, first):
    with closing(client.writer(topic, timeout=300)) as writer:
        writer.send(topic, [b"dropped"])
        writer.flush()
    assert values_of(client, topic) == []


def test_an_oversize_record_is_a_lasting_error(client, topic, first):
    with closing(client.writer(topic)) as writer, pytest.raises(StreamnbError) as caught:
        writer.send(topic, [b"small", bytes(2**21)])
    assert not isinstance(caught.value, Interrupted)
    assert values_of(client, topic) == []


def test_offsets_commit_without_transactions(client, topic, first, opened):
    writer, reader = opened(client.writer()), opened(client.reader(topic))
    writer.send(topic, [b"a"])
    writer.stage(reader, {first: 1}, "mark")
    writer.commit()
    assert client.committed(topic, [first]) == {first: Committed(1, "mark")}
    assert values_of(client, topic) == [b"a"]


def test_a_deleted_offset_is_never_skipped(client, topic, first, opened):
    put(client, topic, [b"a", b"b", b"c"])
    client.delete_before({first: 2})
    assert client.offsets([first], "earliest") == {first: 2}
    reader = opened(client.reader())
    reader.assign({first: 1})
    with pytest.raises(Interrupted):
        eventually(lambda: reader.poll(0.1))


def test_a_paused_partition_resumes_where_it_was(client, topic, first, opened):
    put(client, topic, [b"a"])
    reader = opened(client.reader())
    reader.assign({first: 0})
    eventually(lambda: reader.poll(0.1))
    reader.pause(first, True)
    put(client, topic, [b"b"])
    assert reader.poll(0.2) == {}
    reader.pause(first, False)
    assert eventually(lambda: reader.poll(0.1))[first].values.tolist() == [b"b"]


def test_members_share_like_partitions_and_the_departed_are_fenced(client, topic, opened):
    topics = [topic, f"{topic}-labels"]
    for name in topics:
        put(client, name, [b"a"] * 8, partitions=4)
    assert not client.has_members(topic)
    one = opened(client.reader(topic, topics))
    everything = eventually(lambda: one.join(1))
    assert len(everything) == 8
    assert client.has_members(topic)
    one.assign(dict.fromkeys(everything, 1))
    assert {int(r.offsets[0]) for r in eventually(lambda: one.poll(0.1)).values()} == {1}

    two, shares = opened(client.reader(topic, topics)), []
    joining = threading.Thread(target=lambda: shares.append(eventually(lambda: two.join(5))))
    joining.start()
    with pytest.raises(Rebalanced):
        eventually(lambda: one.poll(0.1) and False)
    shares.append(eventually(lambda: one.join(5)))
    joining.join()
    assert sorted(shares[0] + shares[1]) == everything
    for share in shares:
        assert share == [Partition(name, p.number) for name in topics for p in share[:2]]

    writer = opened(client.writer(topic))
    writer.stage(one, {everything[0]: 1})
    writer.commit()
    one.close()
    with pytest.raises(Interrupted):
        writer.stage(one, {everything[0]: 2})
        writer.commit()


@on("kafka-python")
def test_a_member_waits_to_hear_of_all_its_topics(client, topic, first, opened):
    later = Partition(f"{topic}-labels", 0)
    member = opened(client.reader(topic, [topic, later.topic]))
    threading.Timer(0.5, client.create_topic, [later.topic, 1, {}]).start()
    assert eventually(lambda: member.join(5)) == [first, later]


@on("kafka-python")
def test_a_member_fetches_nothing_until_it_is_told_where_from(client, topic, opened):
    """The group's offsets have been deleted, so a fetch from there would fail."""
    put(client, topic, [b"a"] * 4, partitions=2)
    ends = dict.fromkeys(client.topic(topic).partitions, 2)
    opened(client.writer()).stage(opened(client.reader(topic)), dict.fromkeys(ends, 1))
    client.delete_before(ends)
    member = opened(client.reader(topic, [topic]))
    assert eventually(lambda: member.join(1)) == list(ends)
    with closing(client.reader(topic, [topic])) as other, ThreadPoolExecutor(1) as thread:
        joining = thread.submit(eventually, lambda: other.join(5))
        share = eventually(lambda: len(share := member.join(5) or []) == 1 and share)
        joining.result()
        member.assign(dict.fromkeys(share, 2))
    time.sleep(1)  # A heartbeat brings the news that the other has left.
    with pytest.raises(Rebalanced):
        member.poll(5)


def test_a_slow_join_ends_after_a_topic_has_grown(broker, topic, opened):
    client = opened(ConnectionOptions(broker.bootstrap, client_setting=[FRESH]).connect())
    first = ensure_topic(client, topic, 1).partitions[0]
    member = opened(client.reader(topic, [topic]))
    eventually(lambda: member.join(1))
    member.assign({first: 0})
    opened(KafkaAdminClient(bootstrap_servers=broker.bootstrap)).create_partitions({topic: 2})
    with pytest.raises(Rebalanced):
        eventually(lambda: member.poll(0))
    member.join(0)
    time.sleep(0.5)  # The join ends while nothing waits for it.
    assert len(eventually(lambda: member.join(1), 20)) == 2


@on("kafka-python")
def test_no_thread_outlives_a_writer_or_a_failed_connection(client, topic, first):
    before = set(threading.enumerate())
    with closing(client.writer()) as writer:
        writer.send(topic, [b"not flushed"])
    with socket.socket() as deaf, pytest.raises(Interrupted):
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        ConnectionOptions(address, client_setting=["bootstrap.timeout.ms=100"]).connect()
    eventually(lambda: set(threading.enumerate()) <= before, 10)


@on(*CLIENTS)
def test_a_write_to_a_partition_that_is_not_known_is_an_interruption(client, topic, first):
    with closing(client.writer(topic)) as writer, pytest.raises(Interrupted, match=topic):
        writer.send(topic, [b"a"], None, [1])
        writer.commit()


def test_a_range_is_read_in_time_order(connection, client, topic):
    start = int(time.time()) - 100
    times = [(start + n) * 1000 for n in range(30)]
    put(client, topic, [{"n": n} for n in range(30)], partitions=3, times=times)

    def numbers(*bounds):
        batches = read_range(connection, topic, *bounds)
        return [message["n"] for batch in batches for message in unpack(batch.messages)]

    assert numbers() == list(range(30))
    assert numbers("2", "4") == list(range(6, 12))
    iso = [datetime.fromtimestamp(start + n, UTC).isoformat() for n in (10, 20)]
    assert numbers(*iso) == list(range(10, 20))
    assert numbers("latest") == []
