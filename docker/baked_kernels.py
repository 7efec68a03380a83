"""Lets numba use kernels cached in a folder that it cannot write to.

Left to itself it passes over such a folder, and compiles everything again.
"""

from numba.core import caching


class Locator(caching.InTreeCacheLocator):
    @classmethod
    def from_function(cls, function, path):
        return cls(function, path)
