"""Model files: data only, versioned and checksummed. docs/model-files.md gives the format."""

import struct
import zlib
from collections.abc import Hashable
from typing import Any, NamedTuple

import msgspec
import numpy as np
import zstandard
from numpy.typing import NDArray

from streamnb.errors import ModelFileError
from streamnb.kernels import tuning
from streamnb.kernels.moments import MEMORIES
from streamnb.kernels.stream import DRIFT_BLOCK
from streamnb.kernels.tables import BLEND, MAX_CLASSES, MAX_FIELDS, MOMENTS, VIEWS
from streamnb.kernels.transfer import FieldColumns, TermColumns
from streamnb.messages import pack
from streamnb.snapshot import KINDS, Snapshot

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
_RECORD_TYPES: dict[str, Any] = {"fields.pooled": MOMENTS, "fields.blend": BLEND}


class Contents(NamedTuple):
    model: str
    settings: dict[str, Any]
    notes: dict[str, Any]
    snapshot: Snapshot


def encode(contents: Contents) -> list[bytes]:
    """The file, in pieces."""
    snapshot = contents.snapshot
    columns: dict[str, Any] = {"messages": snapshot.messages}
    columns |= {f"fields.{name}": column for name, column in snapshot.fields._asdict().items()}
    columns |= {f"terms.{name}": column for name, column in snapshot.terms._asdict().items()}
    columns |= {"held": snapshot.held, "fields.totals": snapshot.fields.totals.ravel()}
    for name in _RECORD_TYPES:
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
        "notes": contents.notes,
        "labels": [_storable(label) for label in snapshot.labels],
        "progress": snapshot.progress,
        "blends": bool(snapshot.fields.blend.shape[1]),
        "columns": layout,
        "standby": snapshot.standby and b"".join(encode(Contents("", {}, {}, snapshot.standby))),
    }
    packed = compress(pack([header]))
    pieces = [_PREAMBLE.pack(_MAGIC, VERSION, len(packed)), packed, *blocks]
    checksum = 0
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return [*pieces, _CHECKSUM.pack(checksum)]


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
    if not data.startswith(_MAGIC):
        raise ModelFileError(f"{source} is {'not a streamnb model' if data else 'empty'}")
    body, checksum = memoryview(data)[: -_CHECKSUM.size], data[-_CHECKSUM.size :]
    if len(body) < _PREAMBLE.size or _CHECKSUM.pack(zlib.crc32(body)) != checksum:
        raise ModelFileError(f"{source} is damaged or cut short: its checksum does not match")
    _, version, header_size = _PREAMBLE.unpack_from(body)
    if version > VERSION:
        raise ModelFileError(
            f"{source} has format {version}, and this release reads up to {VERSION}: "
            "upgrade streamnb"
        )
    try:
        return _read(body[_PREAMBLE.size :], header_size)
    except (ValueError, LookupError, TypeError, OverflowError, zstandard.ZstdError) as error:
        raise ModelFileError(f"{source} is damaged: {error}") from error


def _read(body: memoryview, at: int) -> Contents:
    decompress = zstandard.ZstdDecompressor().decompress
    (header,) = msgspec.msgpack.decode(decompress(body[:at]))
    columns = {}
    for name, stored_type, size in header["columns"]:
        if stored_type not in _STORED_TYPES:
            raise ValueError(f"{name} has an unknown type")
        stored = np.frombuffer(decompress(body[at : at + size]), stored_type)
        columns[name], at = stored.astype(_COLUMN_TYPES.get(name, np.float64)), at + size
    fields, classes, blends = len(columns["fields.kinds"]), len(header["labels"]), header["blends"]
    memories = MEMORIES if blends else 1
    columns["fields.totals"] = columns["fields.totals"].reshape(fields, 1 + 3 * memories, classes)
    shapes = (memories,), (VIEWS * blends,)
    for (name, dtype), shape in zip(_RECORD_TYPES.items(), shapes, strict=True):
        parts = {part: columns[f"{name}.{part}"].reshape(fields, *shape) for part in dtype.names}
        columns[name] = np.zeros((fields, *shape), dtype)
        for part, values in parts.items():
            columns[name][part] = values
    snapshot = Snapshot(
        labels=[_hashable(label) for label in header["labels"]],
        messages=columns["messages"],
        progress=header["progress"],
        fields=FieldColumns(*(columns[f"fields.{name}"] for name in FieldColumns._fields)),
        terms=TermColumns(*(columns[f"terms.{name}"] for name in TermColumns._fields)),
        held=columns["held"],
        standby=decode(header["standby"], "its standby").snapshot if header["standby"] else None,
    )
    if not _is_consistent(snapshot):
        raise ValueError("its tables disagree with each other")
    return Contents(header["model"], header["settings"], header["notes"], snapshot)


def _is_consistent(snapshot: Snapshot) -> bool:
    """Kernels check no bounds, so nothing that they index by may be out of range."""
    fields, terms, classes = snapshot.fields, snapshot.terms, len(snapshot.labels)
    blends = bool(fields.blend.shape[1])
    per_field = (fields.name_sizes, fields.stamps, fields.recent_stamps)
    per_term = (terms.text_sizes, terms.stamps, terms.row_sizes)
    return bool(
        len(snapshot.messages) == classes <= MAX_CLASSES
        and len(fields.kinds) <= MAX_FIELDS
        and all(len(column) == len(fields.kinds) for column in per_field)
        and all(len(column) == len(terms.fields) for column in per_term)
        and ((fields.kinds >= 0) & (fields.kinds < len(KINDS))).all()
        and ((fields.name_sizes >= 0) & (fields.name_sizes <= len(fields.names))).all()
        and fields.name_sizes.sum() == len(fields.names)
        and terms.text_sizes.sum() == len(terms.text)
        and terms.row_sizes.sum() == len(terms.labels) == len(terms.counts)
        and (not len(terms.fields) or terms.fields.max() < len(fields.kinds))
        and (not len(terms.labels) or terms.labels.max() < snapshot.progress["classes"])
        and terms.row_sizes.max(initial=0) <= classes
        and len(terms.missed) == len(terms.fields) * blends
        and len(terms.extras) == len(terms.labels) * blends
        and 0 <= snapshot.progress["classes"] <= classes
        and 0 <= snapshot.progress["judged"] <= DRIFT_BLOCK * len(snapshot.progress["mistakes"])
        and _holds_whole_memos(snapshot)
    )


def _holds_whole_memos(snapshot: Snapshot) -> bool:
    held, counts, at = snapshot.held, snapshot.progress["tuning"], 0
    for _ in range(min(int(counts["held"]), tuning.MAX_HELD)):
        classes, rows = map(int, held[at + tuning.MEMO :][:2])
        start, label = at + tuning.MEMO + 1, held[at + tuning.LABEL]
        at = start + (rows + 1) * (classes + 1)
        if classes < 0 or rows < 1 or not 0 <= label < len(snapshot.labels):
            return False
        if not (held[start : at : classes + 1][1:] < VIEWS * len(snapshot.fields.kinds)).all():
            return False
    return bool(at == len(held) == counts["held_floats"] and counts["held"] <= tuning.MAX_HELD)
