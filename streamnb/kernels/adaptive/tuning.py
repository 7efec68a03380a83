"""Learns AdaptiveNB's weights by Adagrad on the log loss, from the memo of each prediction.

The order in which labels come must not teach it anything. So late labels are held until their
round closes and then taken in the order of their messages; labels that come in sorted batches are
held for a whole cycle and then shuffled; and any other run too long to be chance is not used.
"""

import numpy as np

from streamnb.kernels.adaptive import blend
from streamnb.kernels.adaptive.blend import FIRST_VIEW, TEMPERATURE
from streamnb.kernels.adaptive.state import MAX_HELD, AdaptiveTables
from streamnb.kernels.parsing.cells import MAX_COUNT
from streamnb.kernels.runtime import simd
from streamnb.kernels.runtime.compiler import Floats, Record, inline
from streamnb.kernels.runtime.hashing import mix
from streamnb.kernels.runtime.machine import unsigned
from streamnb.kernels.runtime.simd import WIDTH, blocks, copy_floats, each_block, fill, vectors
from streamnb.kernels.scoring.memo import CLASSES, ROWS, memo_size, row_at
from streamnb.kernels.scoring.steps import JUDGE, PREDICT, REPEAT
from streamnb.kernels.tables.arrays import require
from streamnb.kernels.tables.layout import CLASS_FIELD, LEAP, MAX_CLASSES, RISE, WEIGHT
from streamnb.kernels.tables.message import Message

POSITION, LABEL, SAMPLE_WEIGHT, MEMO = range(4)  # The layout of a held label.

_RATE, _MEMORY, _MAX_TEMPERATURE = 0.2, 0.999, 0.5
_IMPLAUSIBLE_RUN, _UNLIKELY_RUN, _LONG_RUN = 1e-12, 1e-3, 150
_STALE_ROUND = 50
_FAST, _SLOW = 40, 2000
# An alarm needs the error to go up by this much, and by this many standard deviations.
_RISE, _RISE_DEVIATIONS = 0.15, 3.5
_LEAP, _LEAP_DEVIATIONS = 0.3, 5.0


@inline
def _follow_runs(tables: AdaptiveTables, label: int) -> None:
    """Note whether this run of one label, or one just before, is too long to be chance."""
    tuning = tables.tuning[0]
    if label + 1 != tuning.run_label:
        tuning.run_label, tuning.run_chance = label + 1, 1.0
        tuning.last_run_length, tuning.run_length = tuning.run_length, 0
        tuning.suspect_runs = max(tuning.suspect_runs - 1, 0.0)
        tuning.sorted_runs = max(tuning.sorted_runs - 1, 0.0)
        own = tables.totals[CLASS_FIELD, WEIGHT, label]
        tuning.run_share = (own + 1) / (tables.pooled[CLASS_FIELD, 0].weight + 2)
    follows_long_run = tuning.last_run_length >= _LONG_RUN and tuning.run_chance < _UNLIKELY_RUN
    tuning.run_chance = max(tuning.run_chance * tuning.run_share, 1e-100)
    tuning.run_length += 1
    if tuning.run_chance < _IMPLAUSIBLE_RUN:
        tuning.suspect_runs = 2
    if follows_long_run or (tuning.run_length >= _LONG_RUN and tuning.suspect_runs):
        tuning.sorted_runs = tables.state[0].classes + 2


@inline
def _descend(
    tables: AdaptiveTables, field: int, weight: int, gradient: float, memory: float
) -> None:
    entry = tables.weights[unsigned(field), unsigned(weight)]
    value = blend.weight_of(tables, field, weight)
    entry.squares = memory * max(entry.squares, 1.0) + (1 - memory) + gradient * gradient
    value += _RATE * gradient / np.sqrt(entry.squares)
    entry.weight = max(value, tables.variant.least_weights[unsigned(weight)])


@inline
def _watch_errors(tables: AdaptiveTables, wrong: bool) -> None:
    """Raise the alarm when the last few dozen predictions are far worse than the last thousands."""
    tuning = tables.tuning[0]
    tuning.steps += 1
    tuning.all_steps += 1
    tuning.fast_error += (wrong - tuning.fast_error) / min(tuning.steps, _FAST)
    tuning.slow_error += (wrong - tuning.slow_error) / min(tuning.steps, _SLOW)
    gap = tuning.fast_error - tuning.slow_error
    tuning.gap_variance += (gap * gap - tuning.gap_variance) / min(tuning.all_steps, 5 * _SLOW)
    state, variance = tables.state[0], tuning.gap_variance
    if gap > _LEAP and gap * gap > _LEAP_DEVIATIONS**2 * variance:
        state.alarm = LEAP * state.may_restart
    elif gap > _RISE and gap * gap > _RISE_DEVIATIONS**2 * variance and state.pause_at == np.inf:
        state.alarm = RISE * state.may_restart


@inline
def _excess(tables: AdaptiveTables, values: Floats, label: int, classes: int) -> float:
    """Return how far the true class's value is above the expected one."""
    expected = simd.spread(0.0)
    for block in each_block(classes):
        expected += vectors(tables.beliefs)[block] * vectors(values)[block]
    return float(values[unsigned(label)]) - simd.total(expected)


@inline
def _view_in(tables: AdaptiveTables, memo: Floats, row: int) -> tuple[int, int, int]:
    """Return a row's field, which of its weights the row has (or -1), and where its values are."""
    at = row_at(memo, row)
    field, slot = blend.read_tag(memo[unsigned(at)])
    return field, blend.weight_in_slot(tables, field, slot), at + 1


@inline
def _train(tables: AdaptiveTables, memo: Floats, label: int, weight: float, is_fresh: bool) -> bool:
    """Train the weights on a memo whose views are tagged by field. Return whether it was used."""
    tempering, classes, rows = tables.tempering[0], int(memo[CLASSES]), int(memo[ROWS]) + 1
    if not max(label, 1) < classes <= tables.state[0].classes:
        return False
    if not is_fresh:
        fill(tables.scores, classes, 0.0)
        for row in range(FIRST_VIEW, rows):
            field, view, at = _view_in(tables, memo, row)
            if view >= 0:
                blend.add_view(tables, blend.weight_of(tables, field, view), memo[at:], classes)
        tables.scores[classes : blocks(classes) * WIDTH] = -np.inf  # Classes that came later.
        blend.temper(tables, classes)

    for row in range(FIRST_VIEW, rows):
        field, view, at = _view_in(tables, memo, row)
        if view >= 0:
            gradient = _excess(tables, memo[at:], label, classes)
            _descend(tables, field, view, gradient * weight * tempering.factor, _MEMORY)

    beliefs, wrong = memo[blend.beliefs_at(memo) :], False
    for other in range(classes):
        wrong |= beliefs[other] > beliefs[label]
    gradient = _excess(tables, tables.logits, label, classes)
    _descend(tables, CLASS_FIELD, TEMPERATURE, -gradient * weight * tempering.log_margin, 1.0)
    temperature = tables.weights[CLASS_FIELD, TEMPERATURE]
    temperature.weight = min(temperature.weight, _MAX_TEMPERATURE)
    _watch_errors(tables, wrong)
    return True


@inline
def _close_round(tables: AdaptiveTables) -> None:
    tuning, held, order = tables.tuning[0], tables.held, tables.held_order
    at = 0
    for count in range(int(tuning.held)):
        rank = count
        while rank and held[order[rank - 1] + POSITION] > held[at + POSITION]:
            order[rank] = order[rank - 1]
            rank -= 1
        order[rank] = at
        at += MEMO + memo_size(held[at + MEMO :])
    for rank in range(int(tuning.held)):
        at = order[rank]
        label, is_shuffled = int(held[at + LABEL]), held[at + POSITION] < 0
        if not is_shuffled:
            _follow_runs(tables, label)
        if tables.state[0].alarm != LEAP and (is_shuffled or not tuning.suspect_runs):
            _train(tables, held[at + MEMO :], label, held[at + SAMPLE_WEIGHT], False)
    tuning.last_round = tuning.round
    tuning.round = tuning.held = tuning.held_floats = tuning.halvings = 0


@inline
def _is_sampled(position: float, halvings: float) -> bool:
    return mix(int(position), 0) & ((1 << int(halvings)) - 1) == 0


@inline
def _hold(tables: AdaptiveTables, step: Record, position: float) -> None:
    """Hold a label and its memo. When `held` is full, half go, chosen by their position alone."""
    tuning, held, size = tables.tuning[0], tables.held, MEMO + memo_size(tables.memo)
    while tuning.held == MAX_HELD or tuning.held_floats + size + WIDTH > len(held):
        if not tuning.held or tuning.halvings > 60:
            return
        at, count = 0, int(tuning.held)
        tuning.halvings += 1
        tuning.held = tuning.held_floats = 0
        for _ in range(count):
            length = MEMO + memo_size(held[at + MEMO :])
            if _is_sampled(held[at + POSITION], tuning.halvings):
                copy_floats(held, int(tuning.held_floats), held, at, length)
                tuning.held += 1
                tuning.held_floats += length
            at += length
    if _is_sampled(position, tuning.halvings):
        at = int(tuning.held_floats)
        held[at + POSITION], held[at + LABEL] = position, step.label
        held[at + SAMPLE_WEIGHT] = step.weight
        copy_floats(held, at + MEMO, tables.memo, 0, size - MEMO)
        tuning.held += 1
        tuning.held_floats += size


@inline
def _tag_by_field(tables: AdaptiveTables, message: Message) -> None:
    memo = tables.memo
    for row in range(FIRST_VIEW, int(memo[ROWS]) + 1):
        at = row_at(memo, row)
        part, slot = blend.read_tag(memo[at])
        field = message.parts[part].field if 0 <= part < message.state[0].parts else -1
        memo[at] = blend.tag_for(field, slot) if field >= 0 else blend.NOT_A_VIEW


@inline
def tune(tables: AdaptiveTables, message: Message, step: Record) -> None:
    """Train on a label or hold it. Set the step's `error_weight`: how far views learn its error."""
    state, tuning, memo = tables.state[0], tables.tuning[0], tables.memo
    if step.action & REPEAT or step.weight < 0:
        return
    step.error_weight = 0.0
    is_late, judged = step.age < state.age, step.action & JUDGE != 0
    # This message was predicted after the round's first label came, so a new round begins.
    closes_round = judged and tuning.round > 0 and step.age > tuning.round_opened
    if judged and not is_late:
        _follow_runs(tables, step.label)
        # Sorted labels have come round to where they began, or are sorted no more.
        ends_cycle = tuning.cycle_label == step.label + 1 or not tuning.sorted_runs
        if tuning.run_length == 1 and tuning.cycle_label and ends_cycle:
            closes_round, tuning.cycle_label = True, 0
            tuning.cycles += 1
        if tuning.run_length == 1 and tuning.sorted_runs and not tuning.cycle_label:
            tuning.cycle_label = step.label + 1
    if closes_round:
        _close_round(tables)
    if judged and is_late:
        tuning.round_opened = tuning.round_opened if tuning.round else state.age
        tuning.round += 1
    if not memo[ROWS] or step.age < state.restarted or step.label >= state.classes:
        return
    _tag_by_field(tables, message)
    can_be_wrong = memo[CLASSES] > max(step.label, 1)
    if is_late or not judged:
        if judged:
            _hold(tables, step, step.position)
        # Predictions made long ago all err the same way, and must not all be corrected in full.
        step.error_weight = can_be_wrong / (1 + (tuning.last_round / _STALE_ROUND) ** 2)
    elif tuning.cycle_label:
        _hold(tables, step, -1 - (mix(int(state.age), 0) & 0xFFFFFFFF))
        step.error_weight = can_be_wrong and tuning.cycles > 0
    elif not (tuning.suspect_runs or tuning.sorted_runs):
        is_fresh = step.action & PREDICT != 0 and not closes_round
        step.error_weight = _train(tables, memo, step.label, step.weight, is_fresh)


def check_held(held: Floats, tuning: Record, fields: int, labels: int) -> None:
    """Walk a file's late labels and their memos as the kernels will, and raise if unsafe."""
    at = 0
    for _ in range(int(tuning["held"])):
        start = at + MEMO + 1
        require(start < len(held), "late labels")
        position, label, weight, classes, rows = held[at : start + 1].tolist()
        require(abs(position) <= 2**63 and 0 <= weight <= MAX_COUNT, "late labels")
        require(0 <= label < labels, "late labels")
        require(0 <= classes <= MAX_CLASSES and 1 <= rows <= len(held), "late labels")
        width = int(classes) + 1
        at = start + (int(rows) + 1) * width
        tags = held[start + width : at : width].clip(0)
        require(tags.max(initial=0) < 2**52, "late labels")
        require((tags % 2**32 < blend.SLOTS * fields).all(), "late labels")
    require(at == len(held) == tuning["held_floats"], "late labels")
