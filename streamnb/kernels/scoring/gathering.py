"""Walks the rows of a part's known terms, a chunk of tokens at a time.

Dense rows are read a vector at a time. The pairs of the others are first listed end to end.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from streamnb.kernels.runtime.compiler import Floats, Record, inline
from streamnb.kernels.runtime.machine import signed, unsigned
from streamnb.kernels.runtime.simd import blocks, fill, total, vectors, vectors_from
from streamnb.kernels.scoring.products import multiply, multiply_block, renormalise
from streamnb.kernels.tables.layout import CHUNK, Tables
from streamnb.kernels.tables.message import Message, between
from streamnb.kernels.tables.rows import dense_block, least_dense

_MOST_DOUBLINGS = 800
"""Doublings, or halvings, that a product can take before it must be renormalised."""

_LISTED_AT_ONCE = 4

TokenChunk = tuple[int, int, int, int]
"""Where some tokens start, stop being dense and end; and how many pairs of the rest are listed."""
Factor = Callable[[Any, float, Any, float], Any]
"""A `Factor` takes a count, its term's total, a value for its class and 1 / α, for one class or a
vector of them. A count of zero must give exactly 1."""


@inline
def length_of(chunk: TokenChunk) -> int:
    return chunk[2] - chunk[0]


@inline
def chunk_size(largest: float) -> int:
    """Return how many factors, none beyond `largest` or its inverse, a product is sure to hold."""
    doublings = (int(np.float64(largest).view(np.int64)) >> 52) - 1022
    return min(max(_MOST_DOUBLINGS // doublings, 1), CHUNK)


@inline
def list_pairs(tables: Tables, message: Message, first: int, last: int) -> int:
    """List the pairs of some tokens, and count them. A loop over each short row would cost more."""
    count = 0
    for index in between(first, last):
        row, size, offset = signed(message.tokens[index].row), signed(message.tokens[index].size), 0
        while True:
            for step in range(_LISTED_AT_ONCE):
                entry = tables.listed[unsigned(count + offset + step)]
                entry.pair, entry.token = row + offset + step, index
            offset += _LISTED_AT_ONCE
            if offset >= size:
                break
        count += size
    return count


def compile_sums(of: Callable[[Any], Any]) -> Callable[..., None]:
    @inline
    def sum_rows(
        tables: Tables, message: Message, pool: Floats, chunk: TokenChunk, out: Floats
    ) -> None:
        """Write for each token of a chunk the sum `of` its pairs' values in `pool`."""
        start, middle, end, pairs = chunk
        for index in between(start, middle):
            sums = of(dense_block(pool, message.tokens[index], 0))
            for block in range(1, blocks(signed(message.tokens[index].size))):
                sums += of(dense_block(pool, message.tokens[index], block))
            out[index - unsigned(start)] = total(sums)
        fill(out[middle - start :], end - middle, 0.0)
        for at in between(0, pairs):
            entry = tables.listed[at]
            out[unsigned(entry.token - start)] += of(pool[entry.pair])

    return sum_rows


sum_rows = compile_sums(inline(lambda value: value))


@inline
def open_chunk(tables: Tables, message: Message, part: Record, start: int, size: int) -> TokenChunk:
    end = min(start + size, part.last)
    middle = min(max(part.middle, start), end)
    # Where every term is dense, the other tokens are all unknown.
    has_sparse = least_dense(tables.state[0].classes) > 1
    return start, middle, end, list_pairs(tables, message, middle, end) if has_sparse else 0


@inline
def known_value(token: Record) -> float:
    return float(token.value * min(token.size, 1))


def compile_gather(factor: Factor, *, needs_totals: bool = False) -> Callable[..., float]:
    @inline
    def gather(
        tables: Tables,
        message: Message,
        part: Record,
        by_class: Floats,
        per_alpha: float,
        largest: float,
    ) -> float:
        """Add value × log(factor) over a part's known terms. Return the sum of their values."""
        classes, logs, products = tables.state[0].classes, tables.scores, tables.products
        blocked, given = vectors(products), vectors(by_class)
        size, end, known = chunk_size(largest), part.first, 0.0
        while end < part.last:
            if end > part.first:
                renormalise(products, tables.exponents, classes)
            start, middle, end, pairs = chunk = open_chunk(tables, message, part, end, size)
            if needs_totals:
                sum_rows(tables, message, tables.counts, chunk, tables.term_totals)
            first = blocked[0]  # Kept out of memory, for there is often no other block.
            for index in between(start, middle):
                token, share = message.tokens[index], message.shares[index]
                value, whole = token.value, tables.term_totals[index - unsigned(start)] * share
                leading = dense_block(tables.counts, token, 0)
                gain = factor(leading * share, whole, given[0], per_alpha)
                first = multiply_block(first, logs, 0, gain, value)
                known += value
                counts = vectors_from(tables.counts, token.row)
                for block in range(1, blocks(signed(token.size))):
                    gain = factor(counts[block] * share, whole, given[block], per_alpha)
                    blocked[block] = multiply_block(blocked[block], logs, block, gain, value)
            blocked[0] = first
            for index in between(middle, end if pairs else 0):
                known += known_value(message.tokens[index])
            for at in between(0, pairs):
                pair, place = tables.listed[at].pair, tables.listed[at].token
                label, share = tables.labels[pair], message.shares[place]
                whole = tables.term_totals[unsigned(place - start)] * share
                gain = factor(tables.counts[pair] * share, whole, by_class[label], per_alpha)
                multiply(products, logs, label, gain, message.tokens[place].value)
        return known

    return gather
