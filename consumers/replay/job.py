"""`streamnb replay` from start to end. No file is written unless the replay succeeds."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import IO

from streamnb.consumers.batch import Batch
from streamnb.consumers.options import flag
from streamnb.consumers.outcome import Outcome
from streamnb.consumers.replay.candidates import Candidate
from streamnb.consumers.replay.inputs import Inputs
from streamnb.consumers.replay.options import OutputOptions
from streamnb.consumers.replay.rejects import Rejects
from streamnb.consumers.replay.session import Replay
from streamnb.consumers.replay.terminal import ProgressBar, print_summary
from streamnb.errors import SettingsError
from streamnb.files import replacing

log = logging.getLogger("streamnb")

_STANDARD_OUTPUT = Path("-")


def run_replay(inputs: Inputs, candidates: list[Candidate], output: OutputOptions) -> None:
    paths = {name: path for name, path in vars(output).items() if isinstance(path, Path)}
    _check_outputs(paths, inputs, candidates, output)
    with ExitStack() as stack:
        # Opened first, so that a mistyped folder is found before the work rather than after it.
        files = {name: stack.enter_context(_writing(path)) for name, path in paths.items()}
        replay = Replay(candidates, inputs.replay, keeps_mistakes="report" in files)
        stack.enter_context(replay)

        def write_predictions(batch: Batch, outcome: Outcome) -> None:
            if "predictions" in files and len(outcome.predicted):
                lines = outcome.predictions(inputs.places(batch, outcome))
                files["predictions"].write(b"\n".join(lines) + b"\n")
                files["predictions"].flush()

        with ProgressBar(inputs.paths) as progress:
            batches = inputs.batches(replay.trials, progress.add_bytes)
            rejects = Rejects(files.get("rejected"))
            summary = replay.run(batches, rejects, write_predictions, progress.add_batch)
        best = replay.trials[0]
        if "save" in files:
            inputs.note_offsets(best.model)
            files["save"].write(best.model.to_bytes())
        if "write_config" in files:
            files["write_config"].write(best.candidate.config(best.model.name).encode())
        if "report" in files:
            from streamnb.consumers.replay.report import render_report

            files["report"].write(render_report(inputs.name, summary, best).encode())

    if output.json:
        print(json.dumps(asdict(summary)))
    else:
        print_summary(summary, stderr=_STANDARD_OUTPUT in paths.values())
    sys.stdout.flush()
    for warning in summary.warnings:
        log.warning(warning)


def _check_outputs(
    paths: dict[str, Path], inputs: Inputs, candidates: list[Candidate], output: OutputOptions
) -> None:
    if output.predictions and len(candidates) > 1:
        raise SettingsError("--predictions cannot be used with --compare: replay the winner alone")
    taken = {Path(path).resolve(): "a log being read" for path in inputs.paths if path != "-"}
    if output.json:
        taken[_STANDARD_OUTPUT.resolve()] = "where --json goes"
    for name, path in paths.items():
        if path.resolve() in taken and not path.is_char_device():
            raise SettingsError(f"{flag(name)} {path} is {taken[path.resolve()]}")
        taken[path.resolve()] = f"where {flag(name)} goes"


@contextmanager
def _writing(path: Path) -> Iterator[IO[bytes]]:
    if path == _STANDARD_OUTPUT:
        yield sys.stdout.buffer
    elif path.exists() and not path.is_file():  # A pipe or a device cannot be replaced.
        with path.open("wb") as file:
            yield file
    else:
        with replacing(path.resolve() if path.is_symlink() else path) as file:
            yield file
