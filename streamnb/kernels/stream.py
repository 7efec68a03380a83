"""The kernel behind every interface: predict each message of a batch, then learn it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamnb.kernels import status
from streamnb.kernels.cells import Cells
from streamnb.kernels.clock import advance
from streamnb.kernels.compiler import Box, inline, variant_kernel
from streamnb.kernels.counting import (
    count_part,
    drop_empty_pairs,
    is_live,
    lacks_room_for,
    look_up,
    open_field,
    open_part,
    weigh_by_rarity,
)
from streamnb.kernels.extraction import extract
from streamnb.kernels.hashing import Bytes, Record, Records
from streamnb.kernels.message import TFIDF, Message
from streamnb.kernels.priors import add_prior
from streamnb.kernels.tables import CLASS_FIELD, MAX_FIELDS, Floats, Tables, remaining

TOP = 5
DRIFT_BLOCK = 50
NEARLY_ZERO = 1e-30
"""Stands in for an α of 0."""

# What a step does, as bits.
PREDICT = 1
LEARN = 2
"""With a negative weight, unlearn."""
JUDGE = 4
"""Compare the label with the prediction."""
RECALL = 8
"""The prediction was made earlier; `age`, `time` and the memo are from then."""
REPEAT = 16
"""The update was made earlier; `error` and the receipt are from then."""

AS_PREDICTED = -2
"""A label that stands for whatever was predicted."""

STATE = np.dtype(
    [
        ("step", "i8"),
        ("positive", "i8"),
        ("threshold", "f8"),
        ("keeps_memos", "i8"),
        ("keeps_receipts", "i8"),
        ("traces", "i8"),
    ]
)
STEP = np.dtype(
    [
        ("action", "i4"),
        ("label", "i4"),
        ("weight", "f8"),
        ("time", "f8"),
        ("source", "i4"),  # an earlier step of this batch to recall or repeat, or -1
        ("row", "i4"),
        ("age", "f8"),
        ("error", "f8"),
        ("memo_start", "i8"),  # in `traces`: the number of classes, then each one's probability
        ("memo_end", "i8"),
        ("receipt_start", "i8"),  # in `traces`: each token's TF-IDF value
        ("receipt_end", "i8"),
        ("learned", "i8"),
        ("evidence", "i4"),
        ("predicted", "i4"),
        ("confidence", "f8"),
        ("truth_probability", "f8"),
        ("positive_probability", "f8"),
    ]
)
CHOICE = np.dtype([("probability", "f8"), ("label", "i8")])


class Job(NamedTuple):
    state: Records
    steps: Records
    top: Records
    """(steps, TOP): the likeliest classes, padded with a label of -1."""
    probabilities: Floats
    """(steps, classes), or empty if they are not wanted."""
    traces: Floats
    """What late labels and corrections need to know about earlier steps."""


ScorePart = Callable[[Tables, Message, Record, float], None]
LearnPart = Callable[[Tables, Message, Record, int, float, float], None]
Run = Callable[[Box[Tables], Box[Message], Box[Cells], Box[Job], bytes, int, int], int]


@inline
def _rule_out_impossible(tables: Tables) -> None:
    """With α = 0: a score that falls further as α nears 0 is on its way to minus infinity."""
    first = tables.work[len(tables.work) - 1]
    for label in range(tables.state[0].classes):
        falls = tables.scores[label] < first[label] - 1e-6
        tables.scores[label] = -np.inf if falls else first[label]


@inline
def _normalise(tables: Tables) -> None:
    """Scores become probabilities. If no class is possible, they are the prior."""
    scores, classes = tables.scores, tables.state[0].classes
    best = -np.inf
    for attempt in range(2):
        for label in range(classes):
            if not (is_live(tables, label) and scores[label] > -np.inf):
                scores[label] = -np.inf
            best = max(best, scores[label])
        if best > -np.inf or attempt:
            break
        for label in range(classes):
            scores[label] = 0.0
        add_prior(tables)
    total = 0.0
    for label in range(classes):
        scores[label] = np.exp(scores[label] - best) if scores[label] - best > -700 else 0.0
        total += scores[label]
    for label in range(classes):
        scores[label] = scores[label] / total if total else 0.0
        if not is_live(tables, label):
            scores[label] = -1.0


@inline
def _report(job: Job, index: int, probabilities: Floats, start: int, classes: int) -> None:
    """Record a prediction. A class that the model did not have has a probability of -1."""
    step, top, state = job.steps[index], job.top[index], job.state[0]
    for rank in range(TOP):
        top[rank].probability, top[rank].label = -1.0, -1
    for label in range(classes):
        probability, rank = probabilities[start + label], TOP - 1
        if probability > top[rank].probability:
            while rank and probability > top[rank - 1].probability:
                top[rank].probability = top[rank - 1].probability
                top[rank].label = top[rank - 1].label
                rank -= 1
            top[rank].probability, top[rank].label = probability, label
        if index < len(job.probabilities):
            job.probabilities[index, label] = probability

    step.predicted, step.confidence = top[0].label, max(top[0].probability, 0.0)
    positive = probabilities[start + state.positive] if 0 <= state.positive < classes else -1.0
    step.positive_probability = max(positive, 0.0)
    if positive >= state.threshold:
        step.predicted, step.confidence = state.positive, positive
    elif positive < state.threshold and step.predicted == state.positive and top[1].label >= 0:
        step.predicted, step.confidence = top[1].label, top[1].probability
    if step.label == AS_PREDICTED:
        step.label = step.predicted
    step.truth_probability = 0.0
    if 0 <= step.label < classes:
        step.truth_probability = max(probabilities[start + step.label], 0.0)


@inline
def _keep(job: Job, value: float) -> None:
    job.traces[job.state[0].traces] = value
    job.state[0].traces += 1


@inline
def _inherit(step: Record, source: Record) -> None:
    step.time, step.age, step.error = source.time, source.age, source.error
    step.memo_start, step.memo_end = source.memo_start, source.memo_end
    step.receipt_start, step.receipt_end = source.receipt_start, source.receipt_end


@inline
def _weigh(tables: Tables, message: Message, job: Job, step: Record) -> None:
    """Give tokens their TF-IDF values: today's, or those of the update being repeated."""
    count = message.state[0].tokens
    if step.action & REPEAT and step.receipt_end - step.receipt_start == count:
        for at in range(count):
            message.tokens[at].value = job.traces[step.receipt_start + at]
        return
    weigh_by_rarity(tables, message)
    if job.state[0].keeps_receipts and step.action & LEARN:
        step.receipt_start = job.state[0].traces
        for at in range(count):
            _keep(job, message.tokens[at].value)
        step.receipt_end = job.state[0].traces


@inline
def _tally(tables: Tables, step: Record) -> None:
    """Count the message in or out, and move the clocks."""
    state, entry = tables.state[0], tables.classes[step.label]
    state.classes = max(state.classes, step.label + 1)
    if step.weight > 0:
        if state.in_seconds:
            step.time = advance(state, step.time)
        state.age += 1
    change = 1 if step.weight > 0 else -min(entry.messages, 1)
    entry.messages += change
    state.learned += change


def compile_run(score_part: ScorePart, learn_part: LearnPart = count_part) -> Run:
    """The kernel for the variant of Naive Bayes that scores and learns a part this way."""

    @inline
    def predict(tables: Tables, message: Message) -> None:
        state, scores = tables.state[0], tables.scores
        for attempt in range(1 if state.alpha else 2):
            for label in range(state.classes):
                if attempt:
                    tables.work[len(tables.work) - 1, label] = scores[label]
                scores[label] = 0.0
            alpha = state.alpha if state.alpha else NEARLY_ZERO * (NEARLY_ZERO if attempt else 1)
            for index in range(message.state[0].parts):
                if message.parts[index].field >= 0:
                    score_part(tables, message, message.parts[index], alpha)
        if not state.alpha:
            _rule_out_impossible(tables)
        _normalise(tables)

    @inline
    def learn(tables: Tables, message: Message, names: Bytes, step: Record) -> None:
        _tally(tables, step)
        adding = step.weight > 0
        for index in range(message.state[0].parts):
            part = message.parts[index]
            if part.field < 0 and adding:
                open_field(tables, part, names)
            if part.field < 0:
                continue
            field = tables.fields[part.field]
            stamp = step.time if field.in_seconds else step.age + 1
            weight = step.weight * remaining(tables, field, stamp)
            if weight:
                open_part(tables, message, part, step.label, adding)
                learn_part(tables, message, part, step.label, weight, step.error)
                if not adding:
                    drop_empty_pairs(tables, message, part, step.label)
        if not adding and tables.totals[CLASS_FIELD, step.label].weight == 0:
            tables.state[0].learned -= tables.classes[step.label].messages
            tables.classes[step.label].messages = 0

    def run(
        tables_box: Box[Tables],
        message_box: Box[Message],
        cells_box: Box[Cells],
        job_box: Box[Job],
        data: bytes,
        first: int,
        last: int,
    ) -> int:
        """Take the steps from `first` to `last`. Short of DONE, go on from the job's `step`."""
        tables, message, cells = tables_box.value, message_box.value, cells_box.value
        job = job_box.value
        state, progress = tables.state[0], job.state[0]
        for index in range(first, last + 1):
            progress.step = index
            if state.live_terms > state.max_terms:
                return status.OVER_CAP
            if state.judged == DRIFT_BLOCK * len(tables.mistakes):
                return status.BLOCKS_ENDED
            if state.fields == MAX_FIELDS and not state.reported_fields:
                return status.FIELDS_REFUSED
            if index == last:
                break
            step = job.steps[index]
            if not step.action:
                continue
            if state.stale and step.action & PREDICT:
                return status.STALE
            outcome = extract(message, cells, data, step.row)
            if outcome:
                return outcome
            step.evidence = look_up(tables, message)
            outcome = lacks_room_for(tables, message) if step.action & LEARN else status.DONE
            if outcome:
                return outcome
            traces = progress.keeps_memos * (state.classes + 1)
            traces += progress.keeps_receipts * message.state[0].tokens
            if progress.traces + traces > len(job.traces):
                return status.TRACES_FULL

            if step.source >= 0:
                _inherit(step, job.steps[step.source])
            elif not step.action & RECALL:
                step.age, step.error = state.age, 0.0
                step.memo_start = step.memo_end = step.receipt_start = step.receipt_end = 0
            step.learned = state.learned
            if message.state[0].weighting == TFIDF:
                _weigh(tables, message, job, step)

            if step.action & PREDICT:
                predict(tables, message)
                _report(job, index, tables.scores, 0, state.classes)
                if progress.keeps_memos:
                    step.memo_start = progress.traces
                    _keep(job, state.classes)
                    for label in range(state.classes):
                        _keep(job, tables.scores[label])
                    step.memo_end = progress.traces
            elif step.memo_end > step.memo_start:
                _report(
                    job, index, job.traces, step.memo_start + 1, int(job.traces[step.memo_start])
                )
            if step.label < 0:
                continue
            if step.action & JUDGE:
                tables.mistakes[state.judged // DRIFT_BLOCK] += (
                    job.top[index, 0].label != step.label
                )
                state.judged += 1
            if step.action & LEARN:
                learn(tables, message, cells.names, step)
        return status.DONE

    return variant_kernel(run, score_part)
