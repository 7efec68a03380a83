"""Commands on model files: `predict`, `inspect` and `merge`."""

import dataclasses
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from streamnb.consumers.cli.command import command
from streamnb.consumers.files.options import FileOptions
from streamnb.consumers.options.model import ModelOptions, setting_option
from streamnb.consumers.options.option import option
from streamnb.consumers.options.stream import DecisionOptions, StreamOptions
from streamnb.consumers.outputs.files import STANDARD_OUTPUT, check_outputs, writing
from streamnb.support.log import log

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", show_default=False)]


@dataclass
class PredictOptions:
    """The options that only `streamnb predict` has."""

    rejected: Path | None = option(None, "Keep bad rows in this file.", metavar="FILE")
    prior: list[str] = setting_option("prior")


@command
def predict(
    path: ModelPath,
    decision: DecisionOptions,
    own: PredictOptions,
    files: FileOptions,
    logs: Annotated[
        list[str] | None, typer.Argument(metavar="[LOG]...", show_default=False)
    ] = None,
) -> None:
    """Write a JSON prediction for each message of a log, or of standard input. Never learns."""
    from streamnb.consumers.replay.predict import predict_logs

    if own.rejected:
        taken = {path: "the model", STANDARD_OUTPUT: "where predictions go"}
        check_outputs({"rejected": own.rejected}, logs or [], taken)
    model = ModelOptions(load=path, prior=own.prior).build()  # type: ignore[call-arg]
    options = StreamOptions(**dataclasses.asdict(decision))
    with writing(own.rejected) if own.rejected else nullcontext() as rejected:
        predict_logs(model, options, logs or ["-"], files, sys.stdout.buffer, rejected)


@dataclass
class InspectOptions:
    """The options of `streamnb inspect`."""

    json: bool = option(False, "Write JSON.")
    top: int = option(10, "How many of each class's strongest terms to list.", metavar="N")


@command
def inspect(path: ModelPath, options: InspectOptions) -> None:
    """Show a model's settings, classes, fields, strongest terms and offsets."""
    from streamnb import load
    from streamnb.consumers.cli import inspection

    facts = inspection.describe(load(path), options.top)
    print(inspection.as_json(facts) if options.json else inspection.as_text(facts))


@dataclass
class MergeOptions:
    """The options of `streamnb merge`."""

    out: Path = option(..., "The model file to write.", "-o", "--output", metavar="MODEL")
    label_map: Path | None = option(None, "Rename or merge classes in the result.", metavar="FILE")


@command
def merge(
    paths: Annotated[list[Path], typer.Argument(metavar="MODEL...", show_default=False)],
    options: MergeOptions,
) -> None:
    """Add models together."""
    from streamnb import load
    from streamnb.consumers.checkpoints.checkpoint import DEFAULT_KEY, Checkpoint
    from streamnb.consumers.labels.mapping import adopt_label_rules, read_label_map
    from streamnb.errors import SettingsError, StreamnbError

    merged = load(paths[0])
    for path in paths[1:]:
        try:
            merged.merge(load(path))
        except SettingsError as error:
            raise StreamnbError(f"{paths[0]} and {path}: {error}") from None
    roles = Checkpoint.of(merged, str(paths[0])).roles
    if options.label_map:
        is_case_sensitive = bool(merged.case_sensitive_labels)
        renames = read_label_map(options.label_map, is_case_sensitive)
        adopt_label_rules(merged, renames, is_case_sensitive)
    # A sum of models stands at no one position in any topic.
    Checkpoint({DEFAULT_KEY: merged}, roles).save(options.out)
    log.info(f"Wrote {options.out}: {merged.learned:,} messages, {merged.n_terms:,} terms.")
