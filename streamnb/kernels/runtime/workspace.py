"""Arrays that kernels work on and Python grows."""

import math
import mmap
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels.runtime.box import Box
from streamnb.kernels.runtime.changes import Changes
from streamnb.kernels.runtime.compiler import Bytes, kernel
from streamnb.kernels.runtime.hashing import PADDING
from streamnb.kernels.runtime.machine import touch

Arrays = TypeVar("Arrays", bound=tuple[Any, ...])

_MAPPED_BYTES = 2**18
_PAGE = mmap.PAGESIZE


def record(dtype: np.dtype[Any], **values: float) -> NDArray[Any]:
    """Return an array of one record, which is how kernels take settings and keep counters."""
    array = np.zeros(1, dtype)
    for name, value in values.items():
        array[name] = value
    return array


def as_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """Return a contiguous array as bytes, which numpy copies much faster than records."""
    return array.reshape(-1).view(np.uint8)


def copied(array: NDArray[Any]) -> NDArray[Any]:
    return as_bytes(array).copy().view(array.dtype).reshape(array.shape)


def zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return zeros. Large ones come from the system, which hands over each page when touched.

    numpy would ask for huge pages, and a virtual machine takes milliseconds to supply one.
    """
    size = math.prod(shape) * dtype.itemsize
    if size < _MAPPED_BYTES:
        return np.zeros(shape, dtype)
    try:
        return np.ndarray(shape, dtype, mmap.mmap(-1, size, access=mmap.ACCESS_COPY))
    except OSError as error:
        raise MemoryError(f"cannot get {size / 2**20:,.0f} MiB") from error


def enlarged(array: NDArray[Any], *shape: int) -> NDArray[Any]:
    """Return a copy with its leading axes lengthened. Untouched zeros take no memory."""
    larger = zeros(shape + array.shape[len(shape) :], array.dtype)
    if array.ndim == 1:
        as_bytes(larger)[: array.nbytes] = as_bytes(array)
    else:
        larger[tuple(map(slice, array.shape))] = array
    return larger


def padded(text: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return enlarged(text, len(text) + len(PADDING))


@kernel
def claim_pages(memory: Bytes) -> None:
    """Have the system hand over each page now, rather than on first use, which takes microseconds.

    Nothing changes, so another thread may be using the memory.
    """
    for at in range(0, len(memory), _PAGE):
        touch(memory, at)


class Workspace(Generic[Arrays]):
    """Owns a named tuple of arrays, and keeps the box that passes them to kernels up to date."""

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        self.box: Arrays = Box(arrays)  # type: ignore[assignment]
        """Kernels are given this in place of the arrays."""

    def replace(self, **arrays: NDArray[Any]) -> None:
        """Swap in other arrays, all at once: kernels rely on their sizes agreeing."""
        changes, replaced = Changes(), self.arrays._replace(**arrays)  # type: ignore[attr-defined]
        self.box.update(changes, replaced, arrays)  # type: ignore[attr-defined]
        changes.set(self, arrays=replaced)
        changes.apply()

    def grow(
        self, *names: str, at_least: int = 0, factor: int = 4, keep: int | None = None
    ) -> None:
        """Lengthen arrays, keeping what they hold, or the first `keep` items of it."""
        larger = {}
        for name in names:
            array = getattr(self.arrays, name)
            larger[name] = enlarged(array[:keep], max(factor * len(array), at_least))
        self.replace(**larger)

    def claim(self, **lengths: int) -> None:
        """Have the system hand over the first items of arrays now, with ample room after them."""
        for name, length in lengths.items():
            if 0 < len(getattr(self.arrays, name)) < length:
                self.grow(name, at_least=16 * length)
            claim_pages(as_bytes(getattr(self.arrays, name)[:length]))

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays)
