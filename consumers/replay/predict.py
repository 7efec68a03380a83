"""`streamnb predict`: the one loop, with learning off."""

import sys

from streamnb.consumers.files.options import FileOptions
from streamnb.consumers.files.read import read_logs
from streamnb.consumers.options.stream import StreamOptions
from streamnb.consumers.outputs.predictions import prediction_lines
from streamnb.consumers.outputs.rejects import Rejects
from streamnb.consumers.pipeline.learner import Learner
from streamnb.consumers.pipeline.loop import consume
from streamnb.consumers.pipeline.outcome import Outcome
from streamnb.consumers.replay.inputs import known_fields
from streamnb.consumers.stream.batch import Batch
from streamnb.errors import SettingsError
from streamnb.models.base import NaiveBayes
from streamnb.support.labels import label_key
from streamnb.support.log import log


def predict_logs(
    model: NaiveBayes,
    options: StreamOptions,
    paths: list[str],
    files: FileOptions,
    rejects: Rejects,
) -> None:
    """Print a prediction for each message of some logs. Bad ones are named in the log."""
    classes = {label_key(label, False) for label in model.classes_}
    if options.positive is not None and label_key(options.positive, False) not in classes:
        raise SettingsError(f"--positive {options.positive!r} is not among {model.classes_!r:.200}")
    learner = Learner(model, options, learn=False)
    evidence = predicted = 0

    def write(batch: Batch, outcome: Outcome) -> None:
        nonlocal evidence, predicted
        learner.check_setup()
        rejects.add(batch, outcome)
        rejects.say()
        sys.stdout.buffer.writelines(prediction_lines(outcome))
        sys.stdout.buffer.flush()
        predicted += len(outcome.published)
        evidence += int(outcome.steps["evidence"][outcome.published].sum())

    consume(read_logs(paths, files, known_fields(model, options)), learner.process, write)
    learner.check_setup(final=True)
    rejects.finish()
    if predicted and not evidence and model.fields:
        names = ", ".join(field.name for field in model.fields[:20])
        log.warning(f"The model knew nothing in any message. Its fields are: {names}.")
