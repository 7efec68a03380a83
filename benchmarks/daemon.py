"""`streamnb run` on a real broker, beside the loops that people write by hand."""

import itertools
import json
import logging
import pickle
import tempfile
import time
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from benchmarks.timing import (
    Timing,
    rate,
    read_set,
    replay,
    run_parts,
    side_by_side,
    table,
    write_log,
)
from streamnb.consumers import Daemon
from streamnb.consumers.kafka.confluent import client as confluent
from streamnb.consumers.kafka.connection import ConnectionOptions
from streamnb.consumers.kafka.kafka_python import client as kafka_python
from streamnb.consumers.options.model import DEFAULT_MODEL
from streamnb.consumers.pipeline.garbage import collecting_rarely
from tests.support.broker import Broker
from tests.support.kafka import fill, new_name

SETS = ["sms_spam", "ag_news_test", "banking77"]
MESSAGES = {"kafka-python": 200_000, "confluent": 1_000_000}
PARTITIONS = 4


@contextmanager
def scratch_broker(**settings):
    with (
        tempfile.TemporaryDirectory() as folder,
        Broker(Path(folder, "kafka"), **settings) as broker,
    ):
        yield broker, Path(folder)


def numbered(rows, count):
    """`rows` over and over, each with an id of its own."""
    return ({"id": number, **row} for number, row in zip(range(count), itertools.cycle(rows)))


def _since(wall, cpu, result=None):
    return Timing(time.perf_counter() - wall, time.process_time() - cpu, result)


def plain_loop(bootstrap, topic, count):
    """The usual way: kafka-python's defaults, river, a pickle now and then, and auto-commit."""
    from kafka import KafkaConsumer, KafkaProducer
    from river import feature_extraction, naive_bayes

    model = feature_extraction.BagOfWords() | naive_bayes.MultinomialNB()
    output = fill(bootstrap, new_name(), [])
    settings = {"bootstrap_servers": bootstrap, "auto_offset_reset": "earliest"}
    with (
        KafkaConsumer(topic, group_id=new_name(), **settings) as consumer,
        KafkaProducer(bootstrap_servers=bootstrap) as producer,
    ):
        first = next(consumer)
        started = time.perf_counter(), time.process_time()
        for done, record in enumerate(itertools.chain([first], consumer), 1):
            message = json.loads(record.value)
            prediction = {"id": message["id"], "prediction": model.predict_one(message["text"])}
            producer.send(output, json.dumps(prediction).encode(), record.key)
            model.learn_one(message["text"], message["label"])
            if done % 10_000 == 0:
                pickle.dumps(model)
            if done == count:
                producer.flush()
                return _since(*started)
    return None


def copy_loop(kind, bootstrap, topic, output, is_done, partitions=PARTITIONS):
    """The least that an exactly-once job does: copy records and commit, with streamnb's settings.

    `is_done` is asked between batches, with the number copied.
    """
    copy = _copy_with_confluent if kind == "confluent" else _copy_with_kafka_python
    batches = copy(bootstrap, topic, output, new_name(), range(partitions))
    copied = next(batches)
    started = time.perf_counter(), time.process_time()
    with closing(batches), collecting_rarely():
        while not is_done(copied):
            copied += next(batches)
        return _since(*started)


def _copy_with_kafka_python(bootstrap, topic, output, group, numbers):
    from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition

    common = kafka_python.COMMON | {"bootstrap_servers": bootstrap}
    with (
        KafkaConsumer(group_id=group, **common, **kafka_python.CONSUMER) as consumer,
        KafkaProducer(transactional_id=group, **common, **kafka_python.PRODUCER) as producer,
    ):
        consumer.assign([TopicPartition(topic, number) for number in numbers])
        for partition in consumer.assignment():
            consumer.seek(partition, 0)
        producer.init_transactions()
        yield 0
        while True:
            if polled := consumer.poll(100):
                producer.begin_transaction()
                for record in itertools.chain(*polled.values()):
                    producer.send(output, record.value, record.key, partition=record.partition)
                producer.flush()
                ends = {
                    p: OffsetAndMetadata(run[-1].offset + 1, "", -1) for p, run in polled.items()
                }
                producer.send_offsets_to_transaction(ends, consumer.group_metadata())
                producer.commit_transaction()
            yield sum(map(len, polled.values()))


def _copy_with_confluent(bootstrap, topic, output, group, numbers):
    from confluent_kafka import Consumer, Producer, TopicPartition

    common = {"bootstrap.servers": bootstrap, "socket.nagle.disable": True}
    producer = Producer(common | confluent.PRODUCER | {"transactional.id": group})
    settings = common | confluent.CONSUMER | {"group.id": group, "enable.partition.eof": False}
    with closing(Consumer(settings)) as consumer:
        producer.init_transactions()
        producer.list_topics(output)
        yield 0
        consumer.assign([TopicPartition(topic, number, 0) for number in numbers])
        while True:
            first = consumer.poll(0.1)
            records = [] if first is None else [first, *consumer.consume(50_000, 0)]
            if records:
                producer.begin_transaction()
                for record in records:
                    producer.produce(output, record.value(), record.key(), record.partition())
                ends = consumer.position(consumer.assignment())
                producer.send_offsets_to_transaction(ends, consumer.consumer_group_metadata())
                producer.commit_transaction()
            yield len(records)


def run_daemon(kind, bootstrap, topic, **settings):
    """Timed from when it starts reading to its last commit. The result is its last status."""
    started, timings = [], []

    def note_the_start(record):
        if record.getMessage().startswith("Reading"):
            started[:] = time.perf_counter(), time.process_time()

    log = logging.getLogger("streamnb")
    log.setLevel(logging.INFO)
    log.addFilter(note_the_start)
    with tempfile.TemporaryDirectory() as state:
        connection, output = ConnectionOptions(bootstrap, kind), new_name()
        daemon = Daemon(
            connection, topic=topic, output=output, state=state, until_end=True, **settings
        )
        daemon.observers.append(lambda *_: timings.append(_since(*started)))
        status = daemon.run()
    log.removeFilter(note_the_start)
    return timings[-1]._replace(result=status)


def speed(data):
    row = table(
        "`streamnb run` with an output topic, in messages a second",
        *("set", "client", "model", "run", "plain loop", "times that", "bare copy", "of that"),
        *("replay", "limit", "of the limit"),
    )
    with scratch_broker() as (broker, folder):
        for name in SETS:
            rows, plain = read_set(data, name), None
            for kind, count in MESSAGES.items():
                topic = fill(broker.bootstrap, new_name(), numbered(rows, count))
                log = write_log(folder / "log.jsonl", numbered(rows, count))
                plain = plain or 10_000 / plain_loop(broker.bootstrap, topic, 10_000).wall
                output = fill(broker.bootstrap, new_name(), [])
                models = ["multinomial", DEFAULT_MODEL]
                copy, *runs = side_by_side(
                    partial(copy_loop, kind, broker.bootstrap, topic, output, count.__le__),
                    *(partial(run_daemon, kind, broker.bootstrap, topic, model=m) for m in models),
                    repeats=3,
                )
                for model, run in zip(models, runs, strict=True):
                    replayed = replay(log, "--model", model)
                    assert run.result.learned == replayed.result["learned"] == count
                    limit = copy.wall + replayed.wall
                    row(
                        *(name, kind, model, rate(count, run)),
                        *(f"{plain:,.0f}", f"{count / run.wall / plain:.0f}x"),
                        *(rate(count, copy), f"{copy.wall / run.wall:.0%}"),
                        *(
                            rate(count, replayed),
                            f"{count / limit:,.0f}",
                            f"{limit / run.wall:.0%}",
                        ),
                    )


if __name__ == "__main__":
    run_parts(__doc__, speed)
