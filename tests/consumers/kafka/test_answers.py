"""Answers that are stale, partial or from old brokers, which no healthy broker gives on demand."""

import threading
from contextlib import nullcontext
from types import SimpleNamespace
from unittest import mock

import pytest

from streamnb.consumers.kafka.client import MIN_IN_SYNC, Committed, Topic
from streamnb.consumers.kafka.confluent.reader import ConfluentReader
from streamnb.consumers.kafka.confluent.writer import ConfluentWriter
from streamnb.consumers.kafka.kafka_python.admin import KafkaPythonAdmin
from streamnb.consumers.kafka.remote.admin import Admin, TopicDescription
from streamnb.consumers.kafka.remote.client import RemoteClient
from streamnb.consumers.kafka.remote.error_codes import Code
from streamnb.consumers.kafka.topics import ensure_topic, find_topic
from streamnb.consumers.stream.clock import Clock
from streamnb.errors import Interrupted, StreamnbError

KAFKA_2_4, KAFKA_2_5 = {1: 11, 9: 6, 28: 2}, {1: 11, 9: 7, 28: 3}
KAFKA_3_7, NO_TRANSACTIONS = KAFKA_2_5 | {68: 0}, {1: 6, 9: 3}
TOPIC = Topic("t", "", 2, 3)
FIRST, SECOND = BOTH = TOPIC.partitions
FOUND, MISSING = TopicDescription(3, TOPIC, {0: 3, 1: 3}), TopicDescription(3, None, {})


class InstantClock(Clock):
    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


def answering(kind):
    def answer(self, *question, **_):
        self.asked.append((kind, *question))
        answers = self.answers[kind]
        return answers.pop(0) if answers[1:] else answers[0]

    return answer


class ScriptedAdmin(Admin):
    def __init__(self, versions, answers, asked):
        self.versions, self.answers, self.asked = versions, answers, asked

    describe_topic, create_topic = answering("describe"), answering("create")
    topic_settings, list_offsets = answering("settings"), answering("offsets")
    delete_before, committed = answering("delete"), answering("committed")
    has_members = answering("members")

    def close(self):
        pass


class Scripted(RemoteClient):
    """Gives each kind of question's answers in turn, and then the last for ever."""

    def __init__(self, versions=KAFKA_3_7, **answers):
        self.clock, self.asked = InstantClock(), []
        self.answers = {"describe": [FOUND], "offsets": [dict.fromkeys(BOTH, 0)]} | answers
        super().__init__("here:9092", ScriptedAdmin(versions, self.answers, self.asked))

    _writer, reader, translating = answering("writer"), answering("reader"), nullcontext


@pytest.mark.parametrize(
    ("kind", "partial", "whole", "ask", "expected"),
    [
        (
            "offsets",
            {FIRST: 1},
            {FIRST: 1, SECOND: 2},
            lambda client: client.offsets(BOTH, "latest"),
            {FIRST: 1, SECOND: 2},
        ),
        (
            "committed",
            {FIRST: Committed(1, "")},
            {FIRST: Committed(1, ""), SECOND: Committed(-1, "")},
            lambda client: client.committed("g", BOTH),
            {FIRST: Committed(1, "")},
        ),
        ("delete", [FIRST], BOTH, lambda c: c.delete_before(dict.fromkeys(BOTH, 1)), None),
        ("settings", {}, {"a": "b"}, lambda client: client.topic_settings("t"), {"a": "b"}),
    ],
)
def test_a_partial_answer_is_asked_for_again(kind, partial, whole, ask, expected):
    assert ask(Scripted(**{kind: [partial, partial, whole]})) == expected
    with pytest.raises(Interrupted, match=r"t\[1\]|empty"):
        ask(Scripted(**{kind: [partial]}))


@pytest.mark.parametrize("numbers", [[], [1], [0, 2]])
def test_a_description_that_lacks_partitions_is_no_topic(numbers):
    with pytest.raises(Interrupted, match="leaves out partitions"):
        TopicDescription.of(3, "t", "", [(number, 3, 3) for number in numbers])


@pytest.mark.parametrize(
    "ask",
    [
        lambda admin: admin.committed("g", [FIRST], True),
        lambda admin: admin.topic_settings("t"),
        lambda admin: admin.has_members("g"),
    ],
)
def test_kafka_python_drops_no_error_code(ask):
    failed = SimpleNamespace(error_code=Code.UNKNOWN_TOPIC_OR_PARTITION, partition_index=0)
    topics = [SimpleNamespace(name="t", partitions=[failed])]
    answer = SimpleNamespace(
        error_code=0, node_id=0, topics=topics, results=[failed], groups=[failed]
    )
    with pytest.raises(Exception, match="UnknownTopicOrPartition"):
        ask(
            KafkaPythonAdmin(
                SimpleNamespace(_manager=SimpleNamespace(run=lambda _: answer), api_versions=dict)
            )
        )


def test_a_topic_is_missing_only_if_it_stays_so():
    client = Scripted(describe=[MISSING, MISSING, FOUND, MISSING, FOUND, MISSING])
    assert find_topic(client, "t") == TOPIC
    assert client.topic("t") == TOPIC
    with pytest.raises(StreamnbError, match="topic t does not exist"):
        find_topic(client, "t")
    assert client.clock.now < 6


def test_a_topic_that_exists_needs_no_right_to_create_it():
    client = Scripted(describe=[MISSING, FOUND], create=[(Code.TOPIC_AUTHORIZATION_FAILED, "no")])
    assert ensure_topic(client, "t", 2) == TOPIC


def test_optional_settings_are_given_up_one_after_another():
    refusals = [(Code.POLICY_VIOLATION, ""), (Code.INVALID_CONFIG, ""), (0, "")]
    client = Scripted(describe=[MISSING, FOUND], create=refusals, settings=[{MIN_IN_SYNC: "5"}])
    ensure_topic(client, "t", 2, {"needed": "1"}, like=TOPIC, tuning={"nice": "1"})
    assert [question[3:] for question in client.asked if question[0] == "create"] == [
        ({"needed": "1", MIN_IN_SYNC: "3", "nice": "1"}, 3),
        ({"needed": "1", MIN_IN_SYNC: "3"}, 3),
        ({"needed": "1"}, 3),
    ]


def test_brokers_are_judged_by_what_they_can_do():
    with pytest.raises(StreamnbError, match=r"cannot fence.*Kafka 2\.5 or later") as caught:
        Scripted(KAFKA_2_4)
    assert not isinstance(caught.value, Interrupted)
    assert Scripted(KAFKA_2_5, writer=["a writer"]).writer("id") == "a writer"
    limited = Scripted(NO_TRANSACTIONS, writer=["a writer"])
    assert limited.writer() == "a writer"
    with pytest.raises(StreamnbError, match="--at-least-once"):
        limited.writer("id")


@pytest.mark.parametrize(
    ("versions", "needed", "kind", "cause"),
    [
        (KAFKA_2_5, "4", StreamnbError, "min.insync.replicas=4 but a replication factor of 3"),
        (KAFKA_3_7, "4", Interrupted, "t[1]: 2 of its 3 replicas are in sync"),
        (KAFKA_2_5, "3", Interrupted, "min.insync.replicas is 3"),
    ],
)
def test_a_stalled_write_names_too_few_replicas(versions, needed, kind, cause):
    short = FOUND._replace(in_sync={0: 3, 1: 2})
    client = Scripted(versions, describe=[short], settings=[{MIN_IN_SYNC: needed}])
    with pytest.raises(StreamnbError) as caught:
        client.check_topics(["t"], replicas=True)
    assert type(caught.value) is kind
    assert cause in str(caught.value)


def test_librdkafka_is_not_trusted_to_time_out_when_it_sends_offsets():
    producer, released = mock.Mock(), threading.Event()
    producer.send_offsets_to_transaction = lambda *_: released.wait(60)
    writer = ConfluentWriter(Scripted(), producer, True, 0.01)
    with pytest.raises(TimeoutError):
        writer.stage(ConfluentReader(Scripted(), mock.Mock(), ()), {FIRST: 1})
    released.set()


def test_an_assignment_that_comes_while_librdkafka_closes_is_ignored():
    consumer = mock.Mock()
    reader = ConfluentReader(Scripted(), consumer, ["t"])
    consumer.consumer_group_metadata.side_effect = RuntimeError("not available")
    consumer.close = lambda: consumer.subscribe.call_args.kwargs["on_assign"](consumer, [])
    reader.close()
    assert reader.join(0) is None
