"""Model files: data only, versioned and checksummed. docs/model-files.md gives the format."""

import math
import struct
import zlib
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np
import zstandard
from numpy.typing import NDArray

from streamnb.engine.snapshot import Snapshot
from streamnb.errors import ModelFileError
from streamnb.kernels.adaptive.tuning import MAX_HELD_FLOATS
from streamnb.kernels.tables.layout import BLEND, MAX_CLASSES, MAX_FIELDS, MOMENTS, VIEWS
from streamnb.kernels.tables.moments import MEMORIES
from streamnb.kernels.tables.transfer import FieldColumns, TermColumns
from streamnb.persistence import model_checks
from streamnb.persistence.model_checks import require
from streamnb.support.packing import pack

VERSION = 1
_MAGIC = b"STREAMNB"
_PREAMBLE = struct.Struct("<8sIQ")
_CHECKSUM = struct.Struct("<I")
_STORED_TYPES = ("|u1", "<u2", "<u4", "<f8")
_COLUMN_TYPES: dict[str, Any] = {
    "messages": np.int64,
    "fields.kinds": np.int64,
    "fields.name_sizes": np.int64,
    "fields.names": np.uint8,
    "terms.fields": np.uint16,
    "terms.text_sizes": np.uint16,
    "terms.text": np.uint8,
    "terms.row_sizes": np.uint16,
    "terms.labels": np.uint16,
}
_RECORDS = "fields.pooled", "fields.blend"
_HEADER_BYTES, _HEADER_RATIO = 2**24, 100
"""A header may expand to this size, and this many times its compressed size beyond that."""
_TEXTS_PER_BYTE = 64
"""Far more different texts than a compressed byte can tell apart."""


class Contents(NamedTuple):
    model: str
    settings: dict[str, Any]
    stream_header: Mapping[str, Any]
    snapshot: Snapshot


class _Header(msgspec.Struct):
    model: str
    settings: dict[str, Any]
    notes: dict[Any, Any]
    labels: list[Any]
    progress: dict[str, Any]
    blends: bool
    columns: list[tuple[str, str, int]]
    standby: bytes | None


def encode(contents: Contents) -> list[bytes]:
    """The file, in pieces."""
    snapshot = contents.snapshot
    columns: dict[str, Any] = {"messages": snapshot.messages}
    columns |= {f"fields.{name}": column for name, column in snapshot.fields._asdict().items()}
    columns |= {f"terms.{name}": column for name, column in snapshot.terms._asdict().items()}
    columns |= {"held": snapshot.held, "fields.totals": snapshot.fields.totals.ravel()}
    for name in _RECORDS:
        records: Any = columns.pop(name)
        columns |= {f"{name}.{part}": records[part].ravel() for part in records.dtype.names}
    compress = zstandard.ZstdCompressor(level=1).compress
    layout, blocks = [], []
    for name, column in columns.items():
        narrow = _narrowed(column)
        blocks.append(compress(narrow.data))
        layout.append((name, narrow.dtype.str, len(blocks[-1])))
    header = {
        "model": contents.model,
        "settings": contents.settings,
        "notes": contents.stream_header,
        "labels": [_storable(label) for label in snapshot.labels],
        "progress": snapshot.progress,
        "blends": bool(snapshot.fields.blend.shape[1]),
        "columns": layout,
        "standby": snapshot.standby and b"".join(encode(Contents("", {}, {}, snapshot.standby))),
    }
    packed = compress(pack([header]))
    if _expands_too_far(packed):
        raise ModelFileError("the model cannot be saved: its notes or labels are too large")
    pieces = [_PREAMBLE.pack(_MAGIC, VERSION, len(packed)), packed, *blocks]
    checksum = 0
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return [*pieces, _CHECKSUM.pack(checksum)]


def _expands_too_far(header: bytes | memoryview) -> bool:
    limit = _HEADER_BYTES + _HEADER_RATIO * len(header)
    return not 0 <= zstandard.frame_content_size(header) <= limit


def _narrowed(column: NDArray[Any]) -> NDArray[Any]:
    """The column in the smallest type that holds it exactly."""
    if len(column) and column.min() >= 0 and (largest := column.max()) < 2**32:
        narrow = column.astype(np.min_scalar_type(int(largest)), copy=False)
        if column.dtype.kind != "f" or np.array_equal(narrow, column):
            return np.ascontiguousarray(narrow)
    return np.ascontiguousarray(column, "<f8")


def _storable(label: Any) -> Any:
    label = label.item() if isinstance(label, np.generic) else label
    if type(label) is tuple:
        return [_storable(item) for item in label]
    if type(label) not in (str, int, float, bool, bytes):
        raise ModelFileError(
            f"the label {label!r} cannot be saved: labels must be text, numbers or tuples of them"
        )
    return label


def _hashable(label: Any) -> Hashable:
    return tuple(map(_hashable, label)) if isinstance(label, list) else label


def decode(data: bytes, source: str) -> Contents:
    """Read a model file or a delta, which `source` names in any ModelFileError."""
    body = _body(data, source)
    try:
        header, snapshot = _read(body)
        if header.standby:
            inner, snapshot.standby = _read(_body(header.standby, "its standby"))
            require(not inner.standby, "the standby")
        model_checks.check_engine(snapshot)
        if not header.settings:
            model_checks.check_delta(snapshot)
    except (ValueError, TypeError, OverflowError, RecursionError, zstandard.ZstdError) as error:
        raise ModelFileError(f"{source} is damaged: {error}") from error
    return Contents(header.model, header.settings, header.notes, snapshot)


def _body(data: bytes, source: str) -> memoryview:
    """Return a file without its checksum, once that and its version are found to be right."""
    if not data.startswith(_MAGIC):
        raise ModelFileError(f"{source} is {'not a streamnb model' if data else 'empty'}")
    body, checksum = memoryview(data)[: -_CHECKSUM.size], data[-_CHECKSUM.size :]
    if len(body) < _PREAMBLE.size or _CHECKSUM.pack(zlib.crc32(body)) != checksum:
        raise ModelFileError(f"{source} is damaged or cut short: its checksum does not match")
    _, version, _ = _PREAMBLE.unpack_from(body)
    if version > VERSION:
        raise ModelFileError(
            f"{source} has format {version}, and this release reads up to {VERSION}: "
            "upgrade streamnb"
        )
    return body


def _read(body: memoryview) -> tuple[_Header, Snapshot]:
    """Return a file's header and its checked statistics, without the standby's."""
    end = _PREAMBLE.size + _PREAMBLE.unpack_from(body)[2]
    packed = body[_PREAMBLE.size : end]
    if _expands_too_far(packed):
        raise ValueError("its header is too large")
    (header,) = msgspec.msgpack.decode(zstandard.decompress(packed), type=tuple[_Header])
    columns, classes = _Columns(header.columns, body[end:]), len(header.labels)
    require(classes <= MAX_CLASSES, "the classes")
    labels = [_hashable(label) for label in header.labels]
    _storable(tuple(labels))  # Raises for any that could not be saved again.
    snapshot = Snapshot(
        labels=labels,
        messages=columns.read("messages", classes),
        progress=header.progress,
        fields=_read_fields(columns, classes, header.blends),
        terms=_read_terms(columns, classes, header.blends),
        held=columns.read("held", columns.length("held", at_most=MAX_HELD_FLOATS)),
    )
    model_checks.check_statistics(snapshot)
    model_checks.clear_overflow(snapshot)
    return header, snapshot


class _Columns:
    """A file's compressed columns. None is expanded unless it has the length that is expected."""

    def __init__(self, layout: list[tuple[str, str, int]], frames: memoryview) -> None:
        self._columns, at = {}, 0
        for name, stored_type, size in layout:
            if stored_type not in _STORED_TYPES:
                raise ValueError(f"{name} has an unknown type")
            self._columns[name], at = (frames[at : at + size], np.dtype(stored_type)), at + size
        self._decompress = zstandard.ZstdDecompressor().decompress

    def _find(self, name: str) -> tuple[memoryview, np.dtype[Any]]:
        if name not in self._columns:
            raise ValueError(f"{name} is missing")
        return self._columns[name]

    def compressed_size(self, name: str) -> int:
        return len(self._find(name)[0])

    def length(self, name: str, at_most: int) -> int:
        frame, stored_type = self._find(name)
        length = zstandard.frame_content_size(frame) // stored_type.itemsize
        require(0 <= length <= at_most, f"the length of {name}")
        return length

    def read(self, name: str, *shape: int) -> NDArray[Any]:
        length = math.prod(shape)
        require(self.length(name, at_most=length) == length, f"the length of {name}")
        frame, stored_type = self._find(name)
        stored = np.frombuffer(self._decompress(frame), stored_type)
        model_checks.check_column(name, stored)
        return stored.astype(_COLUMN_TYPES.get(name, np.float64)).reshape(shape)

    def read_records(self, name: str, dtype: np.dtype[Any], *shape: int) -> NDArray[Any]:
        records = np.zeros(shape, dtype)
        for part in dtype.names or ():
            records[part] = self.read(f"{name}.{part}", *shape)
        return records


def _read_fields(columns: _Columns, classes: int, blends: bool) -> FieldColumns:
    count, memories = columns.length("fields.kinds", at_most=MAX_FIELDS), MEMORIES if blends else 1
    name_sizes = columns.read("fields.name_sizes", count)
    return FieldColumns(
        kinds=columns.read("fields.kinds", count),
        name_sizes=name_sizes,
        names=columns.read("fields.names", int(name_sizes.sum())),
        stamps=columns.read("fields.stamps", count),
        recent_stamps=columns.read("fields.recent_stamps", count),
        totals=columns.read("fields.totals", count, 1 + 3 * memories, classes),
        pooled=columns.read_records("fields.pooled", MOMENTS, count, memories),
        blend=columns.read_records("fields.blend", BLEND, count, VIEWS * blends),
    )


def _read_terms(columns: _Columns, classes: int, blends: bool) -> TermColumns:
    # The terms of one field all differ, which limits how many a small file can hold.
    texts = _TEXTS_PER_BYTE * sum(map(columns.compressed_size, ("terms.text", "terms.text_sizes")))
    count = columns.length("terms.fields", texts * columns.length("fields.kinds", MAX_FIELDS))
    text_sizes, row_sizes = (columns.read(f"terms.{of}_sizes", count) for of in ("text", "row"))
    require(row_sizes.max(initial=0) <= classes, "the classes of terms")
    pairs, has_documents = int(row_sizes.sum()), columns.length("terms.documents", count) > 0
    return TermColumns(
        fields=columns.read("terms.fields", count),
        text_sizes=text_sizes,
        text=columns.read("terms.text", int(text_sizes.sum())),
        documents=columns.read("terms.documents", count * has_documents),
        missed=columns.read("terms.missed", count * blends),
        stamps=columns.read("terms.stamps", count),
        row_sizes=row_sizes,
        labels=columns.read("terms.labels", pairs),
        counts=columns.read("terms.counts", pairs),
        extras=columns.read("terms.extras", pairs * blends),
    )
