"""The system hands memory over a page at a time, on first use, which takes microseconds."""

import mmap

from streamnb.kernels.runtime.compiler import kernel
from streamnb.kernels.runtime.hashing import Bytes
from streamnb.kernels.runtime.machine import touch

_PAGE = mmap.PAGESIZE


@kernel
def claim_pages(memory: Bytes) -> None:
    """Have that done now. Nothing changes, so another thread may be using the memory."""
    for at in range(0, len(memory), _PAGE):
        touch(memory, at)
