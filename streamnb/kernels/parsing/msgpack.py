"""Steps through MessagePack that `packing.pack` or a log reader wrote, and writes a little."""

import numpy as np

from streamnb.kernels.runtime.compiler import Bytes, inline
from streamnb.kernels.runtime.machine import load_word, signed, swap_bytes, unsigned

NIL, BOOLEAN, INTEGER, FLOAT, STRING, ARRAY, MAP, OPAQUE = range(8)

FLOAT64 = 0xCB
BINARY32, STRING32, ARRAY32, MAP32 = 0xC6, 0xDB, 0xDD, 0xDF
HEADER_BYTES = 5  # Each of those four tags takes this many bytes with its length.


@inline
def _big_endian(data: Bytes, start: int, width: int) -> int:
    """Return the signed integer of `width` bytes at `start`."""
    return int(swap_bytes(load_word(data, start)) >> (64 - 8 * width))


@inline
def header(data: Bytes, at: int) -> tuple[int, int, float, int]:
    """Return an item's form, its whole value or length, its number, and where it goes on."""
    tag = signed(data[unsigned(at)])
    at += 1
    if tag < 0x80 or tag >= 0xE0:
        whole = tag if tag < 0x80 else tag - 256
        return INTEGER, whole, float(whole), at
    if tag < 0xA0:
        return MAP if tag < 0x90 else ARRAY, tag & 15, 0.0, at
    if tag < 0xC0:
        return STRING, tag & 31, 0.0, at
    if tag == FLOAT64:
        return FLOAT, 0, np.int64(_big_endian(data, at, 8)).view(np.float64), at + 8
    if tag <= 0xC3:
        return NIL if tag == 0xC0 else BOOLEAN, tag & 1, float(tag & 1), at
    if 0xD4 <= tag <= 0xD8:
        return OPAQUE, 1 + (1 << (tag - 0xD4)), 0.0, at

    if tag >= 0xDC:
        form, width = ARRAY if tag <= 0xDD else MAP, 2 << (tag & 1)
    elif tag >= 0xD9:
        form, width = STRING, 1 << (tag - 0xD9)
    elif tag >= 0xCC:
        form, width = INTEGER, 1 << (tag & 3)
    elif tag == 0xCA:
        return FLOAT, 0, float(np.int32(_big_endian(data, at, 4)).view(np.float32)), at + 4
    else:
        form, width = OPAQUE, 1 << ((tag - 0xC4) % 3)
    whole = _big_endian(data, at, width)
    if whole < 0 and not 0xD0 <= tag <= 0xD3:
        if width == 8:
            return FLOAT, 0, whole + 2.0**64, at + 8
        whole += 1 << (8 * width)
    return form, whole + (0xC7 <= tag <= 0xC9), float(whole), at + width


@inline
def put_head(out: Bytes, at: int, tag: int, number: int, width: int = HEADER_BYTES - 1) -> int:
    """Write a tag, and a length or a number's bits in `width` bytes. Return where they end."""
    out[unsigned(at)] = tag
    for byte in range(width):
        out[unsigned(at + 1 + byte)] = number >> 8 * (width - 1 - byte)
    return at + 1 + width


@inline
def skip(data: Bytes, at: int) -> int:
    """Return where the item at `at` ends."""
    remaining = 1
    while remaining:
        form, size, _, at = header(data, at)
        remaining -= 1
        if form in (STRING, OPAQUE):
            at += size
        elif form >= ARRAY:
            remaining += size * (2 if form == MAP else 1)
    return at
