"""Turns a snapshot's arrays into the compressed columns of a model file, and back."""

import math
from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
import zstandard
from numpy.typing import DTypeLike, NDArray

from streamnb.engine.snapshot import Snapshot
from streamnb.kernels.parsing.cells import KINDS, MAX_NAME_BYTES
from streamnb.kernels.parsing.tokenizer import MAX_WORD_BYTES
from streamnb.kernels.scoring.variant import Variant
from streamnb.kernels.tables import arrays, layout
from streamnb.kernels.tables.arrays import AMOUNT, FINITE, ArraySpec, Bounds, require
from streamnb.kernels.tables.transfer import FieldColumns, TermColumns
from streamnb.persistence.model_checks import check_counters, check_values
from streamnb.text.settings import MAX_NGRAMS

Directory = list[tuple[str, str, int]]  # Each column's name, numpy type and compressed size.

_STORED_TYPES = ("|u1", "<u2", "<u4", "<f8")
_IN_HEADER = "progress."
_MOST_MESSAGES = 2**63 - 1024  # This is the largest float that fits in an int64.
_TEXTS_PER_BYTE = 64  # Far more different texts than a compressed byte can tell apart.


def flattened(snapshot: Snapshot) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
    """Return a snapshot's plain columns by their stored names, and the header's `progress`."""
    named: dict[str, Any] = {"messages": snapshot.messages}
    columns, progress = dict[str, Any](), snapshot.progress.copy()
    named |= {f"fields.{name}": column for name, column in snapshot.fields._asdict().items()}
    named |= {f"terms.{name}": column for name, column in snapshot.terms._asdict().items()}
    for name, array in (named | {key[1]: own for key, own in snapshot.own.items()}).items():
        members = array.dtype.names or ()
        if name.startswith(_IN_HEADER):
            progress[name.removeprefix(_IN_HEADER)] = dict(zip(members, array.item(), strict=True))
        elif members:
            columns |= {f"{name}.{member}": array[member].ravel() for member in members}
        else:
            columns[name] = array.ravel()
    return columns, progress


def compressed(columns: Mapping[str, NDArray[Any]]) -> tuple[Directory, list[bytes]]:
    """Return a zstd frame for each column, and their directory."""
    compress, directory, frames = zstandard.ZstdCompressor(level=1).compress, [], []
    for name, column in columns.items():
        narrow = _narrowed(column)
        frames.append(compress(narrow.data))
        directory.append((name, narrow.dtype.str, len(frames[-1])))
    return directory, frames


def _narrowed(column: NDArray[Any]) -> NDArray[Any]:
    """Return the column in the smallest type that holds it exactly."""
    if len(column) and column.min() >= 0 and (largest := column.max()) < 2**32:
        narrow = column.astype(np.min_scalar_type(int(largest)), copy=False)
        if column.dtype.kind != "f" or np.array_equal(narrow, column):
            return np.ascontiguousarray(narrow)
    return np.ascontiguousarray(column, "<f8")


class StoredColumns:
    """Reads a file's columns. None is expanded unless it has the length that is expected.

    A variant's column that is missing reads as zeros, unless it is `required`.
    """

    def __init__(
        self,
        directory: Directory,
        frames: memoryview,
        progress: dict[str, Any],
        required: Collection[str],
    ) -> None:
        self._columns, self._progress, self._required, at = {}, progress, required, 0
        for name, stored_type, size in directory:
            if stored_type not in _STORED_TYPES:
                raise ValueError(f"{name} has an unknown type")
            self._columns[name] = frames[at : at + size], np.dtype(stored_type)
            at += size
        self._decompress = zstandard.ZstdDecompressor().decompress

    def _find(self, name: str) -> tuple[memoryview, np.dtype[Any]]:
        if name not in self._columns:
            raise ValueError(f"{name} is missing")
        return self._columns[name]

    def _length(self, name: str, at_most: int) -> int:
        frame, stored_type = self._find(name)
        length = zstandard.frame_content_size(frame) // stored_type.itemsize
        require(0 <= length <= at_most, f"the length of {name}")
        return length

    def _read(
        self,
        name: str,
        bounds: Bounds | Mapping[str, Bounds],
        *shape: int,
        dtype: DTypeLike = float,
    ) -> NDArray[Any]:
        """Return a checked column or, given bounds for each member, records made of several."""
        if not isinstance(bounds, Bounds):
            records = np.zeros(shape, dtype)
            for member in bounds:
                records[member] = self._read(f"{name}.{member}", bounds[member], *shape)
            return records
        length = math.prod(shape)
        require(self._length(name, at_most=length) == length, f"the length of {name}")
        frame, stored_type = self._find(name)
        stored = np.frombuffer(self._decompress(frame), stored_type)
        check_values(name, stored, bounds)
        return stored.astype(dtype).reshape(shape)

    def _whole(self, name: str, dtype: Any, length: int, most: int = 0) -> NDArray[Any]:
        bounds = Bounds(0, most or np.iinfo(dtype).max, whole=True)
        return self._read(name, bounds, int(length), dtype=dtype)

    def snapshot(self, labels: list[Hashable], variant: Variant) -> Snapshot:
        """Return the statistics, with each column checked alone."""
        messages = self._whole("messages", np.int64, len(labels), _MOST_MESSAGES)
        lengths = variant.lengths()
        fields = self._fields(len(labels), lengths)
        terms = self._terms(len(fields.kinds), len(labels))
        lengths[arrays.PER_FIELD] = len(fields.kinds)
        lengths[arrays.PER_TERM], lengths[arrays.PER_PAIR] = len(terms.fields), len(terms.counts)
        own = {array.key: self._own(array, lengths) for array in variant.saved.values()}
        return Snapshot(labels, messages, self._progress, fields, terms, own)

    def _fields(self, classes: int, lengths: Mapping[str, int]) -> FieldColumns:
        count = self._length("fields.kinds", at_most=layout.MAX_FIELDS)
        name_sizes = self._whole("fields.name_sizes", np.int64, count, MAX_NAME_BYTES)
        return FieldColumns(
            kinds=self._whole("fields.kinds", np.int64, count, len(KINDS) - 1),
            name_sizes=name_sizes,
            names=self._whole("fields.names", np.uint8, name_sizes.sum()),
            stamps=self._read("fields.stamps", FINITE, count),
            recent_stamps=self._read("fields.recent_stamps", FINITE, count),
            totals=self._read("fields.totals", FINITE, count, lengths[layout.PER_TOTAL], classes),
            pooled=self._read(
                "fields.pooled",
                layout.MOMENT_BOUNDS,
                count,
                lengths[layout.PER_MEMORY],
                dtype=layout.MOMENTS,
            ),
        )

    def _terms(self, fields: int, classes: int) -> TermColumns:
        # The terms of one field all differ, which limits how many a small file can hold.
        size = sum(len(self._find(name)[0]) for name in ("terms.text", "terms.text_sizes"))
        count = self._length("terms.fields", _TEXTS_PER_BYTE * size * fields)
        longest = MAX_NGRAMS * (MAX_WORD_BYTES + 1)
        text_sizes = self._whole("terms.text_sizes", np.uint16, count, longest)
        row_sizes = self._whole("terms.row_sizes", np.uint16, count, layout.MAX_CLASSES)
        require(row_sizes.max(initial=0) <= classes, "the classes of terms")
        pairs, has_documents = int(row_sizes.sum()), self._length("terms.documents", count) > 0
        return TermColumns(
            fields=self._whole("terms.fields", np.uint16, count),
            text_sizes=text_sizes,
            text=self._whole("terms.text", np.uint8, text_sizes.sum()),
            documents=self._read("terms.documents", AMOUNT, count * has_documents),
            stamps=self._read("terms.stamps", FINITE, count),
            row_sizes=row_sizes,
            labels=self._whole("terms.labels", np.uint16, pairs),
            counts=self._read("terms.counts", AMOUNT, pairs),
        )

    def _own(self, array: ArraySpec, lengths: Mapping[str, int]) -> NDArray[Any]:
        name, shape, bounds = array.stored_as, array.shape_for(lengths), array.bounds
        members = {} if isinstance(bounds, Bounds) else bounds
        if name.startswith(_IN_HEADER):
            counters: Any = self._progress.pop(name.removeprefix(_IN_HEADER), None)
            check_counters(counters, members)
            return np.array([tuple(map(counters.get, members))], array.stored_dtype)
        first = f"{name}.{next(iter(members))}" if members else name
        if first not in self._columns and first not in self._required:
            return np.zeros(shape, array.stored_dtype)
        if array.export and (rows := math.prod(shape[:-1])):
            shape = (*shape[:-1], self._length(first, at_most=math.prod(shape)) // rows)
        return self._read(name, bounds, *shape, dtype=array.stored_dtype)
