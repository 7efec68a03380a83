"""Keeps Python's cycle collector out of the way."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_PER_COLLECTION = 200_000


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Collect less often, since imports and batches make a great many objects to search."""
    thresholds = gc.get_threshold()
    if 0 < thresholds[0] < _OBJECTS_PER_COLLECTION:
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
    try:
        yield
    finally:
        if thresholds[0] < _OBJECTS_PER_COLLECTION:
            gc.set_threshold(*thresholds)
