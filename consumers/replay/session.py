"""`streamnb replay`: one pass over a stream, which every candidate predicts and then learns."""

import gc
import json
import math
import sys
import time
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from streamnb.consumers.files.known import listed, loose_name
from streamnb.consumers.outputs.files import STANDARD_OUTPUT, check_outputs, writing
from streamnb.consumers.outputs.predictions import prediction_lines
from streamnb.consumers.outputs.rejects import Rejects
from streamnb.consumers.pipeline.loop import consume
from streamnb.consumers.pipeline.outcome import Outcome
from streamnb.consumers.replay.candidates import Candidate
from streamnb.consumers.replay.inputs import ReplayInputs
from streamnb.consumers.replay.options import OutputOptions, ReplayOptions
from streamnb.consumers.replay.sample import Sample
from streamnb.consumers.replay.summary import CandidateScores, Scores, Summary
from streamnb.consumers.replay.terminal import ProgressBar, print_summary
from streamnb.consumers.replay.trial import Trial
from streamnb.consumers.stream.batch import END, Batch
from streamnb.errors import SettingsError, StreamnbError
from streamnb.support.log import log

_LOWER_IS_BETTER = ("log_loss", "ece")


def run_replay(inputs: ReplayInputs, candidates: list[Candidate], output: OutputOptions) -> None:
    """Replay a stream and print its summary. No file is written unless the replay succeeds."""
    paths = {name: path for name, path in vars(output).items() if isinstance(path, Path)}
    compares = len(candidates) > 1
    if output.predictions and compares:
        raise SettingsError("--predictions cannot be used with --compare: replay the winner alone")
    taken = {STANDARD_OUTPUT: "where --json goes"} if output.json else {}
    check_outputs(paths, inputs.paths, taken)
    with ExitStack() as stack:
        # Opened first, so that a mistyped folder is found before the work rather than after it.
        files = {name: stack.enter_context(writing(path)) for name, path in paths.items()}
        trials = [Trial(one, inputs.replay, output, stack, quiet=compares) for one in candidates]
        rejects, sample = Rejects(files.get("rejected")), Sample()

        def record(batch: Batch, outcome: Outcome) -> None:
            sample.add(batch, outcome.messages, outcome.rejects)
            rejects.add(batch, outcome)
            if all(trial.learner.setup.is_over for trial in trials):
                rejects.say()
            if "predictions" in files and len(outcome.predicted):
                places = inputs.places(batch, outcome)
                files["predictions"].writelines(prediction_lines(outcome, places))
                files["predictions"].flush()

        with ProgressBar(inputs.paths) as progress:
            batches = chain(inputs.batches(trials, progress.add_bytes), [END])
            gc.freeze()  # A full collection would walk every object that numba and river imported.
            stack.callback(gc.unfreeze)
            started = time.perf_counter()
            consume(batches, partial(_process, trials), record, progress.add_batch)
            seconds = time.perf_counter() - started
        rejects.finish()
        best, summary = _best(trials, inputs.replay, seconds, sample.messages())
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


def _process(trials: list[Trial], batch: Batch) -> Outcome:
    """Give the first candidate as much of a batch as it takes, and the others the same."""
    first: Outcome | None = None
    bad_for_others: dict[int, str] = {}
    for trial in (trial for trial in trials if not trial.error):
        try:
            if first is None:
                first = trial.process(batch)
            else:
                bad_for_others = _rejects_of(trial, first.batch) | bad_for_others
        except StreamnbError as error:
            trial.error = str(error)
            if all(trial.error for trial in trials):
                raise
    assert first
    first.rejects = dict(sorted((bad_for_others | first.rejects).items()))
    return first


def _rejects_of(trial: Trial, batch: Batch) -> dict[int, str]:
    """Take a candidate through the whole of a batch, and return the rows that are bad for it."""
    rejects: dict[int, str] = {}
    first = 0

    def note(part: Batch, outcome: Outcome) -> None:
        nonlocal first
        rejects.update((first + row, reason) for row, reason in outcome.rejects.items())
        first += part.size

    consume([batch], trial.process, note)
    return rejects


def _best(
    trials: list[Trial], options: ReplayOptions, seconds: float, sample: list[dict[str, Any]]
) -> tuple[Trial, Summary]:
    """Return the candidate that ranks first, and its summary with the ranking of all."""
    if not any(trial.labelled or trial.learned for trial in trials):
        raise StreamnbError(_why_no_labels(trials, options, sample))
    compared, metric = [], options.rank_by or "accuracy"
    if options.compare:
        trials = sorted(trials, key=lambda each: (bool(each.error), _rank(each.scores(), metric)))
        compared = [
            CandidateScores(
                **vars(trial.scores()), settings=trial.candidate.name, error=trial.error
            )
            for trial in trials
        ]
        if trials[0].is_scored and _rank(compared[0], metric) == math.inf:
            raise SettingsError(f"--rank-by {metric} needs --positive")
    summary = trials[0].summary(seconds, sample)
    summary.compared = compared
    summary.warnings += [f"Not ranked: {c.settings}: {c.error}." for c in compared if c.error]
    return trials[0], summary


def _rank(scores: Scores, metric: str) -> float:
    value = getattr(scores.recall_at_fpr if metric == "recall" else scores, metric, None)
    if value is None:
        return math.inf
    return float(value if metric in _LOWER_IS_BETTER else -value)


def _why_no_labels(
    trials: list[Trial], options: ReplayOptions, sample: list[dict[str, Any]]
) -> str:
    label, names = trials[0].candidate.stream.label, list(dict.fromkeys(chain(*sample)))
    if not any(trial.messages for trial in trials):
        return "there are no messages to replay"
    if options.labels:
        return (
            "no label was joined to a message: check --id, --label, --time and --label-wait. "
            f"The fields are {listed(names)}"
        )
    alike = next((n for n in names if loose_name(n) == loose_name(label) != n), None)
    remedy = f"give --label {alike!r}" if alike and label not in names else "name one with --label"
    return f"no message has a label in {label!r}. The fields are {listed(names)}: {remedy}"
