"""Learns AdaptiveNB's weights by Adagrad on the log loss, from the memo of each prediction.

The order in which labels come must not teach it anything. So late labels are held until their
round closes and then taken in the order of their messages; labels that come in sorted batches are
held for a whole cycle and then shuffled; and any other run too long to be chance is not used.
"""

import numpy as np

from streamnb.kernels.adaptive.blend import CHANCES, LOGITS, NOT_A_VIEW, SQUASH, temper, weight_of
from streamnb.kernels.parsing.cells import CATEGORY, TEXT
from streamnb.kernels.runtime.compiler import inline
from streamnb.kernels.runtime.hashing import Record, mix
from streamnb.kernels.runtime.vectors import (
    WIDTH,
    blocks,
    fill,
    spread,
    total,
    vectors,
    vectors_from,
)
from streamnb.kernels.scoring.memo import (
    BELIEFS,
    CLASSES,
    FIRST_VIEW,
    ROWS,
    copy_floats,
    memo_size,
    row_at,
)
from streamnb.kernels.scoring.steps import JUDGE, PREDICT, REPEAT
from streamnb.kernels.tables.layout import CLASS_FIELD, VIEWS, WEIGHT, Floats, Tables
from streamnb.kernels.tables.message import Message

MAX_HELD = 4096
MAX_HELD_FLOATS = 2**21
POSITION, LABEL, SAMPLE_WEIGHT, MEMO = range(4)
"""The layout of a held label."""

_RATE, _MEMORY, _MAX_SQUASH = 0.2, 0.999, 0.5
_IMPLAUSIBLE_RUN, _UNLIKELY_RUN, _LONG_RUN = 1e-12, 1e-3, 150
_STALE_ROUND = 50
_FAST, _SLOW = 40, 2000
RISE, LEAP = 1, 2
"""Alarms. The error has gone up by this much, and by this many times its usual wobble:"""
_RISE, _RISE_IN_WOBBLES = 0.15, 3.5
_LEAP, _LEAP_IN_WOBBLES = 0.3, 5.0


@inline
def _follow_runs(tables: Tables, label: int) -> None:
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
def _descend(tables: Tables, field: int, view: int, gradient: float, memory: float) -> None:
    entry, weight = tables.blend[field, view], weight_of(tables, field, view)
    entry.squares = memory * max(entry.squares, 1.0) + (1 - memory) + gradient * gradient
    entry.weight = weight + _RATE * gradient / np.sqrt(entry.squares)


@inline
def _watch_errors(tables: Tables, wrong: bool) -> None:
    """Raise the alarm when the last few dozen predictions are far worse than the last thousands."""
    tuning = tables.tuning[0]
    tuning.steps, tuning.all_steps = tuning.steps + 1, tuning.all_steps + 1
    tuning.fast_error += (wrong - tuning.fast_error) / min(tuning.steps, _FAST)
    tuning.slow_error += (wrong - tuning.slow_error) / min(tuning.steps, _SLOW)
    gap = tuning.fast_error - tuning.slow_error
    tuning.wobble += (gap * gap - tuning.wobble) / min(tuning.all_steps, 5 * _SLOW)
    state = tables.state[0]
    if gap > _LEAP and gap * gap > _LEAP_IN_WOBBLES**2 * tuning.wobble:
        state.alarm = LEAP * state.may_restart
    elif (
        gap > _RISE and gap * gap > _RISE_IN_WOBBLES**2 * tuning.wobble and state.pause_at == np.inf
    ):
        state.alarm = RISE * state.may_restart


@inline
def _excess(tables: Tables, values: Floats, start: int, label: int, classes: int) -> float:
    """How far the true class's value is above the expected one."""
    expected = spread(0.0)
    for block in range(blocks(classes)):
        expected += vectors(tables.work[CHANCES])[block] * vectors_from(values, start)[block]
    return float(values[start + label] - total(expected))


@inline
def _take_step(tables: Tables, memo: Floats, label: int, weight: float, is_fresh: bool) -> bool:
    """One step, on a memo whose views are tagged by field. False if the label was not used."""
    state, classes, rows = tables.state[0], int(memo[CLASSES]), int(memo[ROWS]) + 1
    if not max(label, 1) < classes <= state.classes:
        return False
    if not is_fresh:
        fill(tables.scores, classes, 0.0)
        for row in range(FIRST_VIEW, rows):
            at = row_at(memo, row)
            if memo[at] >= 0:
                share = weight_of(tables, int(memo[at]) // VIEWS, int(memo[at]) % VIEWS)
                for block in range(blocks(classes)):
                    vectors(tables.scores)[block] += share * vectors_from(memo, at + 1)[block]
        tables.scores[classes : blocks(classes) * WIDTH] = -np.inf  # Classes that came later.
        temper(tables, classes)

    for row in range(FIRST_VIEW, rows):
        at = row_at(memo, row)
        if memo[at] < 0:
            continue
        field, view = int(memo[at]) // VIEWS, int(memo[at]) % VIEWS
        gradient = _excess(tables, memo, at + 1, label, classes)
        _descend(tables, field, view, gradient * weight * state.sharpness, _MEMORY)
        if view == VIEWS - 1 or tables.fields[field].kind in (TEXT, CATEGORY):
            # Terms never count against the class that they were seen with.
            tables.blend[field, view].weight = max(tables.blend[field, view].weight, 0.0)

    beliefs, wrong = memo[row_at(memo, BELIEFS) + 1 :], False
    for other in range(classes):
        wrong |= beliefs[other] > beliefs[label]
    gradient = _excess(tables, tables.work[LOGITS], 0, label, classes)
    _descend(tables, CLASS_FIELD, SQUASH, -gradient * weight * state.log_margin, 1.0)
    squash = tables.blend[CLASS_FIELD, SQUASH]
    squash.weight = min(max(squash.weight, 0.0), _MAX_SQUASH)
    _watch_errors(tables, wrong)
    return True


@inline
def _close_round(tables: Tables) -> None:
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
            _take_step(tables, held[at + MEMO :], label, held[at + SAMPLE_WEIGHT], False)
    tuning.last_round = tuning.round
    tuning.round = tuning.held = tuning.held_floats = tuning.halvings = 0


@inline
def _is_sampled(position: float, halvings: float) -> bool:
    return mix(int(position), 0) & ((1 << int(halvings)) - 1) == 0


@inline
def _hold(tables: Tables, step: Record, position: float) -> None:
    """When there is no more room, half go, chosen by their position alone."""
    tuning, held, size = tables.tuning[0], tables.held, MEMO + memo_size(tables.memo)
    while tuning.held == MAX_HELD or tuning.held_floats + size + WIDTH > len(held):
        if not tuning.held or tuning.halvings > 60:
            return
        at, count = 0, int(tuning.held)
        tuning.halvings, tuning.held, tuning.held_floats = tuning.halvings + 1, 0, 0
        for _ in range(count):
            length = MEMO + memo_size(held[at + MEMO :])
            if _is_sampled(held[at + POSITION], tuning.halvings):
                copy_floats(held, int(tuning.held_floats), held, at, length)
                tuning.held, tuning.held_floats = tuning.held + 1, tuning.held_floats + length
            at += length
    if _is_sampled(position, tuning.halvings):
        at = int(tuning.held_floats)
        held[at + POSITION], held[at + LABEL], held[at + SAMPLE_WEIGHT] = (
            position,
            step.label,
            step.weight,
        )
        copy_floats(held, at + MEMO, tables.memo, 0, size - MEMO)
        tuning.held, tuning.held_floats = tuning.held + 1, tuning.held_floats + size


@inline
def _tag_by_field(tables: Tables, message: Message) -> None:
    memo = tables.memo
    for row in range(FIRST_VIEW, int(memo[ROWS]) + 1):
        at = row_at(memo, row)
        part, view = int(memo[at]) // VIEWS, int(memo[at]) % VIEWS
        field = message.parts[part].field if 0 <= part < message.state[0].parts else -1
        memo[at] = field * VIEWS + view if field >= 0 else NOT_A_VIEW


@inline
def tune(tables: Tables, message: Message, step: Record) -> None:
    """Also set the step's `error_weight`: how far its error may be counted as surprise."""
    state, tuning, memo = tables.state[0], tables.tuning[0], tables.memo
    if step.action & REPEAT or step.weight < 0:
        return
    step.error_weight = 0.0
    is_late, judged = step.age < state.age, step.action & JUDGE != 0
    # This message was predicted after the round's first label came, so a new round begins.
    closes_round = judged and tuning.round > 0 and step.age > tuning.round_opened
    if judged and not is_late:
        _follow_runs(tables, step.label)
        if (
            tuning.run_length == 1
            and tuning.cycle_label
            and (tuning.cycle_label == step.label + 1 or not tuning.sorted_runs)
        ):
            # Sorted labels have come round to where they began, or are sorted no more.
            closes_round, tuning.cycle_label, tuning.cycles = True, 0, tuning.cycles + 1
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
        step.error_weight = _take_step(tables, memo, step.label, step.weight, is_fresh)
