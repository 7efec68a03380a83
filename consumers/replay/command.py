"""`streamnb replay` from start to end. No file is written unless the replay succeeds."""

import json
import sys
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from streamnb.consumers.outputs.files import STANDARD_OUTPUT, check_outputs, writing
from streamnb.consumers.outputs.predictions import prediction_lines
from streamnb.consumers.outputs.rejects import Rejects
from streamnb.consumers.pipeline.outcome import Outcome
from streamnb.consumers.replay.candidates import Candidate
from streamnb.consumers.replay.inputs import ReplayInputs
from streamnb.consumers.replay.options import OutputOptions
from streamnb.consumers.replay.session import Replay
from streamnb.consumers.replay.terminal import ProgressBar, print_summary
from streamnb.consumers.stream.batch import Batch
from streamnb.errors import SettingsError
from streamnb.support.log import log


def run_replay(inputs: ReplayInputs, candidates: list[Candidate], output: OutputOptions) -> None:
    paths = {name: path for name, path in vars(output).items() if isinstance(path, Path)}
    if output.predictions and len(candidates) > 1:
        raise SettingsError("--predictions cannot be used with --compare: replay the winner alone")
    check_outputs(
        paths, inputs.paths, {STANDARD_OUTPUT: "where --json goes"} if output.json else {}
    )
    with ExitStack() as stack:
        # Opened first, so that a mistyped folder is found before the work rather than after it.
        files = {name: stack.enter_context(writing(path)) for name, path in paths.items()}
        replay = Replay(candidates, inputs.replay, output, stack)

        def write_predictions(batch: Batch, outcome: Outcome) -> None:
            if "predictions" in files and len(outcome.predicted):
                places = inputs.places(batch, outcome)
                files["predictions"].writelines(prediction_lines(outcome, places))
                files["predictions"].flush()

        with ProgressBar(inputs.paths) as progress:
            batches = inputs.batches(replay.trials, progress.add_bytes)
            rejects = Rejects(files.get("rejected"))
            summary = replay.run(batches, rejects, write_predictions, progress.add_batch)
        best = replay.trials[0]
        if "save" in files:
            files["save"].write(inputs.checkpoint(best).to_bytes())
        if "write_config" in files:
            files["write_config"].write(best.candidate.config(best.model.name).encode())
        if "report" in files:
            from streamnb.consumers.replay.report import render_report

            files["report"].write(render_report(inputs.name, summary, best).encode())

    if output.json:
        print(json.dumps(asdict(summary)))
    else:
        print_summary(summary, stderr=STANDARD_OUTPUT in paths.values())
    sys.stdout.flush()
    for warning in summary.warnings:
        log.warning(warning)
