"""Finding a field in a decoded message by its dotted name, and telling which ids are the same."""

from typing import Any

from streamnb.support.labels import label_text
from streamnb.support.packing import MAX_DEPTH


def flatten(message: dict[str, Any], prefix: str = "", depth: int = MAX_DEPTH) -> dict[str, Any]:
    """Return a message's values, other than nulls, by their dotted names."""
    flat: dict[str, Any] = {}
    for name, value in message.items():
        if isinstance(value, dict) and depth:
            flat |= flatten(value, f"{prefix}{name}.", depth - 1)
        elif value is not None:
            flat[f"{prefix}{name}"] = value
    return flat


def field_value(message: Any, name: str) -> Any:
    """Return the value of a message's field, or None. A name such as `a.b` may be nested."""
    if not isinstance(message, dict):
        return None
    return (flatten(message) if "." in name and name not in message else message).get(name)


def id_key(value: Any) -> bytes:
    """Return the one spelling of an id, so that 7, 7.0 and " 7" match. It is empty for no id.

    Waiting messages are stored under this key, so it is part of the stored format.
    """
    if type(value) is str:
        return value.strip().encode()
    if type(value) is int:
        return b"%d" % value
    if isinstance(value, list | dict):
        return b""
    return (label_text(value) if isinstance(value, bool | float | None) else str(value)).encode()
