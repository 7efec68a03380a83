"""How the arrays of a model's tables are declared, so that shared code can grow and save them."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

# Axes, whose lengths change as a model grows.
PER_FIELD, PER_CLASS, PER_TERM, PER_PAIR = "fields", "classes", "terms", "pairs"


class Bounds(NamedTuple):
    """Gives the values that a file may hold for one number. They lie beyond what learning gives."""

    low: float
    high: float
    whole: bool = False
    nan: bool = False  # Whether NaN is allowed too.


MAX_AGE = 2**52  # From twice this, a float no longer counts single messages.

ANY = Bounds(-np.inf, np.inf, nan=True)
FINITE = Bounds(-sys.float_info.max, sys.float_info.max)
AGE = Bounds(-MAX_AGE, MAX_AGE)
TALLY = Bounds(0, MAX_AGE, whole=True)
FLAG = Bounds(0, 1, whole=True)
AMOUNT = Bounds(0, 1e100)


def require(condition: object, what: str) -> None:
    """Raise the ValueError that refuses a model file, unless `condition` holds."""
    if not condition:
        raise ValueError(f"its tables disagree about {what}")


class ArraySpec(NamedTuple):
    """Describes one array of the tables. It starts as zeros, and grows with its axes."""

    shape: tuple[int | str, ...]  # Each item is a length or the name of an axis.
    dtype: np.dtype[Any]
    scratch: bool = False  # Whether predicting writes in it, so that each thread needs its own.
    stored_as: str = ""
    """The array is saved under this name, if any. A "progress." prefix puts it in the header."""
    bounds: Bounds | Mapping[str, Bounds] = FINITE
    """Loaded values must lie within `bounds`. Records map each member's stored name to its own."""
    export: Callable[[Any], NDArray[Any]] | None = None
    """Given the tables, this returns what is saved, which may be shorter in its last axis."""

    @property
    def key(self) -> tuple[str, str]:
        """Return its key in a snapshot: the first axis, or "" if it has none, and `stored_as`."""
        return self.shape[0] if isinstance(self.shape[0], str) else "", self.stored_as

    @property
    def stored_dtype(self) -> np.dtype[Any]:
        """Return its type in a snapshot, where members have their stored names."""
        if isinstance(self.bounds, Bounds):
            return self.dtype
        return np.dtype([(name, self.dtype[at]) for at, name in enumerate(self.bounds)])

    def shape_for(self, lengths: Mapping[Any, int]) -> tuple[int, ...]:
        """Return its shape when the axes have these lengths."""
        return tuple(axis if isinstance(axis, int) else lengths[axis] for axis in self.shape)


def array(*shape: int | str, dtype: DTypeLike = float, **options: Any) -> Any:
    """Declare an attribute of `Tables` or a subclass. The options are those of `ArraySpec`."""
    return ArraySpec(shape, np.dtype(dtype), **options)
