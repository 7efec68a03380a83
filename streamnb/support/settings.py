"""How a model's setting is declared, once for Python and the command line.

Modules that declare settings import neither numpy nor numba, so that `--help` is quick.
"""

import os
from collections.abc import Iterable
from dataclasses import field
from numbers import Integral
from typing import Any

from streamnb.errors import SettingsError

WordList = str | os.PathLike[str] | Iterable[Any]
"""A word list is given as a file's name, or as its entries."""


def setting(default: Any, flag_type: Any, help: str, metavar: str | None = None) -> Any:
    """Return a dataclass field that is also an option of the commands, which parse `flag_type`."""
    return field(default=default, metadata={"type": flag_type, "help": help, "metavar": metavar})


def check_whole_number(name: str, value: Any, low: int, high: int) -> None:
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise SettingsError(
            f"{name} must be a whole number from {low:,} to {high:,}: got {value!r}"
        )
