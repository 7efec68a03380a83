"""Rewrites a writer's schema into one that reads the same bytes safely, as plain values.

fastavro trusts its input: a recursive type lets a value overflow the C stack, and an array of
items that take no bytes lets a few bytes ask for millions of them.
"""

import json
import uuid
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from fastavro import parse_schema
from fastavro.read import LOGICAL_READERS
from fastavro.schema import SchemaParseException

from streamnb.support.packing import MAX_DEPTH

MAX_VALUES_PER_BYTE = 64
MAX_DECIMAL_BYTES = 64

_EPOCH = datetime(1970, 1, 1)
_PER_SECOND = {"millis": 10**3, "micros": 10**6, "nanos": 10**9}
_RECORDS = ("record", "error")
_OURS = "streamnb"

Schema = dict[str, Any]
Convert = Callable[[Any, Schema], Any]


def _moment(per_second: int, zone: str) -> Convert:
    def convert(ticks: int, _: Schema) -> str:
        return (_EPOCH + timedelta(microseconds=ticks * 10**6 // per_second)).isoformat() + zone

    return convert


def _time_of_day(per_second: int) -> Convert:
    return lambda ticks, _: ticks / per_second


def _decimal(data: bytes, schema: Schema) -> float:
    if len(data) > MAX_DECIMAL_BYTES:
        raise ValueError(f"a decimal is over {MAX_DECIMAL_BYTES} bytes")
    unscaled, scale = int.from_bytes(data, signed=True), schema["scale"]
    return float(f"{unscaled}e{-scale}") if scale else unscaled


def _duration(data: bytes, _: Schema) -> float:
    months, days, millis = (int.from_bytes(data[at : at + 4], "little") for at in (0, 4, 8))
    return (30 * months + days) * 86400 + millis / 1000


def _too_deep(*_: object) -> None:
    raise RecursionError


_CONVERSIONS: dict[tuple[str, str | None], Convert] = {
    **{("long", f"timestamp-{unit}"): _moment(n, "Z") for unit, n in _PER_SECOND.items()},
    **{("long", f"local-timestamp-{unit}"): _moment(n, "") for unit, n in _PER_SECOND.items()},
    ("int", "date"): lambda days, _: (_EPOCH + timedelta(days)).date().isoformat(),
    ("int", "time-millis"): _time_of_day(10**3),
    ("long", "time-micros"): _time_of_day(10**6),
    ("bytes", "decimal"): _decimal,
    ("fixed", "decimal"): _decimal,
    ("fixed", "duration"): _duration,
    ("fixed", "uuid"): lambda data, _: str(uuid.UUID(bytes=data)),
    ("bytes", None): lambda data, _: data.decode(errors="replace"),
    ("fixed", None): lambda data, _: data.decode(errors="replace"),
}


def _convert(data: Any, schema: Any, _: object) -> Any:
    try:
        return schema["convert"](data, schema)
    except OverflowError:
        return None  # The largest long often stands for "never".


# A logical type of our own leaves fastavro as it was for any other user in the process.
LOGICAL_READERS.update(
    {f"{k}-{_OURS}": _convert for k in ("int", "long", "bytes", "fixed", "null")}
)


def reading_schema(texts: list[str]) -> Any:
    """Return the last schema, given those before it, as the field `message` of a record.

    Raise ValueError if it is unsound or unsafe.
    """
    named: dict[str, Any] = {}
    try:
        for text in texts:
            schema = parse_schema(json.loads(text, object_hook=_without_default), named)
        message = _Rewriter(named).item(schema, 0)
        fields = [{"name": "message", "type": message}]
        return parse_schema({"type": "record", "name": "Wrapper", "fields": fields})
    except (SchemaParseException, LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"it is not valid Avro ({error!r:.200})") from None


def _without_default(node: Schema) -> Schema:
    """Drop a default: reading needs none, and registries hold many that fastavro would refuse."""
    return {key: value for key, value in node.items() if key != "default"}


class _Type(NamedTuple):
    """A rewritten type, the fewest bytes that it reads, and how many values it makes of them."""

    schema: Any
    least_bytes: int = 1
    values: int = 1


class _Rewriter:
    """Rewrites types. It defines a named one anew for each depth, which ends recursion."""

    def __init__(self, named: dict[str, Any]) -> None:
        self._named = named
        self._defined: dict[tuple[str, int], _Type] = {}

    def item(self, schema: Any, depth: int, *, repeats: bool = False) -> Any:
        """Rewrite a type that a value can ask for: the message, a branch or an item."""
        rewritten, least_bytes, values = self._rewrite(schema, depth)
        if values > MAX_VALUES_PER_BYTE * (least_bytes + (not repeats)):
            raise ValueError("it makes many values out of no bytes")
        return rewritten

    def _rewrite(self, schema: Any, depth: int) -> _Type:
        if isinstance(schema, list):
            return _Type([self.item(branch, depth) for branch in schema])
        if isinstance(schema, str):
            schema = self._named.get(schema, {"type": schema})
        kind = schema["type"]
        if depth > MAX_DEPTH and kind in (*_RECORDS, "array", "map"):
            return _Type({"type": "null", "logicalType": _OURS, "convert": _too_deep})
        if kind == "array":
            return _Type(
                {"type": kind, "items": self.item(schema["items"], depth + 1, repeats=True)}
            )
        if kind == "map":
            return _Type({"type": kind, "values": self.item(schema["values"], depth + 1)})
        if kind not in (*_RECORDS, "enum", "fixed"):
            return _Type(_scalar(schema), int(kind != "null"))
        key = schema["name"], depth
        if key in self._defined:
            return self._defined[key]
        defined = self._define(self._named[schema["name"]], depth)
        name = defined.schema["name"] = f"Type{len(self._defined)}"
        self._defined[key] = defined._replace(schema=name)
        return defined

    def _define(self, schema: Schema, depth: int) -> _Type:
        if schema["type"] == "enum":
            return _Type({"type": "enum", "symbols": schema["symbols"]})
        if schema["type"] == "fixed":
            size = schema["size"]
            if not isinstance(size, int) or size < 0:
                raise ValueError("a fixed type has no sound size")
            return _Type({**_scalar(schema), "size": size}, min(size, 1))
        types = [self._rewrite(field["type"], depth + 1) for field in schema["fields"]]
        fields = [
            {"name": field["name"], "type": rewritten.schema}
            for field, rewritten in zip(schema["fields"], types, strict=True)
        ]
        return _Type(
            {"type": "record", "fields": fields},
            sum(rewritten.least_bytes for rewritten in types),
            sum(rewritten.values for rewritten in types) + 1,
        )


def _scalar(schema: Schema) -> Any:
    kind = schema["type"]
    convert = _CONVERSIONS.get((kind, schema.get("logicalType")), _CONVERSIONS.get((kind, None)))
    if convert is None:
        return kind
    scale = int(schema.get("scale", 0)) if convert is _decimal else 0
    return {"type": kind, "logicalType": _OURS, "convert": convert, "scale": scale}
