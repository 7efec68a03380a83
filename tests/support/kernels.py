"""Finds every kernel of the library and the consumers, and tells which have been compiled."""

import gc
import pkgutil
from importlib import import_module

from numba.core.dispatcher import Dispatcher

import streamnb
from streamnb.kernels.runtime.cache import DiskCache


def compiled_and_not():
    """Return the (module, name) of the kernels that this process has used, and of the others."""
    for module in pkgutil.walk_packages(streamnb.__path__, "streamnb."):
        if module.name != "streamnb.__main__":
            import_module(module.name)
    compiled, others = [], []
    for each in gc.get_objects():
        if issubclass(type(each), Dispatcher) and isinstance(each._cache, DiskCache):
            name = each.py_func.__module__, each.py_func.__name__
            (compiled if each.signatures else others).append(name)
    return compiled, others
