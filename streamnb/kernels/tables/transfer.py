"""Moves statistics between a model's tables and flat columns: saving, loading and merging."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels.parsing.characters import copy_text
from streamnb.kernels.parsing.features import AHEAD
from streamnb.kernels.runtime.compiler import Floats, Integers, Record, RecordArray, inline, kernel
from streamnb.kernels.runtime.hashing import hash_bytes
from streamnb.kernels.runtime.machine import signed, unsigned
from streamnb.kernels.tables import layout, moments, rows
from streamnb.kernels.tables.counting import count_text_fields
from streamnb.kernels.tables.inliers import moments_of
from streamnb.kernels.tables.layout import MASS, Tables, remaining, shifted
from streamnb.kernels.tables.matching import fetch_ahead
from streamnb.kernels.tables.message import between

Shorts = NDArray[np.uint16]


class FieldColumns(NamedTuple):
    """Holds a snapshot's fields, with an item in each column for each, and names end to end."""

    kinds: Integers
    name_sizes: Integers
    names: NDArray[np.uint8]
    stamps: Floats
    recent_stamps: Floats
    totals: Floats  # (fields, rows, classes)
    pooled: RecordArray


class TermColumns(NamedTuple):
    """Holds a snapshot's terms, with their text and their rows end to end."""

    fields: Shorts
    text_sizes: Shorts
    text: NDArray[np.uint8]
    documents: Floats  # Without TF-IDF, it is empty.
    stamps: Floats
    row_sizes: Shorts
    labels: Shorts  # This and the next hold each term's row, one after another.
    counts: Floats


class Merge(NamedTuple):
    """Holds another model's statistics, and what places its fields, classes and terms in ours."""

    fields: FieldColumns
    terms: TermColumns
    own: Any  # The variant's saved arrays, by name.
    sign: float  # With -1, they are taken away.
    shift: float  # It turns the other model's age into this one's.
    our_messages: float
    their_messages: float
    field_numbers: Integers  # The number here of each field, or -1 if it is left out.
    labels: Integers
    field_keys: Integers
    keys: Integers  # Each term's key, and three times AHEAD to spare.
    hints: NDArray[np.int32]


@kernel
def export_terms(tables: Tables, out: TermColumns, places: Integers) -> tuple[int, int]:
    """Write out the terms that have counts. Return how much text and how many pairs they have.

    Unless `places` is empty, it gets the place in the tables of each pair.
    """
    count = pairs = text = 0
    for index in between(0, tables.state[0].terms):
        if not tables.terms[index].classes:
            continue
        term, start, place = tables.terms[index], tables.term_ends[index], unsigned(count)
        size = tables.term_ends[index + unsigned(1)] - start
        copy_text(out.text, text, tables.term_text, start, size)
        out.fields[place], out.text_sizes[place] = tables.term_fields[index], size
        out.row_sizes[place], out.stamps[place] = term.classes, term.stamp
        if len(out.documents):
            out.documents[place] = tables.documents[index]
        for at in rows.row_of(term):  # A pair that is absent is written over by the next.
            place = unsigned(pairs)
            out.labels[place], out.counts[place] = tables.labels[at], tables.counts[at]
            if len(places):
                places[place] = at
            pairs += rows.is_present(tables.counts[at])
        count += 1
        text += size
    return text, pairs


@inline
def _fetch_for(tables: Tables, merge: Merge, source: int) -> None:
    near, far = merge.keys[source + unsigned(2 * AHEAD)], merge.keys[source + unsigned(3 * AHEAD)]
    fetch_ahead(tables, merge.hints, signed(source), near, far)


@kernel
def survey(tables: Tables, merge: Merge, classes: int) -> tuple[int, int, int, int]:
    """Find the keys of another model's fields and terms, to merge into a model with `classes`.

    Return the most fields, terms, bytes of terms and pairs that this can add.
    """
    fields, terms = merge.fields, merge.terms
    new_fields = new_terms = text = pairs = longest = end = 0
    for source in range(len(fields.kinds)):
        start, end = end, end + fields.name_sizes[source]
        key = layout.field_key(tables, hash_bytes(fields.names, start, end), fields.kinds[source])
        merge.field_keys[source] = key
        new_fields += layout.find_field(tables, key) < 0
    end = 0
    for source in between(0, len(terms.fields)):
        start, end = end, end + terms.text_sizes[source]
        key, longest = merge.field_keys[terms.fields[source]], max(longest, end - start)
        merge.keys[source] = layout.term_key(key, hash_bytes(terms.text, start, end))
    for source in between(0, len(terms.fields)):
        index = -1
        if tables.state[0].terms:
            _fetch_for(tables, merge, source)
            index = layout.find_term(tables, merge.keys[source])
        new_terms += index < 0
        text += (index < 0) * terms.text_sizes[source]
        pairs += rows.most_new_pairs(tables, index, signed(terms.row_sizes[source]), classes)
    # `absorb_terms` asks for room for one more of the largest term.
    return new_fields, new_terms + 1, text + longest, pairs + 6 * classes


@kernel
def check_room(tables: Tables, fields: int, names: int, terms: int, text: int, pairs: int) -> int:
    """Return the status of an array that cannot take this much more, if there is one."""
    return layout.lacks_room(tables, fields, names, terms, text, pairs)


@kernel
def absorb_fields(tables: Tables, merge: Merge) -> None:
    """Add or take away the other model's totals, and fill in `field_numbers`.

    A new entry keeps its own stamp, so that a loaded model is the saved one bit for bit.
    """
    other, sign, shift = merge.fields, merge.sign, merge.shift
    end, known_fields, labels = 0, tables.state[0].fields, merge.labels
    for source in range(len(other.kinds)):
        start, end, kind = end, end + other.name_sizes[source], other.kinds[source]
        key = merge.field_keys[source]
        index = layout.find_field(tables, key)
        if index < 0 and sign > 0:
            index = layout.add_field(tables, key, kind, other.names, start, end)
        merge.field_numbers[source] = index
        if index < 0:
            continue
        field = tables.fields[index]
        stamp, scale = other.stamps[source] + (0 if field.in_seconds else shift), sign
        recent_stamp = other.recent_stamps[source] + shift
        if index >= known_fields:
            field.stamp, field.recent_stamp = stamp, recent_stamp
        else:
            moments.age_field(tables, index)
            moments.age_short_memories(tables, index)
            scale *= remaining(tables, field, stamp)
        theirs, masses = other.totals[source], tables.totals[index, MASS]
        for label in range(len(labels)):
            masses[labels[label]] = shifted(masses[labels[label]], scale * theirs[MASS, label])
        for memory in range(tables.pooled.shape[1]):
            since = field.recent_stamp - recent_stamp
            share = sign * moments.recalled(tables, memory, since) if memory else scale
            whole = other.pooled[source, memory]
            scaled = share * whole.weight, whole.mean, share * whole.m2
            moments.add_to_pool(tables, index, memory, scaled)
            for label in range(len(labels)):
                weight, mean, m2 = moments_of(theirs[3 * memory :], label)
                scaled = share * weight, mean, share * m2
                moments.add_to_class(tables, index, memory, labels[label], scaled)
            if sign < 0:
                moments.sum_pool(tables, index, memory)
        tables.variant.merge_field(tables, merge, index, source)
    count_text_fields(tables)


@inline
def merged_pair(tables: Tables, merge: Merge, term: Record, theirs: int) -> int:
    """Return the place in a term's row that one of the other model's pairs is added to."""
    return unsigned(rows.find_pair(tables, term, merge.labels[merge.terms.labels[theirs]]))


@kernel
def absorb_terms(tables: Tables, merge: Merge) -> None:
    """Add or take away the other model's terms, once its fields are in place."""
    other, sign, shift, keys, last, end = merge.terms, merge.sign, merge.shift, merge.keys, 0, 0
    for source in between(0, len(other.fields)):
        _fetch_for(tables, merge, source)
        first, start, number = last, end, merge.field_numbers[other.fields[source]]
        last, end = first + other.row_sizes[source], start + other.text_sizes[source]
        if layout.lacks_room(tables, 0, 0, 1, end - start, 6 * tables.state[0].classes):
            return  # Only a damaged file, by listing terms twice, needs more than `survey` said.
        if number < 0:
            continue
        index = layout.open_term(tables, keys[source], number, other.text, start, end)
        field, term = tables.fields[unsigned(number)], tables.terms[unsigned(index)]
        stamp, scale = other.stamps[source] + (0 if field.in_seconds else shift), sign
        if term.size == 0:
            term.stamp = stamp
        elif field.rate == 0:
            term.stamp = max(term.stamp, stamp)
        else:
            rows.age_term(tables, field, index)
            scale *= remaining(tables, field, stamp)
        if len(tables.documents):
            documents = scale * other.documents[source]
            tables.documents[index] = shifted(tables.documents[index], documents)
        pairs, was_known = between(first, last), term.size > 0
        for at in pairs:
            pair = unsigned(rows.open_pair(tables, field, term, merge.labels[other.labels[at]]))
            tables.counts[pair] = shifted(tables.counts[pair], scale * other.counts[at])
            field.mass = max(field.mass, tables.counts[pair])
        tables.variant.merge_term(tables, merge, term, source, pairs, scale, was_known)
        for at in range(first, last if sign < 0 else first):
            rows.drop_if_empty(tables, field, index, merge.labels[other.labels[at]])
