"""The layout of a job: the steps to take on a batch, and what each of them found."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels.runtime import simd
from streamnb.kernels.runtime.compiler import Floats, RecordArray, dtype_of, inline, kernel
from streamnb.kernels.runtime.machine import choose, trailing_zeros, unsigned
from streamnb.kernels.runtime.simd import WIDTH, blocks, each_block, vectors, vectors_from
from streamnb.kernels.scoring.memo import CLASSES, PROBABILITIES

TOP = 5

# What a step does, as bits.
PREDICT = 1
LEARN = 2  # With a negative weight, unlearn.
JUDGE = 4  # Compare the label with the prediction.
RECALL = 8  # The prediction was made earlier; `age`, `time` and the memo are from then.
REPEAT = 16  # The update was made earlier; `error_weight` and the receipt are from then.

AS_PREDICTED = -2  # A label that stands for whatever was predicted.

# How much of each memo a job keeps.
NO_MEMOS, MEMO_HEADS, WHOLE_MEMOS = range(3)

STATE = dtype_of(
    step="i8",
    ranks="i8",  # how many of the likeliest classes are wanted, from 1 to TOP
    positive="i8",
    threshold="f8",
    keeps_memos="i8",
    keeps_receipts="i8",
    traces="i8",
)
STEP = dtype_of(
    action="i4",
    label="i4",
    weight="f8",
    time="f8",
    source="i4",  # an earlier step of this batch to recall or repeat, or -1
    row="i4",
    position="f8",  # of a message in its stream, needed only if its label is late
    age="f8",
    error_weight="f8",
    memo_start="i8",  # in `traces`
    memo_end="i8",
    receipt_start="i8",  # in `traces`: the numbers and token values that were learned
    receipt_end="i8",
    learned="i8",
    evidence="i4",
    predicted="i4",
    confidence="f8",
    truth_probability="f8",
    positive_probability="f8",
)
SCORED = dtype_of(
    confidence="f8",
    truth_probability="f8",
    positive_probability="f8",
    truth="i4",
    predicted="i4",
    row="i4",
)
CHOICE = dtype_of(probability="f8", label="i8")


class JobArrays(NamedTuple):
    """Holds a job's steps and their results, as kernels see them."""

    state: RecordArray
    steps: RecordArray
    top: RecordArray  # (steps, TOP): the likeliest classes, padded with a label of -1.
    probabilities: Floats  # (steps, columns), or empty if they are not wanted.
    columns: NDArray[np.int64]  # The class of each column.
    traces: Floats  # What late labels and corrections need to know about earlier steps.


@inline
def _rank(top: RecordArray, ranks: int, memo: Floats, spare: Floats) -> None:
    """List a memo's likeliest classes. Among equals, the class that came first leads."""
    classes, left = int(memo[CLASSES]), vectors(spare)
    for block in each_block(classes):
        left[block] = simd.within(vectors_from(memo, PROBABILITIES), block, classes, -1.0)
    for rank in range(ranks):
        best, label = -1.0, -1
        if rank < classes:
            highest = left[0]
            for block in range(1, blocks(classes)):
                highest = simd.higher(left[block], highest)
            best = simd.largest(highest)
        if best >= 0:
            for block in range(blocks(classes) - 1, -1, -1):
                place = trailing_zeros(~simd.bits(left[block] < best))
                label = choose(place < WIDTH, block * WIDTH + place, label)
            spare[unsigned(label)] = -1.0
        top[rank].probability, top[rank].label = best, label


@inline
def report(job: JobArrays, index: int, memo: Floats, spare: Floats) -> None:
    """Record a prediction. A class that the model did not have has a probability of -1."""
    step, top, state = job.steps[unsigned(index)], job.top[unsigned(index)], job.state[0]
    classes = int(memo[CLASSES])
    _rank(top, state.ranks, memo, spare)
    for column in range(unsigned(len(job.columns))):
        label = unsigned(PROBABILITIES + job.columns[column])
        job.probabilities[unsigned(index), column] = memo[label]

    step.predicted, step.confidence = top[0].label, max(top[0].probability, 0.0)
    positive = memo[PROBABILITIES + state.positive] if 0 <= state.positive < classes else -1.0
    step.positive_probability = max(positive, 0.0)
    if positive >= state.threshold:
        step.predicted, step.confidence = state.positive, positive
    elif positive < state.threshold and step.predicted == state.positive and top[1].label >= 0:
        step.predicted, step.confidence = top[1].label, top[1].probability
    if step.label == AS_PREDICTED:
        step.label = step.predicted
    step.truth_probability = 0.0
    if 0 <= step.label < classes:
        step.truth_probability = max(memo[PROBABILITIES + step.label], 0.0)


@kernel
def list_judged(steps: RecordArray, scored: RecordArray) -> tuple[int, int]:
    """List the steps that were judged. Return how many, and messages learned less unlearned."""
    judged = learned = 0
    for step in steps:
        if step.label >= 0 and step.action & LEARN:
            learned += int(np.sign(step.weight))
        if step.label >= 0 and step.action & JUDGE:
            out, judged = scored[judged], judged + 1
            out.truth, out.predicted, out.row = step.label, step.predicted, step.row
            out.confidence, out.truth_probability = step.confidence, step.truth_probability
            out.positive_probability = step.positive_probability
    return judged, learned
