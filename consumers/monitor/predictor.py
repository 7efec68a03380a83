"""Predictions from the stream's own model that leave no trace in it."""

import functools
from typing import Any

import msgspec

from streamnb.consumers.labels.plan import at_once
from streamnb.consumers.outputs.predictions import predictions
from streamnb.consumers.pipeline.learner import Learner
from streamnb.consumers.pipeline.loop import consume
from streamnb.consumers.pipeline.outcome import Outcome
from streamnb.consumers.pipeline.planning import plan_batch
from streamnb.consumers.pipeline.reading import BatchParser
from streamnb.consumers.pipeline.running import Runner
from streamnb.consumers.stream.batch import NOWHERE, Batch
from streamnb.models.base import NaiveBayes
from streamnb.support.packing import pack


class Predictor:
    """Decides as `stream` does, but reads no labels. It serves one thread at a time."""

    def __init__(self, stream: Learner) -> None:
        self.stream = stream
        self._parser = BatchParser(stream.model, stream.options)
        self._runner = Runner(stream.model, stream.options, stream.classes)

    def predict(self, messages: list[Any], explain: bool) -> tuple[list[bytes], dict[int, str]]:
        """Return a JSON object for each message, and why any is an error and not a prediction."""
        batch = Batch(pack(messages), len(messages), NOWHERE)
        self._runner.explains = explain or self.stream.options.explain
        answers: list[bytes] = []
        rejects: dict[int, str] = {}

        def answer(part: Batch, outcome: Outcome) -> None:
            first = len(answers)
            answers.extend(predictions(outcome, {}))
            for row, reason in outcome.rejects.items():
                answers.insert(first + row, msgspec.json.encode({"error": reason}))
                rejects[first + row] = reason

        with self.stream.model.lock:
            consume([batch], self._process, answer)
        return answers, rejects

    def _process(self, batch: Batch) -> Outcome:
        parsed = self._parser.read(batch)
        parsed.problems = parsed.parser.too_wide(len(self.stream.classes.names)) | parsed.problems
        return self._runner.run(parsed, plan_batch(parsed, at_once, self._runner.job))


@functools.cache
def compile_explaining(kind: type[NaiveBayes]) -> None:
    """Compile the kernels that explain. Doing so under the stream's lock would stop the stream."""
    model = kind()
    for label in ("one", "other"):
        model.learn_one({"x": 1.0}, label)
    model.explain_one({"x": 1.0})
