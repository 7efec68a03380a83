"""Machine instructions that numba has no spelling for."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]
"""numba's `int` leaves a value unsigned, and signed plus unsigned may then be a float."""
unsigned: Callable[[Any], int] = np.uint64  # type: ignore[assignment]
"""For an index, this saves numba's test for a negative one."""

_BYTE, _I32, _I64, _I128 = (ir.IntType(bits) for bits in (8, 32, 64, 128))


def instruction(define: Callable[..., Any]) -> Callable[..., Any]:
    return intrinsic(define)  # type: ignore[no-any-return]


def address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _BYTE.as_pointer())


@instruction
def load_word(_: Any, buffer: Any, position: Any) -> Any:
    """Return the eight bytes at `position`, as a little-endian integer."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        start = address(context, builder, buffer, *args)
        return builder.load(builder.bitcast(start, _I64.as_pointer()), align=1)

    return types.int64(buffer, types.int64), emit


@instruction
def store_word(_: Any, buffer: Any, position: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        start = address(context, builder, buffer, *args[:2])
        builder.store(args[2], builder.bitcast(start, _I64.as_pointer()), align=1)

    return types.void(buffer, types.int64, types.int64), emit


@instruction
def copy_bytes(_: Any, target: Any, at: Any, source: Any, start: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        to = address(context, builder, target, *args[:2])
        cgutils.raw_memcpy(builder, to, address(context, builder, source, *args[2:4]), args[4], 1)

    return types.void(target, types.int64, source, types.int64, types.int64), emit


@instruction
def copy_lower_case(_: Any, target: Any, at: Any, source: Any, start: Any) -> Any:
    """Copy sixteen bytes with their ASCII capitals lowered, and return them as two words."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (window,) = _window(context, builder, source, args[2:], 8, 16)
        first, span, bit = (window.type([byte] * 16) for byte in (ord("A"), 26, 0x20))
        capitals = builder.icmp_unsigned("<", builder.sub(window, first), span)
        lowered = builder.select(capitals, builder.or_(window, bit), window)
        to = address(context, builder, target, *args[:2])
        builder.store(lowered, builder.bitcast(to, window.type.as_pointer()), align=1)
        words = builder.bitcast(lowered, ir.VectorType(_I64, 2))
        halves = [builder.extract_element(words, _I32(half)) for half in range(2)]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(types.int64, 2)(target, types.int64, source, types.int64), emit


@instruction
def choose(_: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """Return one of two integers without a branch, for conditions that are hard to foresee."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        choice = builder.select(*args)
        choice.set_metadata("unpredictable", builder.module.add_metadata([]))
        return choice

    return types.int64(types.boolean, types.int64, types.int64), emit


@instruction
def touch(_: Any, buffer: Any, position: Any) -> Any:
    """Write a byte as it is, which is safe while another thread writes there."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        # LLVM would turn an addition of zero into a read.
        start = address(context, builder, buffer, *args)
        builder.cmpxchg(start, _BYTE(0), _BYTE(0), "monotonic")

    return types.void(buffer, types.int64), emit


@instruction
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start fetching `array[index]` into the cache."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [_BYTE.as_pointer(), _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address(context, builder, array, *args), _I32(0), _I32(3), _I32(1)])

    return types.void(array, types.int64), emit


@instruction
def folded_multiply(_: Any, left: Any, right: Any) -> Any:
    """Return the two halves of the 128-bit product, XORed."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        product = builder.mul(*(builder.zext(value, _I128) for value in args))
        return builder.trunc(builder.xor(product, builder.lshr(product, _I128(64))), _I64)

    return types.int64(types.int64, types.int64), emit


@instruction
def swap_bytes(_: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, args: builder.bswap(args[0])


@instruction
def trailing_zeros(_: Any, word: Any) -> Any:
    """Count the zeros below a word's lowest one bit, or return 64 if it has none."""
    never_zero = ir.IntType(1)(0)
    return types.int64(types.int64), lambda _, builder, __, args: builder.cttz(args[0], never_zero)


@instruction
def leading_zeros(_: Any, word: Any) -> Any:
    never_zero = ir.IntType(1)(0)
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctlz(args[0], never_zero)


def _window(context: Any, builder: Any, array: Any, args: Any, bits: int, count: int) -> list[Any]:
    """Return the `count` items at `args[:2]` as a vector, then each other argument repeated."""
    element = ir.IntType(bits)
    kind, firsts = ir.VectorType(element, count), ir.VectorType(_I32, count)([0] * count)
    start = builder.bitcast(address(context, builder, array, *args[:2]), kind.as_pointer())
    window = builder.load(start, align=1)
    ones = (
        builder.insert_element(window, builder.trunc(arg, element), _I32(0)) for arg in args[2:]
    )
    return [window, *(builder.shuffle_vector(one, one, firsts) for one in ones)]


@instruction
def bytes_between(_: Any, buffer: Any, position: Any, low: Any, high: Any) -> Any:
    """Return a bit for each of 64 bytes at `position`: whether it is from `low` to `high`."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        window, lowest, highest = _window(context, builder, buffer, args, 8, 64)
        offsets, span = builder.sub(window, lowest), builder.sub(highest, lowest)
        return builder.bitcast(builder.icmp_unsigned("<=", offsets, span), _I64)

    return types.int64(buffer, types.int64, types.int64, types.int64), emit


@instruction
def shorts_at_least(_: Any, array: Any, position: Any, low: Any) -> Any:
    """Return a bit for each of the 16 uint16 at `position`: whether it is at least `low`."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        flags = builder.icmp_unsigned(">=", *_window(context, builder, array, args, 16, 16))
        return builder.zext(builder.bitcast(flags, ir.IntType(16)), _I64)

    return types.int64(array, types.int64, types.int64), emit


@instruction
def ints_matching(_: Any, array: Any, position: Any, mask: Any, wanted: Any) -> Any:
    """Return a bit for each of 8 uint32 at `position`: whether its `mask` bits are `wanted`."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        window, masks, expected = _window(context, builder, array, args, 32, 8)
        flags = builder.icmp_unsigned("==", builder.and_(window, masks), expected)
        return builder.zext(builder.bitcast(flags, _BYTE), _I64)

    return types.int64(array, types.int64, types.int64, types.int64), emit
