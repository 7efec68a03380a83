"""The last stage of the pipeline: the kernel takes a plan's steps, and an outcome comes out."""

import math
from collections.abc import Callable
from dataclasses import replace

from streamnb.consumers.labels.classes import Classes
from streamnb.consumers.labels.plan import ParsedBatch, Plan
from streamnb.consumers.options.stream import StreamOptions
from streamnb.consumers.pipeline.outcome import Outcome
from streamnb.engine.job import Job
from streamnb.evaluation.explanation import explain
from streamnb.inputs.extractor import Extractor
from streamnb.kernels.runtime.workspace import copied
from streamnb.kernels.scoring.steps import LEARN, NO_MEMOS, TOP
from streamnb.models.base import NaiveBayes

_FOLLOWED_STEPS = 2048

Follow = Callable[[Outcome], None]
"""A `Follow` callback serves one batch, and is given its predictions in parts as they are made."""


class Runner:
    """Runs plans on a model, whose lock the caller holds.

    Predictions can be written out only if they are `ranked`.
    """

    def __init__(
        self,
        model: NaiveBayes,
        options: StreamOptions,
        classes: Classes,
        ranked: bool = True,
        *,
        keeps_memos: int = NO_MEMOS,
        keeps_receipts: bool = False,
    ) -> None:
        self._model, self._options, self._classes, self._ranked = model, options, classes, ranked
        self.explains = options.explain
        self.job = Job(
            keeps_memos=keeps_memos,
            keeps_receipts=keeps_receipts,
            ranks=TOP if ranked else 1 + (options.threshold is not None),
            threshold=math.nan if options.threshold is None else options.threshold,
        )

    def run(
        self,
        parsed: ParsedBatch,
        plan: Plan,
        follow: Follow | None = None,
        on_start: Callable[[], None] = lambda: None,
    ) -> Outcome:
        """Take the plan's steps. `on_start` is called just before the kernel lets go of the GIL."""
        job, options, parser, steps = self.job, self._options, parsed.parser, plan.steps
        outcome = Outcome(
            batch=parsed.batch,
            rest=parsed.rest,
            books=plan.books,
            rejects=plan.rejects,
            unmatched=plan.unmatched,
            classes=self._classes.names,
            steps=steps,
            top=job.arrays.top[: len(steps) * self._ranked],
            published=plan.published,
            messages=parser.messages(),
            ids=parser.picked(options.id),
            min_confidence=options.min_confidence,
            passthrough={name: parser.picked(name) for name in options.passthrough},
        )
        positive = options.positive
        job.state["positive"] = 0 if positive is None else self._classes.find(positive)
        if options.weight:
            steps["action"][steps["weight"] == 0] &= ~LEARN
        on_start()
        engine, features, done = self._model.engine, parser.features, 0
        if self.explains:
            # A message is explained by the model as it was when it predicted it.
            for index in plan.published.tolist():
                engine.run(features, job, done, index)
                outcome.explanations.append(explain(engine, features, steps["row"][index]))
                done = index
        elif follow and len(plan.published) > _FOLLOWED_STEPS:
            done = self._run_in_parts(features, outcome, follow)
        engine.run(features, job, done, len(steps))
        outcome.steps, outcome.top = copied(steps), copied(outcome.top)
        return outcome

    def _run_in_parts(self, features: Extractor, outcome: Outcome, follow: Follow) -> int:
        """Hand each part on as the kernel starts on the next. Return how many steps were taken."""
        part, done = None, 0
        for first in range(0, len(outcome.published), _FOLLOWED_STEPS):
            some = outcome.published[first : first + _FOLLOWED_STEPS]
            start, done = done, int(some[-1]) + 1
            features.extract_ahead(outcome.steps["row"][start:done])
            if part:
                follow(part)
            self._model.engine.run(features, self.job, start, done)
            part = replace(outcome, published=some)
        assert part
        follow(part)
        return done
