"""The kernel behind every interface: predict each message of a batch, then learn it."""

from streamnb.kernels.parsing.features import TFIDF, Features
from streamnb.kernels.runtime import status
from streamnb.kernels.runtime.compiler import Record, inline, kernel
from streamnb.kernels.runtime.machine import signed, unsigned
from streamnb.kernels.runtime.simd import WIDTH, copy_floats
from streamnb.kernels.scoring import steps
from streamnb.kernels.scoring.memo import CLASSES, HEAD_ROWS, PROBABILITIES, ROWS, memo_size
from streamnb.kernels.scoring.products import clear_scores, take_logs
from streamnb.kernels.scoring.softmax import NEARLY_ZERO
from streamnb.kernels.scoring.steps import JUDGE, LEARN, PREDICT, RECALL, REPEAT, JobArrays
from streamnb.kernels.tables.counting import lacks_room_for, learn
from streamnb.kernels.tables.layout import DRIFT_BLOCK, Tables, needs
from streamnb.kernels.tables.matching import lacks_space, look_up, weigh_by_rarity
from streamnb.kernels.tables.message import Message, between


@inline
def _needs_python(tables: Tables) -> int:
    state = tables.state[0]
    if state.live_terms > state.max_terms:
        return status.OVER_CAP
    if state.judged == DRIFT_BLOCK * len(tables.mistakes):
        return status.BLOCKS_ENDED
    if state.fields >= state.max_fields and not state.reported_fields:
        return status.FIELDS_REFUSED
    if state.estimated_field:
        return status.MOMENTS_LOST
    return status.PAUSED if state.alarm or state.age >= state.pause_at else status.DONE


@inline
def _lacks_room(
    tables: Tables, message: Message, features: Features, job: JobArrays, step: Record
) -> int:
    size, progress = message.state[0], job.state[0]
    rows = 1 + tables.variant.most_memo_rows(tables, size.parts)
    memo = 1 + rows * (tables.state[0].classes + 1)  # The most floats that it can take.
    receipt = progress.keeps_receipts * (size.parts + size.tokens)
    if progress.traces + receipt + memo * (progress.keeps_memos > 0) > len(job.traces):
        return status.TRACES_FULL
    if step.action & RECALL:
        memo = max(memo, step.memo_end - step.memo_start)
    if memo + WIDTH > len(tables.memo):
        return needs(tables, status.MEMO_FULL, memo + WIDTH)
    return lacks_room_for(tables, message, features, step) if step.action & LEARN else status.DONE


@inline
def _inherit(step: Record, source: Record) -> None:
    step.time, step.age, step.position = source.time, source.age, source.position
    step.error_weight = source.error_weight
    step.memo_start, step.memo_end = source.memo_start, source.memo_end
    step.receipt_start, step.receipt_end = source.receipt_start, source.receipt_end


@inline
def _exchange_receipt(tables: Tables, message: Message, job: JobArrays, step: Record) -> None:
    """Write down the numbers and values about to be learned or, to repeat that, read them back."""
    size, progress, repeats = message.state[0], job.state[0], step.action & REPEAT
    parts = size.own_parts * tables.variant.adjusts_numbers
    tokens = size.own_tokens * (size.weighting == TFIDF)
    if not repeats:
        step.receipt_start, step.receipt_end = progress.traces, progress.traces + parts + tokens
        progress.traces = step.receipt_end
    elif step.receipt_end - step.receipt_start != parts + tokens:
        return
    receipt = job.traces[step.receipt_start :]
    for at in range(parts):
        part = message.parts[at]
        part.number = receipt[at] = receipt[at] if repeats else part.number
    for index in range(tokens):
        token = message.tokens[index]
        at = parts + signed(token.source) - size.first_source
        token.value = receipt[at] = receipt[at] if repeats else token.value


@inline
def _keep_memo(tables: Tables, job: JobArrays, step: Record) -> None:
    memo, progress = tables.memo, job.state[0]
    rows = memo[ROWS]
    if progress.keeps_memos == steps.MEMO_HEADS:
        memo[ROWS] = min(rows, HEAD_ROWS - 1)
    step.memo_start, step.memo_end = progress.traces, progress.traces + memo_size(memo)
    copy_floats(job.traces, step.memo_start, memo, 0, step.memo_end - step.memo_start)
    progress.traces, memo[ROWS] = step.memo_end, rows


@inline
def _predict(tables: Tables, message: Message) -> None:
    state, scores, memo = tables.state[0], tables.scores, tables.memo
    memo[CLASSES] = state.classes
    for attempt in range(1 if state.alpha else 2):
        if attempt:
            take_logs(tables)
            copy_floats(tables.first_scores, 0, scores, 0, state.classes)
        clear_scores(tables)
        alpha = state.alpha if state.alpha else NEARLY_ZERO * (NEARLY_ZERO if attempt else 1)
        for index in between(0, message.state[0].parts):
            if message.parts[index].field >= 0:
                tables.variant.score_part(tables, message, message.parts[index], alpha)
    tables.variant.conclude(tables)
    copy_floats(memo, PROBABILITIES, scores, 0, state.classes)


@kernel
def run(
    tables: Tables, message: Message, features: Features, job: JobArrays, first: int, last: int
) -> int:
    """Take the steps from `first` to `last`. Short of DONE, go on from the job's `step`."""
    state, progress, memo = tables.state[0], job.state[0], tables.memo
    for index in range(first, last + 1):
        progress.step = index
        outcome = _needs_python(tables)
        if outcome or index == last:
            return outcome
        step = job.steps[unsigned(index)]
        if not step.action:
            continue
        if state.stale and step.action & PREDICT:
            return status.STALE
        if step.source >= 0:
            _inherit(step, job.steps[step.source])
        elif not step.action & RECALL:
            step.age, step.error_weight = state.age, 0.0
            step.memo_start = step.memo_end = step.receipt_start = step.receipt_end = 0
        outcome = lacks_space(tables, message, features, step.row)
        if outcome:
            return outcome
        step.evidence, step.learned = look_up(tables, message, features, step.row), state.learned
        outcome = _lacks_room(tables, message, features, job, step)
        if outcome:
            return outcome

        if message.state[0].weighting == TFIDF:
            weigh_by_rarity(tables, message)
        tables.variant.prepare(tables, message)
        if step.action & REPEAT or (progress.keeps_receipts and step.action & LEARN):
            _exchange_receipt(tables, message, job, step)

        memo[CLASSES] = memo[ROWS] = 0
        if step.action & PREDICT:
            _predict(tables, message)
            if progress.keeps_memos:
                _keep_memo(tables, job, step)
        else:
            copy_floats(memo, 0, job.traces, step.memo_start, step.memo_end - step.memo_start)
        if step.action & (PREDICT | RECALL):
            steps.report(job, index, memo, tables.unranked)
        if step.label < 0:
            continue
        if step.action & JUDGE:
            wrong = job.top[index, 0].label != step.label
            tables.mistakes[state.judged // DRIFT_BLOCK] += wrong
            state.judged += 1
            state.errors += wrong
        if step.action & LEARN:
            tables.variant.tune(tables, message, step)
            learn(tables, message, features, step)
    return status.DONE
