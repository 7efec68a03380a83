"""Puts AdaptiveNB together from a list of views. See docs/adaptive.md."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from streamnb.kernels.adaptive import blend, learning, tuning
from streamnb.kernels.adaptive.state import PER_TERM_VIEW, PER_WEIGHT, AdaptiveTables
from streamnb.kernels.adaptive.view import TermSum, View, each
from streamnb.kernels.adaptive.views import VIEWS
from streamnb.kernels.adaptive.walker import compile_walk, read_sum
from streamnb.kernels.parsing.cells import CATEGORY, KINDS, NUMBER, PRIOR, TEXT
from streamnb.kernels.runtime.changes import Changes
from streamnb.kernels.runtime.compiler import Floats, Integers, Record, inline
from streamnb.kernels.scoring.memo import ROWS, add_row, memo_size
from streamnb.kernels.scoring.variant import Hook, Saved, Variant, pair_values
from streamnb.kernels.tables.arrays import FINITE, require
from streamnb.kernels.tables.layout import LEARNED_PRIOR, Tables
from streamnb.kernels.tables.message import Message

_FORMAT_1_SLOTS = {
    **{"long class shares": 0, "medium class shares": 1, "short class shares": 2},
    **{"long gaussian": 0, "medium gaussian": 1, "short gaussian": 2},
    **{"multinomial": 0, "complement": 1, "surprise": 3, "temperature": 3},
}
"""Files and memos know a weight by its field's kind and its slot. Later views take slots 4 on."""

_TEMPERATURE = View("temperature", {PRIOR: 0.2})  # Only its weight is used.
_MANY_FIELDS = 8
_LENGTH_POWER = 0.4
_BY_LENGTH = np.arange(256.0).clip(1) ** -_LENGTH_POWER


@dataclass(kw_only=True, eq=False, repr=False)
class AdaptiveVariant(Variant):
    """Adds what kernels need to know of the views. `adaptive_variant` makes one."""

    starting_weights: Floats  # (kinds of field, weights)
    least_weights: Floats  # Tuning takes no weight below its item here.
    weight_at: Integers  # (kinds of field, slots): the weight that is stored there, or -1.
    most_views: int  # No kind of field has more views.
    term_views: int

    def lengths(self) -> dict[str, int]:
        own = {PER_WEIGHT: len(self.least_weights), PER_TERM_VIEW: self.term_views}
        return super().lengths() | own

    def check_saved(self, saved: Saved, classes: int) -> None:
        """Check the held labels, and replace what overflowed on numbers of extreme sizes."""
        weights, held = saved[self.saved["weights"].key], saved[self.saved["held"].key]
        require(not len(weights) or weights.shape[1] <= self.weight_at.shape[1], "the views")
        tuning.check_held(held, saved[self.saved["tuning"].key][0], len(weights), classes)
        held[~np.isfinite(held)] = 0
        weights[np.isnan(weights["weight"])] = 0  # Which stands for the starting weight.
        weights["squares"] = np.fmin(weights["squares"], FINITE.high)

    def forget_numbers(self, tables: AdaptiveTables) -> None:
        tables.tuning["held"] = tables.tuning["held_floats"] = 0

    def restart(self, old: AdaptiveTables, fresh: AdaptiveTables) -> None:
        for name in "all_steps", "gap_variance", "last_round":
            fresh.tuning[name] = old.tuning[name]

    def take_over(self, changes: Changes, tables: AdaptiveTables) -> None:
        changes.update(tables.tuning[0], fast_error=tables.tuning[0]["slow_error"])

    def finish_shares(
        self, tables: AdaptiveTables, by_part: Floats, by_token: Floats, odds: Floats
    ) -> None:
        by_part *= tables.tempering["factor"]
        by_token *= tables.tempering["factor"]
        if tables.state["prior"][0] != LEARNED_PRIOR:  # It is applied after the blend.
            by_part[0] += np.log(odds.clip(1e-300)) @ [1, -1] - by_part.sum() - by_token.sum()


def _compile_view(view: View, weight: int, slot: int, row: int) -> Hook:
    """Return a hook that scores a part by one view, into the memo and the blend."""
    kinds, score, has_terms = view.kinds, view.score, view.terms is not None
    is_product = bool(view.terms and view.terms.is_product)

    @inline
    def add(tables: AdaptiveTables, message: Message, part: Record, scale: float) -> None:
        if not kinds >> part.kind & 1 or (has_terms and not part.known):
            return
        out, known = tables.memo[memo_size(tables.memo) + 1 :], part.known
        if has_terms:
            scale *= _BY_LENGTH[known] if known < len(_BY_LENGTH) else known**-_LENGTH_POWER
            read_sum(tables, row, is_product, out)
        if score(tables, message, part, scale, out):
            add_row(tables.memo, blend.tag_for(part.index, slot))
            share = blend.weight_of(tables, part.field, weight)
            blend.add_view(tables, share, out, tables.state[0].classes)

    return add


def _compile_scoring(views: Sequence[View], slots: Sequence[int], names: Sequence[str]) -> Hook:
    rows = (np.cumsum([view.terms is not None for view in views]) - 1).tolist()
    sums: dict[int, dict[int, TermSum]] = defaultdict(dict)  # By kind of field, and then by row.
    for row, view in zip(rows, views, strict=True):
        for kind in view.starting_weights:
            if view.terms:
                sums[kind][row] = view.terms
    walk = each([compile_walk(kind, sums[kind], names) for kind in sums])
    add_views = each(list(map(_compile_view, views, count(1), slots, rows)))

    @inline
    def score_part(tables: AdaptiveTables, message: Message, part: Record, alpha: float) -> None:
        if part.kind == PRIOR:
            add_row(tables.memo, blend.NOT_A_VIEW)  # The beliefs, filled in at the end.
        elif not blend.fits_more_views(tables, tables.memo[ROWS]):
            return
        if part.known:
            walk(tables, message, part, alpha)
        fields = message.state[0].own_parts - 1  # Many fields mostly repeat each other.
        scale = np.sqrt(_MANY_FIELDS / fields) if fields > _MANY_FIELDS else 1.0
        add_views(tables, message, part, scale)

    return score_part


def adaptive_variant(name: str, views: Sequence[View]) -> AdaptiveVariant:
    """Return the variant that blends these views."""
    weights, later = [_TEMPERATURE, *views], count(blend.SLOTS)
    slots = [_FORMAT_1_SLOTS.get(view.name, -1) for view in weights]
    slots = [next(later) if slot < 0 else slot for slot in slots]
    starting, weight_at = np.zeros((len(KINDS), len(slots))), np.full((len(KINDS), next(later)), -1)
    for weight, view in enumerate(weights):
        for kind, value in view.starting_weights.items():
            starting[kind, weight], weight_at[kind, slots[weight]] = value, weight
    # The number of views of each kind of field.
    of = [sum(kind in view.starting_weights for view in views) for kind in range(len(KINDS))]
    tables: list[type[Tables]] = [AdaptiveTables, *filter(None, (view.tables for view in views))]
    return AdaptiveVariant(
        name=name,
        tables=tables,
        half_lives=tuple(learning.MEMORIES.values()),
        rereads_words=True,
        adjusts_numbers=True,
        scales_counts=True,
        restarts=True,
        memo_rows_per_value=max(blend.FIRST_VIEW + of[PRIOR], of[CATEGORY] + of[TEXT], of[NUMBER]),
        prepare=learning.prepare,
        score_part=_compile_scoring(views, slots[1:], pair_values(tables)),
        conclude=blend.conclude,
        most_memo_rows=blend.most_memo_rows,
        tune=tuning.tune,
        learn_part=learning.compile_learning(each([view.learn for view in views])),
        start_pair=each([view.start_pair for view in views]),
        age_term=each([view.age_term for view in views]),
        merge_field=each([blend.merge_weights, *(view.merge_field for view in views)]),
        merge_term=each([view.merge_term for view in views]),
        starting_weights=starting,
        # Terms never count against the class that they were seen with.
        least_weights=np.array([0.0, *(0.0 if view.terms else -np.inf for view in views)]),
        weight_at=weight_at,
        most_views=max(of),
        term_views=sum(view.terms is not None for view in views),
    )


ADAPTIVE = adaptive_variant("adaptive", VIEWS)
