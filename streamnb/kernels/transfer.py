"""Moves statistics between a model's tables and flat columns: saving, loading and merging."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels import status
from streamnb.kernels.cells import NUMBER
from streamnb.kernels.compiler import Box, kernel
from streamnb.kernels.counting import note_text_field
from streamnb.kernels.hashing import Bytes, Records, hash_bytes
from streamnb.kernels.machine import copy_bytes, prefetch
from streamnb.kernels.tables import (
    Floats,
    Tables,
    add_field,
    add_moments,
    add_term,
    age_field,
    age_term,
    drop_if_empty,
    field_key,
    find_field,
    find_term,
    lacks_room,
    open_pair,
    remaining,
    shifted,
    term_key,
)

Integers = NDArray[np.int64]
Shorts = NDArray[np.uint16]

_AHEAD = 16


class FieldColumns(NamedTuple):
    kinds: Integers
    name_sizes: Integers
    names: Bytes
    weights: Floats
    stamps: Floats
    totals: Records
    """(fields, classes)"""


class TermColumns(NamedTuple):
    fields: Shorts
    text_sizes: Shorts
    text: Bytes
    documents: Floats
    stamps: Floats
    row_sizes: Shorts
    labels: Shorts
    """This and the rest hold each term's row, one after another."""
    counts: Floats
    extras: Floats


@kernel
def export_terms(box: Box[Tables], keep: NDArray[np.bool_], out: TermColumns) -> tuple[int, int]:
    """Write out the terms marked in `keep`. Returns how much text and how many pairs they have."""
    tables = box.value
    count = pairs = text = 0
    for index in range(len(keep)):
        if not keep[index]:
            continue
        term, start = tables.terms[index], tables.term_ends[index]
        size = tables.term_ends[index + 1] - start
        copy_bytes(out.text, text, tables.term_text, start, size)
        out.fields[count], out.text_sizes[count], out.row_sizes[count] = term.field, size, term.size
        out.documents[count], out.stamps[count] = term.documents, term.stamp
        for at in range(term.row, term.row + term.size):
            pair = tables.pairs[at]
            out.labels[pairs], out.counts[pairs] = pair.label, pair.count
            out.extras[pairs] = max(pair.extra, 0.0)
            pairs += 1
        count, text = count + 1, text + size
    return text, pairs


@kernel
def absorb_fields(
    box: Box[Tables],
    other: FieldColumns,
    labels: Integers,
    shift: float,
    sign: float,
    out: Integers,
) -> None:
    """Add (or with a sign of -1 take away) totals, and write each field's number here to `out`.

    `labels` gives each class's number here; `shift` turns the other model's age into this one's.
    A new entry keeps its own stamp, so that a loaded model is the saved one bit for bit.
    """
    tables = box.value
    end = 0
    for source in range(len(other.kinds)):
        start, end, kind = end, end + other.name_sizes[source], other.kinds[source]
        key = field_key(tables, hash_bytes(other.names, start, end), kind)
        index = find_field(tables, key)
        if index < 0 and sign > 0:
            index = add_field(tables, key, kind, other.names, start, end)
            note_text_field(tables, index)
        out[source] = index
        if index < 0:
            continue
        field = tables.fields[index]
        stamp, scale = other.stamps[source] + (0 if field.in_seconds else shift), sign
        if field.weight == 0 and sign > 0:
            field.stamp = stamp
        else:
            age_field(tables, index)
            scale *= remaining(tables, field, stamp)
        field.weight = shifted(field.weight, scale * other.weights[source])
        for label in range(len(labels)):
            theirs, ours = other.totals[source, label], tables.totals[index, labels[label]]
            if kind != NUMBER:
                ours.weight = shifted(ours.weight, scale * theirs.weight)
            elif theirs.weight * scale:
                add_moments(ours, scale * theirs.weight, theirs.mean, scale * theirs.m2)
            ours.mass = shifted(ours.mass, scale * theirs.mass)
            ours.extra = shifted(ours.extra, scale * theirs.extra)


@kernel
def absorb_terms(
    box: Box[Tables],
    other: TermColumns,
    fields: Integers,
    labels: Integers,
    shift: float,
    sign: float,
    cursor: Integers,
) -> int:
    """The same for terms. `cursor` holds the next term, pair and byte of text to read."""
    tables = box.value
    ahead, ahead_text = cursor[0], cursor[2]
    for source in range(cursor[0], len(other.fields)):
        while ahead < min(source + _AHEAD, len(other.fields)):
            end = ahead_text + other.text_sizes[ahead]
            coming = tables.fields[max(fields[other.fields[ahead]], 0)]
            key = term_key(coming, hash_bytes(other.text, ahead_text, end))
            prefetch(tables.term_slots, key & (len(tables.term_slots) - 1))
            ahead, ahead_text = ahead + 1, end
        first, start = cursor[1], cursor[2]
        last, end = first + other.row_sizes[source], start + other.text_sizes[source]
        outcome = lacks_room(tables, 0, 0, 1, end - start, 4 * tables.state[0].classes)
        if outcome:
            return outcome
        cursor[0], cursor[1], cursor[2] = source + 1, last, end
        if fields[other.fields[source]] < 0:
            continue
        field = tables.fields[fields[other.fields[source]]]
        key = term_key(field, hash_bytes(other.text, start, end))
        index = find_term(tables, key)
        if index < 0:
            index = add_term(tables, key, fields[other.fields[source]], other.text, start, end)
        term = tables.terms[index]
        stamp, scale = other.stamps[source] + (0 if field.in_seconds else shift), sign
        if term.size == 0:
            term.stamp = stamp
        elif field.rate == 0:
            term.stamp = max(term.stamp, stamp)
        else:
            age_term(tables, field, term)
            scale *= remaining(tables, field, stamp)
        term.documents = shifted(term.documents, scale * other.documents[source])
        for at in range(first, last):
            label = labels[other.labels[at]]
            pair = tables.pairs[open_pair(tables, term, label)]
            pair.count = shifted(pair.count, scale * other.counts[at])
            pair.extra = shifted(max(pair.extra, 0.0), scale * other.extras[at])
            if sign < 0:
                drop_if_empty(tables, term, label)
    return status.DONE
