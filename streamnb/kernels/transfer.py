"""Moves statistics between a model's tables and flat columns: saving, loading and merging."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels import status
from streamnb.kernels.compiler import kernel
from streamnb.kernels.counting import note_text_field
from streamnb.kernels.hashing import Bytes, Records, bucket_of, hash_bytes
from streamnb.kernels.machine import copy_bytes, prefetch
from streamnb.kernels.moments import (
    add_to_class,
    add_to_pool,
    age_field,
    age_short_memories,
    recalled,
)
from streamnb.kernels.rows import (
    age_term,
    drop_if_empty,
    find_pair,
    is_present,
    open_pair,
    row_of,
)
from streamnb.kernels.tables import (
    M2,
    MASS,
    MEAN,
    WEIGHT,
    Floats,
    Tables,
    add_field,
    add_term,
    field_key,
    find_field,
    find_term,
    lacks_room,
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
    stamps: Floats
    recent_stamps: Floats
    totals: Floats
    """(fields, rows, classes)"""
    pooled: Records
    blend: Records


class TermColumns(NamedTuple):
    fields: Shorts
    text_sizes: Shorts
    text: Bytes
    documents: Floats
    """Empty without TF-IDF, as `missed` and `extras` are except in AdaptiveNB."""
    missed: Floats
    stamps: Floats
    row_sizes: Shorts
    labels: Shorts
    """This and the rest hold each term's row, one after another."""
    counts: Floats
    extras: Floats


@kernel
def export_terms(tables: Tables, keep: NDArray[np.bool_], out: TermColumns) -> tuple[int, int]:
    """Write out the terms marked in `keep`. Returns how much text and how many pairs they have."""
    count = pairs = text = 0
    for index in range(len(keep)):
        if not keep[index]:
            continue
        term, start = tables.terms[index], tables.term_ends[index]
        size = tables.term_ends[index + 1] - start
        copy_bytes(out.text, text, tables.term_text, start, size)
        out.fields[count], out.text_sizes[count] = tables.term_fields[index], size
        out.row_sizes[count], out.stamps[count] = term.classes, term.stamp
        if len(out.documents):
            out.documents[count] = tables.documents[index]
        if len(out.missed):
            out.missed[count] = term.missed
        for at in row_of(term):
            if not is_present(tables.counts[at]):
                continue
            out.labels[pairs], out.counts[pairs] = tables.labels[at], tables.counts[at]
            if tables.state[0].blends:
                out.extras[pairs] = tables.extras[at]
            pairs += 1
        count, text = count + 1, text + size
    return text, pairs


@kernel
def absorb_fields(
    tables: Tables,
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
            age_short_memories(tables, index)
            scale *= remaining(tables, field, stamp)
        theirs, masses = other.totals[source], tables.totals[index, MASS]
        for label in range(len(labels)):
            masses[labels[label]] = shifted(masses[labels[label]], scale * theirs[MASS, label])
        for memory in range(tables.pooled.shape[1]):
            share = sign * recalled(memory, field.recent_stamp - recent_stamp) if memory else scale
            whole, rows = other.pooled[source, memory], theirs[3 * memory :]
            add_to_pool(tables, index, memory, share * whole.weight, whole.mean, share * whole.m2)
            for label in range(len(labels)):
                weight, mean, m2 = (
                    share * rows[WEIGHT, label],
                    rows[MEAN, label],
                    share * rows[M2, label],
                )
                add_to_class(tables, index, memory, labels[label], weight, mean, m2)
        for view in range(tables.blend.shape[1]):
            their_view, our_view = other.blend[source, view], tables.blend[index, view]
            if their_view.squares and sign > 0:
                share = say if our_view.squares else 1.0
                our_view.weight += share * (their_view.weight - our_view.weight)
                our_view.squares += share * (their_view.squares - our_view.squares)


@kernel
def absorb_terms(
    tables: Tables,
    other: TermColumns,
    fields: Integers,
    labels: Integers,
    shift: float,
    sign: float,
    cursor: Integers,
) -> int:
    """The same for terms. `cursor` holds the next term, pair and byte of text to read."""
    ahead, ahead_text = cursor[0], cursor[2]
    for source in range(cursor[0], len(other.fields)):
        while ahead < min(source + _AHEAD, len(other.fields)):
            end = ahead_text + other.text_sizes[ahead]
            coming = tables.fields[max(fields[other.fields[ahead]], 0)]
            key = term_key(coming.hash, hash_bytes(other.text, ahead_text, end))
            prefetch(tables.term_slots, bucket_of(tables.term_slots, key))
            ahead, ahead_text = ahead + 1, end
        first, start = cursor[1], cursor[2]
        last, end = first + other.row_sizes[source], start + other.text_sizes[source]
        outcome = lacks_room(tables, 0, 0, 1, end - start, 6 * tables.state[0].classes)
        if outcome:
            return outcome
        cursor[0], cursor[1], cursor[2] = source + 1, last, end
        if fields[other.fields[source]] < 0:
            continue
        field = tables.fields[fields[other.fields[source]]]
        key = term_key(field.hash, hash_bytes(other.text, start, end))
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
        if len(other.missed):
            term.missed = shifted(term.missed, scale * other.missed[source])
        if len(tables.documents):
            tables.documents[index] = shifted(
                tables.documents[index], scale * other.documents[source]
            )
        their_absent = 0.0
        if tables.state[0].blends and term.size:
            for at in range(first, last if last - first < len(labels) else first):
                their_absent -= scale * other.extras[at] / (len(labels) - (last - first))
        # All are opened first, while the row's balance is ours alone.
        for at in range(first, last):
            open_pair(tables, field, term, labels[other.labels[at]])
        for at in range(term.row, term.row + term.size if their_absent else 0):
            tables.extras[at] += their_absent * is_present(tables.counts[at])
        for at in range(first, last):
            pair = find_pair(tables, term, labels[other.labels[at]])
            tables.counts[pair] = shifted(tables.counts[pair], scale * other.counts[at])
            field.mass = max(field.mass, tables.counts[pair])
            if tables.state[0].blends:
                tables.extras[pair] += scale * other.extras[at] - their_absent
        for at in range(first, last if sign < 0 else first):
            drop_if_empty(tables, field, term, labels[other.labels[at]])
    return status.DONE
