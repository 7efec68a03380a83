"""Lets numba use kernels cached in a folder that it cannot write to.

Left to itself it passes over such a folder, and compiles everything again.
"""

import contextlib

from numba.core import caching


class Locator(caching.InTreeCacheLocator):
    @classmethod
    def from_function(cls, function, path):
        return cls(function, path)


# A kernel that the build missed is then compiled in each process, rather than failing to be saved.
caching.Cache._guard_against_spurious_io_errors = lambda _: contextlib.suppress(OSError)
