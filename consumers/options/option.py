"""Options are fields of dataclasses, defined once for Python, flags, config files and variables."""

from dataclasses import field
from typing import Any, Literal

Decides = Literal["learning", "predictions", "output"]


def option(
    default: Any, help: str, *flags: str, metavar: str | None = None, decides: Decides | None = None
) -> Any:
    """Return a dataclass field that is also `--its-name`, a config key and `STREAMNB_ITS_NAME`.

    A default of `...` makes it required, and a list makes it repeatable. A group's workers must
    agree on an option that `decides` learning, which an option of a stream does unless it says not.
    """
    metadata = {"help": help, "flags": flags, "metavar": metavar, "decides": decides}
    if default is ...:
        return field(metadata=metadata)
    if isinstance(default, list):
        return field(default_factory=default.copy, metadata=metadata)
    return field(default=default, metadata=metadata)


def flag(name: str) -> str:
    """Return an option's name as the command line spells it."""
    return "--" + name.replace("_", "-")
