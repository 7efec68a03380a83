"""The arrays that AdaptiveNB adds to the tables, and how they are saved. Views may add more."""

import numpy as np

from streamnb.kernels.runtime.compiler import Floats, Integers, RecordArray, dtype_of
from streamnb.kernels.runtime.simd import WIDTH
from streamnb.kernels.tables.arrays import AGE, ANY, PER_CLASS, PER_FIELD, TALLY, Bounds, array
from streamnb.kernels.tables.layout import CHUNK, Tables

PER_WEIGHT, PER_TERM_VIEW = "weights", "term views"
MAX_HELD = 4096
MAX_HELD_FLOATS = 2**21

STORED_TUNING = {
    **dict.fromkeys(("steps", "all_steps"), TALLY),
    **dict.fromkeys(("fast_error", "slow_error", "wobble"), Bounds(0, 1)),
    "run_label": TALLY,
    **dict.fromkeys(("run_share", "run_chance"), Bounds(0, np.inf)),
    **dict.fromkeys(("run_length", "last_run_length", "suspect_runs", "sorted_runs"), TALLY),
    **dict.fromkeys(("cycle_label", "cycles", "round", "last_round"), TALLY),
    "round_opened": AGE,
    "halvings": Bounds(0, 61, whole=True),
    "held": Bounds(0, MAX_HELD, whole=True),
    "held_floats": Bounds(0, MAX_HELD_FLOATS - WIDTH, whole=True),
}
"""The counters of `tuning.py`, as files name them. Kernels say `gap_variance` for one."""
_TUNING = [("gap_variance" if name == "wobble" else name, "f8") for name in STORED_TUNING]


def _weights_by_slot(tables: "AdaptiveTables") -> RecordArray:
    places = tables.variant.weight_at[tables.fields["kind"][: tables.state["fields"][0]]]
    weights: RecordArray = tables.weights[np.arange(len(places))[:, None], places]
    weights[places < 0] = 0
    return weights


class AdaptiveTables(Tables):
    """Declares the blend's weights, what tunes them, and the scratch that views share."""

    weights: RecordArray = array(
        PER_FIELD,
        PER_WEIGHT,
        dtype=dtype_of(weight="f8", squares="f8"),
        stored_as="fields.blend",
        bounds={"weight": AGE._replace(nan=True), "squares": Bounds(0, np.inf, nan=True)},
        export=_weights_by_slot,
    )
    """TEMPERATURE, then one for each view. `squares` of 0 stands for the starting weight."""
    tuning: RecordArray = array(1, dtype=_TUNING, stored_as="progress.tuning", bounds=STORED_TUNING)
    held: Floats = array(
        MAX_HELD_FLOATS,
        stored_as="held",
        bounds=ANY,
        export=lambda tables: tables.held[: int(tables.tuning["held_floats"][0])],
    )
    """Late labels with their memos, until their round closes."""
    held_order: Integers = array(MAX_HELD, dtype=np.int64)

    tempering: RecordArray = array(1, dtype=dtype_of(factor="f8", log_margin="f8"), scratch=True)
    """`blend.temper` leaves `tempering`, `logits` and `beliefs` for working out the gradient."""
    logits: Floats = array(PER_CLASS, scratch=True)
    beliefs: Floats = array(PER_CLASS, scratch=True)

    term_sums: Floats = array(PER_TERM_VIEW, 3, PER_CLASS, scratch=True)
    """`walker.py` adds up each view's evidence in `term_sums`, using class and token weights."""
    class_weights: Floats = array(PER_TERM_VIEW, PER_CLASS, scratch=True)
    token_weights: Floats = array(PER_TERM_VIEW, CHUNK + WIDTH, scratch=True)
