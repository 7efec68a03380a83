"""Values of a batch that Python wants for itself, such as labels, taken all at once."""

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels.parsing.msgpack import skip
from streamnb.kernels.runtime.compiler import Bytes, Integers, RecordArray, dtype_of, kernel
from streamnb.kernels.runtime.hashing import Slots, find, hash_bytes, insert
from streamnb.kernels.runtime.machine import copy_bytes

KNOWN = dtype_of(hash="i8", number="i8")


@kernel
def number(
    data: bytes,
    starts: Integers,
    known: RecordArray,
    slots: Slots,
    numbers: NDArray[np.int32],
    new: RecordArray,
) -> int:
    """Look each value up. Those not found go to `new`, numbered by row; returns how many."""
    count = 0
    for row, start in enumerate(starts):
        numbers[row] = -1
        if start >= 0:
            key = hash_bytes(data, start, skip(data, start))
            entry = find(slots, known, key)
            if entry >= 0:
                numbers[row] = known[entry].number
            else:
                new[count].hash, new[count].number = key, row
                count += 1
    return count


@kernel
def number_items(
    items: Bytes, width: int, firsts: RecordArray, slots: Slots, numbers: NDArray[np.int32]
) -> int:
    """Number items of one width by first appearance, whose rows go to `firsts` until it is full."""
    count = 0
    for row in range(len(numbers)):
        key = hash_bytes(items, row * width, (row + 1) * width)
        numbers[row] = find(slots, firsts, key)
        if numbers[row] < 0:
            firsts[count].hash, firsts[count].number, numbers[row] = key, row, count
            insert(slots, key, count)
            count += 1
            if count == len(firsts):
                break
    return count


@kernel
def gather(data: bytes, starts: Integers, out: Bytes) -> int:
    """Write the value at each of `starts`, or nil, to `out`. Return their length."""
    used = 0
    for start in starts:
        if start < 0:
            out[used] = 0xC0
            used += 1
        else:
            size = skip(data, start) - start
            copy_bytes(out, used, data, start, size)
            used += size
    return used
