"""The commands that talk to Kafka."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from streamnb.consumers.daemon.options import RunOptions
from streamnb.consumers.files.options import FileOptions
from streamnb.consumers.formats.options import FormatOptions
from streamnb.consumers.kafka.connection import ConnectionOptions
from streamnb.consumers.monitor.options import MonitorOptions
from streamnb.consumers.options.model import ModelOptions
from streamnb.consumers.options.option import option
from streamnb.consumers.options.stream import StreamOptions
from streamnb.errors import SettingsError
from streamnb.support.log import log


def run(
    connection: ConnectionOptions,
    options: RunOptions,
    model: ModelOptions,
    stream: StreamOptions,
    monitor: MonitorOptions,
    formats: FormatOptions,
) -> None:
    """Predict every message on a topic and learn from the labelled ones, exactly once."""
    from streamnb.consumers import Daemon

    Daemon(connection, options, model, stream, monitor, formats).run()


def demo(
    connection: ConnectionOptions,
    *,
    messages: int = option(12_000, "How many messages to generate.", metavar="N"),
    rate: float = option(2000.0, "Messages a second.", metavar="N"),
    model: ModelOptions,
) -> None:
    """Watch the daemon learn a generated, drifting stream; on Kafka if --bootstrap is given."""
    from streamnb.consumers.demo.run import run_demo

    if messages < 1 or not rate > 0:
        raise SettingsError("--messages and --rate must be more than 0")
    run_demo(connection, model, messages, rate)


def produce(
    logs: Annotated[list[str], typer.Argument(metavar="LOG...", help="- is standard input.")],
    connection: ConnectionOptions,
    *,
    topic: str = option(..., "The topic to write to.", metavar="TOPIC"),
    partitions: int = option(1, "Partitions of the topic, if it has to be created.", metavar="N"),
    id: str = option("id", "The field that becomes each record's key.", metavar="FIELD"),
    timestamp: str | None = option(
        None, "The field that becomes each record's timestamp. Default: now.", metavar="FIELD"
    ),
    rate: float | None = option(None, "Messages a second. Default: no limit.", metavar="N"),
    files: FileOptions,
) -> None:
    """Put logs on a topic, as JSON keyed by id."""
    from streamnb.consumers.files.known import KnownFields
    from streamnb.consumers.files.read import read_logs
    from streamnb.consumers.kafka.topics import ensure_topic
    from streamnb.consumers.outputs.produce import produce_batches

    if partitions < 1 or not (rate is None or rate > 0):
        raise SettingsError("--partitions and --rate must be more than 0")
    for path in set(logs) - {"-"}:
        Path(path).stat()  # A misspelt name should not leave half of the logs sent.
    known = KnownFields()
    known.verbatim += filter(None, [id, timestamp])
    batches = read_logs(logs, files, known)
    with closing(connection.connect()) as client:
        # Retention goes by timestamps, so it would delete old records as soon as they came.
        settings = {"retention.ms": "-1"} if timestamp else {}
        target = ensure_topic(client, topic, partitions, settings)
        sent = produce_batches(client, target, batches, id, timestamp, rate)
    log.info(f"Sent {sent:,} messages to {topic}.")


def export(
    connection: ConnectionOptions,
    model_topic: str = option(..., "The group's model topic.", metavar="TOPIC"),
    out: Path = option(..., "The model file to write.", "-o", "--out", metavar="MODEL"),
) -> None:
    """Write a group's shared model as a file."""
    from streamnb.consumers.daemon.group.model_log import read_model_log

    with closing(connection.connect()) as client:
        checkpoint = read_model_log(client, model_topic).checkpoint
    checkpoint.save(out)
    log.info(f"Wrote {out}, which has learned {checkpoint.model.learned:,} messages.")


def rollback(
    *,
    to: str = option(..., "A time (UTC unless it has a zone), or an age: 2h.", metavar="TIME"),
    state: Path | None = option(None, "The folder of a stopped lone worker.", metavar="DIR"),
    model_topic: str | None = option(None, "Or a group's model topic.", metavar="TOPIC"),
    connection: ConnectionOptions,
) -> None:
    """Go back to an earlier model, and don't relearn what came since."""
    from streamnb.consumers.daemon.rollback import roll_back_group, roll_back_state
    from streamnb.consumers.kafka.topics import format_time, parse_when

    moment = parse_when(to)
    if model_topic:
        with closing(connection.connect()) as client:
            restored = roll_back_group(client, model_topic, moment)
    elif state:
        restored = roll_back_state(state, moment)
    else:
        raise SettingsError("name what to roll back: --state, or --bootstrap and --model-topic")
    print(
        f"Rolled back to the model of {format_time(restored.time)}, "
        f"which had learned {restored.learned:,} messages."
    )
