"""The changelog of a group's waiting messages."""

from contextlib import closing

import pytest

from streamnb.consumers.daemon.group import changelog
from streamnb.consumers.daemon.group.changelog import read_changes, write_changes
from streamnb.consumers.kafka.topics import ensure_topic
from streamnb.errors import StreamnbError
from tests.support.kafka import on, put


def write(client, topic, changes):
    partitions = ensure_topic(client, topic, 3).partitions
    with closing(client.writer(topic)) as writer:
        write_changes(writer, topic, changes)
        writer.commit()
    return partitions


def test_changes_come_back_whole_however_partitions_interleave(client, topic, small_steps):
    changes = [(n % 3, bytes([n]) * size) for n, size in enumerate([2_000_000, 900_000, 5] * 4)]
    changes += [(n, bytes([n]) * 1_900_000) for n in range(3)]
    partitions = write(client, topic, changes)
    assert sorted(read_changes(client, partitions)) == sorted(data for _, data in changes)


@on("memory")
def test_trimming_may_cut_into_the_oldest_change(client, topic, monkeypatch):
    monkeypatch.setattr(changelog, "_FRAGMENT_BYTES", 2)
    partitions = write(client, topic, [(0, b"oldest"), (0, b"kept")])
    client.delete_before({partitions[0]: 1})
    assert list(read_changes(client, partitions)) == [b"kept"]


@on("memory")
@pytest.mark.parametrize("record", [b"\x02end", b"\x01start", b"stray", None])
def test_any_other_gap_is_an_error(client, topic, record):
    partitions = write(client, topic, [(0, b"whole")])
    put(client, topic, [record])
    with pytest.raises(StreamnbError, match=r"\[0\] has lost records"):
        list(read_changes(client, partitions))
