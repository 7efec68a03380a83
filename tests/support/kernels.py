"""Finds every kernel of the library and the consumers, and tells which have been compiled."""

import gc
import pkgutil
from collections import Counter
from importlib import import_module

from numba.core.dispatcher import Dispatcher

import streamnb
from streamnb.kernels.runtime.cache import DiskCache


def compilations():
    """Return how many signatures of each kernel this process has used, by its full name."""
    for module in pkgutil.walk_packages(streamnb.__path__, "streamnb."):
        if module.name != "streamnb.__main__":
            import_module(module.name)
    counts = Counter()
    for each in gc.get_objects():
        if issubclass(type(each), Dispatcher) and isinstance(each._cache, DiskCache):
            counts[f"{each.py_func.__module__}.{each.py_func.__name__}"] += len(each.signatures)
    return counts
