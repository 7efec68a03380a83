"""The daemon's peak memory on input that is small in bytes and large in what it makes."""

import json
import random
import resource

from benchmarks.daemon import numbered, scratch_broker
from benchmarks.timing import process, read_set, run_parts, table
from streamnb import load
from tests.support.kafka import CLIENTS, fill, new_name

ADDRESS_SPACE = 4 * 2**30


def run(broker, topic, *flags):
    given = "--bootstrap", broker.bootstrap, "--topic", topic, "--output", new_name()
    return process("-m", "streamnb", "run", *given, "--until-end", "--quiet", *flags)


def numbers(count, fields=40, classes=100):
    chance = random.Random(0)
    for number in range(count):
        label = number % classes
        values = {f"n{at}": chance.randrange(10) + label * at % 7 for at in range(fields)}
        yield {"id": number, **values, "label": f"class {label}"}


def backlog(data):
    """Labelled messages all wait in case of a correction, and then each gets one, in any order."""
    sets = {
        "9,000 of 40 numbers, 100 classes": list(numbers(9000)),
        "60,000 of banking77": list(numbered(read_set(data, "banking77"), 60_000)),
    }
    columns = "no join", "one worker", "a group of one"
    row = table("A backlog with `--labels-topic`: peak MB, seconds", "messages", "client", *columns)
    with scratch_broker() as (broker, folder):
        for name, messages in sets.items():
            labels = [{"id": m["id"], "label": messages[m["id"] - 1]["label"]} for m in messages]
            random.Random(0).shuffle(labels)
            topic = fill(broker.bootstrap, new_name(), messages)
            joining = "--labels-topic", fill(broker.bootstrap, new_name(), labels)
            for client in CLIENTS:
                runs = [
                    run(broker, topic, "--client", client, *flags)
                    for flags in (
                        ("--state", folder / new_name()),
                        ("--state", folder / new_name(), *joining),
                        ("--group", new_name(), "--model-topic", new_name(), *joining),
                    )
                ]
                row(name, client, *(f"{each.result:,.0f}, {each.wall:.1f}" for each in runs))


def large(data):
    """Each stream ends with one large message, and the daemon's address space is capped."""
    words = " ".join(f"w{number:x}" for number in range(1_150_000))
    cases = {
        "300 classes, then 50,000 numbers": (300, {f"{n:x}": 1 for n in range(50_000)}),
        "300 classes, then 6,600 numbers": (300, {f"{n:x}": 1 for n in range(6600)}),
        "2,000 classes, then 8,000 numbers": (2000, {f"{n:x}": 1 for n in range(8000)}),
        "300 classes, then 8 MB of new words": (300, {"text": words}),
    }
    row = table("One large message, in 4 GiB of address space", "stream", "it is", "peak MB")
    limits = {"message.max.bytes": 2**24}
    with scratch_broker(properties=limits) as (broker, folder):
        resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, resource.RLIM_INFINITY))
        for name, (classes, fields) in cases.items():
            topic, state = new_name(), folder / new_name()
            fill(broker.bootstrap, topic, numbers(classes, 1, classes), 1)
            _send_large(broker, topic, fields | {"id": -1, "label": "class 0"})
            labels = fill(broker.bootstrap, new_name(), [], 1)
            peak = run(broker, topic, "--state", state, "--labels-topic", labels).result
            is_learned = load(state / "model.snb").learned > classes
            assert is_learned != (state / "rejected.jsonl").exists()
            row(name, "learned" if is_learned else "rejected", f"{peak:,.0f}")


def _send_large(broker, topic, message):
    from kafka import KafkaProducer

    with KafkaProducer(bootstrap_servers=broker.bootstrap, max_request_size=2**24) as producer:
        producer.send(topic, json.dumps(message, separators=(",", ":")).encode()).get()


if __name__ == "__main__":
    run_parts(__doc__, backlog, large)
