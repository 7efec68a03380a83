"""Walks a field's terms once, taking the sums of all the views that have a `TermSum`.

Each stage of the walk is compiled once for each view, and `each` joins those into one. So a token's
row is read once, and the running sums of the first block of classes stay in registers.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from streamnb.kernels.adaptive.state import AdaptiveTables
from streamnb.kernels.adaptive.view import TermSum, each
from streamnb.kernels.runtime.compiler import Floats, Record, inline
from streamnb.kernels.runtime.machine import signed, unsigned
from streamnb.kernels.runtime.simd import Vector, blocks, log, vectors
from streamnb.kernels.scoring.gathering import TokenChunk, chunk_size, open_chunk
from streamnb.kernels.scoring.products import multiply, multiply_block, renormalise
from streamnb.kernels.scoring.variant import Hook
from streamnb.kernels.tables.layout import class_blocks
from streamnb.kernels.tables.message import Message, between
from streamnb.kernels.tables.rows import dense_block

LEAST_ALPHA = 0.05
"""No factor, or its inverse, may pass (1 + the field's mass) / (this × the lesser of α and 1)."""

_RUNNING, _LOGS, _EXPONENTS = range(3)
"""The rows of a view's `term_sums`. The first holds its sum, or its product."""

Reading = tuple[float, tuple[float, ...]]  # A token's value, and its weight in each view.


def _compile_stages(place: int, row: int, terms: TermSum, names: Sequence[str]) -> tuple[Hook, ...]:
    """Return a view's share of each stage. It has this `place` in a walk and `row` of scratch."""
    _, weigh_tokens, evidence, is_product, weigh_classes = terms
    values = names.index(terms.values)

    @inline
    def begin(tables: AdaptiveTables, part: Record, alpha: float) -> None:
        sums = tables.term_sums[row]
        weigh_classes(tables, part, alpha, tables.class_weights[row])
        for block in class_blocks(tables):
            vectors(sums[_RUNNING])[block] = 1.0 if is_product else 0.0
            vectors(sums[_LOGS])[block] = vectors(sums[_EXPONENTS])[block] = 0.0

    @inline
    def weigh(
        tables: AdaptiveTables, message: Message, part: Record, chunk: TokenChunk, alpha: float
    ) -> None:
        sums = tables.term_sums[row]
        if is_product and chunk[0] > part.first:
            renormalise(sums[_RUNNING], sums[_EXPONENTS], tables.state[0].classes)
        weigh_tokens(tables, message, chunk, alpha, tables.token_weights[row])

    @inline
    def weight(tables: AdaptiveTables, value: float, at: int) -> Any:
        return tables.token_weights[row, unsigned(at)] * (1.0 if is_product else value)

    @inline
    def load(tables: AdaptiveTables, block: int) -> Vector:
        return vectors(tables.term_sums[row, _RUNNING])[block]

    @inline
    def store(tables: AdaptiveTables, block: int, sums: Any) -> None:
        vectors(tables.term_sums[row, _RUNNING])[block] = sums[place]

    @inline
    def add_block(
        tables: AdaptiveTables, token: Record, reading: Reading, block: int, sums: Any
    ) -> Vector:
        (value, weights), by_class = reading, vectors(tables.class_weights[row])[block]
        pairs = dense_block(tables.pair_values[values], token, block)
        gain = evidence(pairs, weights[place], by_class)
        if is_product:
            return multiply_block(sums[place], tables.term_sums[row, _LOGS], block, gain, value)
        return sums[place] + gain

    @inline
    def add_pair(tables: AdaptiveTables, reading: Reading, pair: int, label: int) -> None:
        (value, weights), by_class = reading, tables.class_weights[row, label]
        gain = evidence(tables.pair_values[values][pair], weights[place], by_class)
        sums = tables.term_sums[row]
        if is_product:
            multiply(sums[_RUNNING], sums[_LOGS], label, gain, value)
        else:
            sums[_RUNNING, label] += gain

    return begin, weigh, weight, load, store, add_block, add_pair


def compile_walk(kind: int, sums: Mapping[int, TermSum], names: Sequence[str]) -> Hook:
    """Return a hook that takes some sums over a part of one `kind`, each into its row of scratch.

    `names` are those of the arrays in `Tables.pair_values`.
    """
    stages = [_compile_stages(place, row, sums[row], names) for place, row in enumerate(sums)]
    begin, weigh, weights_of, load, store, add_block, add_pair = map(
        each, zip(*stages, strict=True)
    )

    @inline
    def walk(tables: AdaptiveTables, message: Message, part: Record, alpha: float) -> None:
        if part.kind != kind:
            return
        begin(tables, part, alpha)
        size = chunk_size((1 + tables.fields[part.field].mass) / (LEAST_ALPHA * min(alpha, 1.0)))
        end = part.first
        while end < part.last:
            start, middle, end, pairs = chunk = open_chunk(tables, message, part, end, size)
            weigh(tables, message, part, chunk, alpha)
            first = load(tables, 0)  # Kept out of memory, for there is often no other block.
            for index in range(start, middle):
                token = message.tokens[unsigned(index)]
                reading = token.value, weights_of(tables, token.value, index - start)
                first = add_block(tables, token, reading, 0, first)
                for block in range(1, blocks(signed(token.size))):
                    before = load(tables, block)
                    store(tables, block, add_block(tables, token, reading, block, before))
            store(tables, 0, first)
            for at in between(0, pairs):
                pair, place = tables.listed[at].pair, tables.listed[at].token
                value = message.tokens[place].value
                reading = value, weights_of(tables, value, signed(place) - start)
                add_pair(tables, reading, pair, tables.labels[pair])

    return walk


@inline
def read_sum(tables: AdaptiveTables, row: int, is_product: bool, out: Floats) -> None:
    """Write out the sum that the walk left in a row of the scratch."""
    sums = tables.term_sums[row]
    for block in class_blocks(tables):
        value = vectors(sums[_RUNNING])[block]
        if is_product:
            value = log(value, vectors(sums[_EXPONENTS])[block]) + vectors(sums[_LOGS])[block]
        vectors(out)[block] = value
