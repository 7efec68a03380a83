"""Model files: data only, versioned and checksummed. docs/model-files.md gives the format."""

import struct
import zlib
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgspec
import numpy as np
import zstandard

from streamnb.engine.snapshot import Snapshot
from streamnb.errors import ModelFileError
from streamnb.kernels.adaptive.state import STORED_TUNING
from streamnb.kernels.scoring.variant import Variant
from streamnb.kernels.tables.arrays import MAX_AGE, require
from streamnb.kernels.tables.layout import MAX_CLASSES
from streamnb.persistence import model_checks
from streamnb.persistence.columns import Directory, StoredColumns, compressed, flattened
from streamnb.support.packing import pack

VERSION = 1
_MAGIC = b"STREAMNB"
_PREAMBLE = struct.Struct("<8sIQ")
_CHECKSUM = struct.Struct("<I")

# Format 1 has places for the state of one variant. Every file fills them, if only with blanks.
_BLANK_COLUMNS = ["terms.missed", "terms.extras", "held"]
_BLANK_COLUMNS += "fields.blend.weight", "fields.blend.squares"
_BLANK_PROGRESS = {"tuning": dict.fromkeys(STORED_TUNING, 0.0)}

_HEADER_BYTES, _HEADER_RATIO = 2**24, 100
"""A header may expand to this size, and this many times its compressed size beyond that."""


class Contents(NamedTuple):
    """Holds all that is in a model file. A delta has no settings."""

    model: str
    settings: dict[str, Any]
    stream_header: Mapping[str, Any]
    snapshot: Snapshot


class _Header(msgspec.Struct):
    """Gives the types that a header must have."""

    model: str
    settings: dict[str, Any]
    notes: dict[Any, Any]
    labels: list[Any]
    progress: dict[str, Any]
    columns: Directory
    standby: bytes | None


def encode(contents: Contents) -> list[bytes]:
    """Return the file, in pieces."""
    snapshot = contents.snapshot
    columns, progress = flattened(snapshot)
    directory, frames = compressed(dict.fromkeys(_BLANK_COLUMNS, np.zeros(0)) | columns)
    header = {
        "model": contents.model,
        "settings": contents.settings,
        "notes": contents.stream_header,
        "labels": [_storable(label) for label in snapshot.labels],
        "progress": _BLANK_PROGRESS | progress,
        "blends": bool(snapshot.own),  # Whether the places for one variant's state are in use.
        "columns": directory,
        "standby": snapshot.standby and b"".join(encode(Contents("", {}, {}, snapshot.standby))),
    }
    packed = zstandard.compress(pack([header]), level=1)
    if _expands_too_far(packed):
        raise ModelFileError("the model cannot be saved: its notes or labels are too large")
    pieces = [_PREAMBLE.pack(_MAGIC, VERSION, len(packed)), packed, *frames]
    checksum = 0
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return [*pieces, _CHECKSUM.pack(checksum)]


def _expands_too_far(header: bytes | memoryview) -> bool:
    limit = _HEADER_BYTES + _HEADER_RATIO * len(header)
    return not 0 <= zstandard.frame_content_size(header) <= limit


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


def decode(data: bytes, source: str, variant_of: Callable[[str], Variant | None]) -> Contents:
    """Read a model file or a delta, which `source` names in any ModelFileError.

    `variant_of` takes the name of a model, and returns None if there is no such model.
    """
    body = _body(data, source)
    with _damage_to(source):
        header, columns = _open(body)
    if not (variant := variant_of(header.model)):
        raise ModelFileError(f"{source} holds a {header.model!r} model: upgrade streamnb")
    with _damage_to(source):
        snapshot = _read(header, columns, variant)
        if header.standby:
            inner, columns = _open(_body(header.standby, "its standby"))
            require(variant.restarts and not inner.standby, "the standby")
            snapshot.standby = _read(inner, columns, variant)
        model_checks.check_engine(snapshot)
        if not header.settings:  # A delta must not age the model that takes it beyond the limit.
            require(snapshot.messages.sum() <= MAX_AGE >> 12, "the number of messages")
    return Contents(header.model, header.settings, header.notes, snapshot)


@contextmanager
def _damage_to(source: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, OverflowError, RecursionError, zstandard.ZstdError) as error:
        raise ModelFileError(f"{source} is damaged: {error}") from error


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


def _open(body: memoryview) -> tuple[_Header, StoredColumns]:
    end = _PREAMBLE.size + _PREAMBLE.unpack_from(body)[2]
    packed = body[_PREAMBLE.size : end]
    if _expands_too_far(packed):
        raise ValueError("its header is too large")
    (header,) = msgspec.msgpack.decode(zstandard.decompress(packed), type=tuple[_Header])
    return header, StoredColumns(header.columns, body[end:], header.progress, _BLANK_COLUMNS)


def _read(header: _Header, columns: StoredColumns, variant: Variant) -> Snapshot:
    """Return a file's checked statistics, without the standby's."""
    require(len(header.labels) <= MAX_CLASSES, "the classes")
    labels = [_hashable(label) for label in header.labels]
    _storable(tuple(labels))  # Raises for any that could not be saved again.
    snapshot = columns.snapshot(labels, variant)
    model_checks.check_statistics(snapshot)
    variant.check_saved(snapshot.own, len(labels))
    return snapshot
