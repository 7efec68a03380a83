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
from streamnb.kernels.memories import age_recent, recalled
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
    find_pair,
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
    recent_stamps: Floats
    recent: Records
    blend: Records


class TermColumns(NamedTuple):
    fields: Shorts
    text_sizes: Shorts
    text: Bytes
    documents: Floats
    missed: Floats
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
        out.documents[count] = tables.documents[index] if len(tables.documents) else 0.0
        out.missed[count], out.stamps[count] = term.missed, term.stamp
        for at in range(term.row, term.row + term.size):
            pair = tables.pairs[at]
            out.labels[pairs], out.counts[pairs] = pair.label, pair.count
            out.extras[pairs] = pair.extra if tables.state[0].blends else 0.0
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
    say: float,
    out: Integers,
) -> None:
    """Add (or with a sign of -1 take away) totals, and write each field's number here to `out`.

    `labels` gives each class's number here; `shift` turns the other model's age into this one's.
    Blend weights are averaged, and `say` is the other model's share. A new entry keeps its own
    stamp, so that a loaded model is the saved one bit for bit.
    """
    tables = box.value
    end, known_fields = 0, tables.state[0].fields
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
        recent_stamp = other.recent_stamps[source] + shift
        if index >= known_fields:
            field.stamp, field.recent_stamp = stamp, recent_stamp
        else:
            age_field(tables, index)
            age_recent(tables, index)
            scale *= remaining(tables, field, stamp)
        for memory in range(tables.recent.shape[1]):
            share = sign * recalled(memory, field.recent_stamp - recent_stamp)
            for label in range(len(labels)):
                theirs = other.recent[source, memory, label]
                ours = tables.recent[index, memory, labels[label]]
                add_moments(ours, share * theirs.weight, theirs.mean, share * theirs.m2)
        for view in range(tables.blend.shape[1]):
            their_view, our_view = other.blend[source, view], tables.blend[index, view]
            if their_view.squares and sign > 0:
                share = say if our_view.squares else 1.0
                our_view.weight += share * (their_view.weight - our_view.weight)
                our_view.squares += share * (their_view.squares - our_view.squares)
        field.weight = shifted(field.weight, scale * other.weights[source])
        for label in range(len(labels)):
            theirs, ours = other.totals[source, label], tables.totals[index, labels[label]]
            if kind != NUMBER:
                ours.weight = shifted(ours.weight, scale * theirs.weight)
            elif theirs.weight * scale:
                add_moments(ours, scale * theirs.weight, theirs.mean, scale * theirs.m2)
            ours.mass = shifted(ours.mass, scale * theirs.mass)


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
            age_term(tables, field, index)
            scale *= remaining(tables, field, stamp)
        term.missed = shifted(term.missed, scale * other.missed[source])
        if len(tables.documents):
            tables.documents[index] = shifted(
                tables.documents[index], scale * other.documents[source]
            )
        their_absent = 0.0
        if tables.state[0].blends and term.size:
            for at in range(first, last if last - first < len(labels) else first):
                their_absent -= scale * other.extras[at] / (len(labels) - (last - first))
        for at in range(
            first, last
        ):  # All are opened first, while the row's balance is ours alone.
            open_pair(tables, term, labels[other.labels[at]])
        for at in range(term.row, term.row + term.size if their_absent else 0):
            tables.pairs[at].extra += their_absent
        for at in range(first, last):
            pair = tables.pairs[find_pair(tables, term, labels[other.labels[at]])]
            pair.count = shifted(pair.count, scale * other.counts[at])
            pair.extra += scale * other.extras[at] - their_absent
        for at in range(first, last if sign < 0 else first):
            drop_if_empty(tables, term, labels[other.labels[at]])
    return status.DONE
