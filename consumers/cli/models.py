"""The commands that make and use model files: `replay`, `predict`, `inspect` and `merge`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from streamnb.consumers.files.options import FileOptions
from streamnb.consumers.formats.options import FormatOptions
from streamnb.consumers.kafka.connection import ConnectionOptions
from streamnb.consumers.options.model import ModelOptions, setting_option
from streamnb.consumers.options.option import option
from streamnb.consumers.options.stream import DecisionOptions, StreamOptions
from streamnb.consumers.outputs.files import STANDARD_OUTPUT, check_outputs, writing
from streamnb.consumers.replay.options import OutputOptions, ReplayOptions, TopicOptions
from streamnb.errors import SettingsError, StreamnbError
from streamnb.support.log import log

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", show_default=False)]
PredictLogs = Annotated[list[str] | None, typer.Argument(metavar="[LOG]...", show_default=False)]
ReplayLogs = Annotated[
    list[str] | None,
    typer.Argument(metavar="LOG...", help="JSON Lines, JSON, CSV, TSV or Parquet; - is stdin."),
]


def replay(
    output: OutputOptions,
    options: ReplayOptions,
    model_options: ModelOptions,
    stream: StreamOptions,
    files: FileOptions,
    topic_options: TopicOptions,
    connection: ConnectionOptions,
    formats: FormatOptions,
    logs: ReplayLogs = None,
) -> None:
    """Predict and then learn each message of a log, and score the predictions."""
    from streamnb.consumers.replay.candidates import candidates
    from streamnb.consumers.replay.inputs import ReplayInputs
    from streamnb.consumers.replay.session import run_replay

    inputs = ReplayInputs(logs or [], files, topic_options, connection, options, formats)
    run_replay(inputs, candidates(options.compare, model_options, stream), output)


def predict(
    path: ModelPath,
    decision: DecisionOptions,
    *,
    rejected: Path | None = option(None, "Keep bad rows in this file.", metavar="FILE"),
    prior: list[str] = setting_option("prior"),
    files: FileOptions,
    logs: PredictLogs = None,
) -> None:
    """Write a JSON prediction for each message of a log, or of standard input. Never learns."""
    from streamnb.consumers.outputs.rejects import Rejects
    from streamnb.consumers.replay.predict import predict_logs

    if rejected:
        taken = {path: "the model", STANDARD_OUTPUT: "where predictions go"}
        check_outputs({"rejected": rejected}, logs or [], taken)
    model = ModelOptions(load=path, prior=prior).build()  # type: ignore[call-arg]
    options = StreamOptions(**vars(decision))
    with writing(rejected) if rejected else nullcontext() as file:
        predict_logs(model, options, logs or ["-"], files, Rejects(file))


def inspect(
    path: ModelPath,
    json: bool = option(False, "Write JSON."),
    top: int = option(10, "How many of each class's strongest terms to list.", metavar="N"),
) -> None:
    """Show a model's settings, classes, fields, strongest terms and offsets."""
    from streamnb import load
    from streamnb.consumers.cli import inspection

    facts = inspection.describe(load(path), top)
    print(inspection.as_json(facts) if json else inspection.as_text(facts))


def merge(
    paths: Annotated[list[Path], typer.Argument(metavar="MODEL...", show_default=False)],
    out: Path = option(..., "The model file to write.", "-o", "--output", metavar="MODEL"),
    label_map: Path | None = option(None, "Rename or merge classes in the result.", metavar="FILE"),
) -> None:
    """Add models together."""
    from streamnb import load
    from streamnb.consumers.checkpoints.checkpoint import DEFAULT_KEY, Checkpoint
    from streamnb.consumers.labels.mapping import adopt_label_rules, read_label_map

    merged = load(paths[0])
    for path in paths[1:]:
        try:
            merged.merge(load(path))
        except SettingsError as error:
            raise StreamnbError(f"{paths[0]} and {path}: {error}") from None
    roles = Checkpoint.of(merged, str(paths[0])).roles
    if label_map:
        is_case_sensitive = bool(merged.case_sensitive_labels)
        renames = read_label_map(label_map, is_case_sensitive)
        adopt_label_rules(merged, renames, is_case_sensitive)
    # A sum of models stands at no one position in any topic.
    Checkpoint({DEFAULT_KEY: merged}, roles).save(out)
    log.info(f"Wrote {out}: {merged.learned:,} messages, {merged.n_terms:,} terms.")
