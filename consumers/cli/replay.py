"""The `streamnb replay` command."""

from typing import Annotated

import typer

from streamnb.consumers.cli.command import command
from streamnb.consumers.files.options import FileOptions
from streamnb.consumers.formats.options import FormatOptions
from streamnb.consumers.kafka.connection import ConnectionOptions
from streamnb.consumers.options.model import ModelOptions
from streamnb.consumers.options.stream import StreamOptions
from streamnb.consumers.replay.options import OutputOptions, ReplayOptions, TopicOptions

Logs = Annotated[
    list[str] | None,
    typer.Argument(metavar="LOG...", help="JSON Lines, JSON, CSV, TSV or Parquet; - is stdin."),
]


@command
def replay(
    output: OutputOptions,
    options: ReplayOptions,
    model_options: ModelOptions,
    stream: StreamOptions,
    files: FileOptions,
    topic_options: TopicOptions,
    connection: ConnectionOptions,
    registry: FormatOptions,
    logs: Logs = None,
) -> None:
    """Predict and then learn each message of a log, and score the predictions."""
    from streamnb.consumers.replay.candidates import candidates
    from streamnb.consumers.replay.command import run_replay
    from streamnb.consumers.replay.inputs import ReplayInputs

    inputs = ReplayInputs(logs or [], files, topic_options, connection, options, registry)
    run_replay(inputs, candidates(options.compare, model_options, stream), output)
