"""`streamnb predict`: the one loop, with learning off."""

import logging
from typing import BinaryIO

from streamnb.consumers.batch import Batch
from streamnb.consumers.learner import Learner
from streamnb.consumers.logs.known import KnownFields
from streamnb.consumers.logs.options import FileOptions
from streamnb.consumers.logs.read import read_logs
from streamnb.consumers.loop import consume
from streamnb.consumers.options import StreamOptions
from streamnb.consumers.outcome import Outcome
from streamnb.errors import SettingsError
from streamnb.labels import label_key
from streamnb.models.base import NaiveBayes

log = logging.getLogger("streamnb")


def predict_logs(
    model: NaiveBayes, options: StreamOptions, paths: list[str], files: FileOptions, out: BinaryIO
) -> None:
    """Bad messages get no prediction; each is named in the log."""
    classes = {label_key(label, False) for label in model.classes_}
    if options.positive is not None and label_key(options.positive, False) not in classes:
        raise SettingsError(f"--positive {options.positive!r} is not among {model.classes_!r:.200}")
    learner = Learner(model, options, learn=False)
    worded = [*(model.text or ()), *(model.categorical or ())]
    known = KnownFields(
        verbatim=[options.label, options.id, options.time, *map(str, worded)],
        others=[*options.passthrough, *(field.name for field in model.fields)],
    )
    evidence = predicted = 0

    def write(batch: Batch, outcome: Outcome) -> None:
        nonlocal evidence, predicted
        learner.check_setup()
        for row, reason in outcome.rejects.items():
            where = ", ".join(f"{key} {value}" for key, value in batch.origin.position(row).items())
            log.warning(f"{where.removeprefix('file ')}: {reason}")
        if lines := outcome.predictions():
            out.write(b"\n".join(lines) + b"\n")
            out.flush()
        predicted += len(lines)
        evidence += int(outcome.steps["evidence"][outcome.published].sum())

    consume(read_logs(paths, files, known), learner.process, write)
    learner.check_setup(final=True)
    if predicted and not evidence and model.fields:
        names = ", ".join(field.name for field in model.fields[:20])
        log.warning(f"The model knew nothing in any message. Its fields are: {names}.")
