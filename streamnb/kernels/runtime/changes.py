"""Several writes that are made all together or not at all.

Python raises KeyboardInterrupt, runs signal handlers and switches threads only between bytecodes.
So a change to a model that takes several steps first does everything that can fail, such as
getting memory, and lists its writes. One call into C then makes them all.
"""

import operator
from collections import deque
from collections.abc import Callable
from itertools import starmap
from typing import Any

from streamnb.kernels.runtime.compiler import bind


class Changes:
    """Lists writes. Nothing happens until `apply`, so their values are those from before."""

    def __init__(self) -> None:
        self._calls: list[tuple[Any, ...]] = []

    def call(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Add a call of a function that is written in C and cannot fail."""
        self._calls.append((function, *arguments))

    def run(self, kernel: Callable[..., Any], *arguments: Any) -> None:
        """Add a call of a kernel, which must have all the room that it needs."""
        self.call(bind(kernel, *arguments), *arguments)

    def set(self, target: object, **attributes: Any) -> None:
        """Add assignments to an object's attributes."""
        for name, value in attributes.items():
            self.call(setattr, target, name, value)

    def put(self, target: Any, key: Any, value: Any) -> None:
        """Add `target[key] = value`."""
        self.call(operator.setitem, target, key, value)

    def update(self, record: Any, **members: Any) -> None:
        """Add assignments to the members of a numpy record."""
        for name, value in members.items():
            self.put(record, name, value)

    def apply(self) -> None:
        deque(starmap(operator.call, self._calls), maxlen=0)
