"""Machine instructions that numba has no spelling for."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numba.types import UniTuple, boolean, int64, void

signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]
"""`signed` casts to int64, since numba may add a signed and an unsigned integer as floats."""
unsigned: Callable[[Any], int] = np.uint64  # type: ignore[assignment]
"""`unsigned` casts an array index to uint64, so that numba skips its check for negative indices."""

ARRAY = "array"
"""Stands for a parameter that takes any array or bytes, as a pointer to its first item."""

Emit = Callable[..., Any]
"""An `Emit` generates code: given an LLVM builder and LLVM arguments, it returns the result."""

_BIT, _BYTE, _I32, _I64, _I128 = map(ir.IntType, (1, 8, 32, 64, 128))


def lowering(emit: Emit, *parameters: Any) -> Callable[..., Any]:
    """Return the function that numba lowers a call with. It casts arguments to `parameters`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = [
            context.make_array(given)(context, builder, value).data
            if wanted is ARRAY
            else context.cast(builder, value, given, wanted)
            for value, given, wanted in zip(values, signature.args, parameters, strict=True)
        ]
        return emit(builder, *arguments)

    return lower


def instruction(*parameters: Any, returns: Any = int64) -> Callable[[Emit], Callable[..., Any]]:
    """Return a decorator that lets kernels call an `Emit`, without its builder."""

    def decorate(emit: Emit) -> Any:
        @functools.wraps(emit)  # numba reads the parameters' names.
        def define(_: Any, *given: Any) -> Any:
            return returns(*given), lowering(emit, *parameters)

        return intrinsic(define)

    return decorate


def address(builder: Any, array: Any, index: Any, kind: Any = _BYTE) -> Any:
    """Return a pointer to `array[index]`, as a value of this kind."""
    return builder.bitcast(builder.gep(array, [index]), kind.as_pointer())


def repeated(builder: Any, value: Any, count: int) -> Any:
    """Return a vector that holds a value `count` times."""
    first = builder.insert_element(ir.VectorType(value.type, count)(ir.Undefined), value, _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, count)([0] * count))


def _window(builder: Any, array: Any, at: Any, bits: int, count: int, *numbers: Any) -> list[Any]:
    """Return the `count` items at `array[at]` as a vector, then each of `numbers` repeated."""
    item = ir.IntType(bits)
    window = builder.load(address(builder, array, at, ir.VectorType(item, count)), align=1)
    return [window, *(repeated(builder, builder.trunc(number, item), count) for number in numbers)]


def as_bits(builder: Any, flags: Any) -> Any:
    """Return a word with a bit for each of a vector of flags."""
    return builder.zext(builder.bitcast(flags, ir.IntType(flags.type.count)), _I64)


@instruction(ARRAY, int64)
def load_word(builder: Any, buffer: Any, position: Any) -> Any:
    """Return the eight bytes at `position`, as a little-endian integer."""
    return builder.load(address(builder, buffer, position, _I64), align=1)


@instruction(ARRAY, int64, int64, returns=void)
def store_word(builder: Any, buffer: Any, position: Any, word: Any) -> None:
    builder.store(word, address(builder, buffer, position, _I64), align=1)


@instruction(ARRAY, int64, ARRAY, int64, int64, returns=void)
def copy_bytes(builder: Any, target: Any, at: Any, source: Any, start: Any, count: Any) -> None:
    to = address(builder, target, at)
    cgutils.raw_memcpy(builder, to, address(builder, source, start), count, 1)


@instruction(ARRAY, int64, ARRAY, int64, returns=UniTuple(int64, 2))
def copy_lower_case(builder: Any, target: Any, at: Any, source: Any, start: Any) -> Any:
    """Copy sixteen bytes with their ASCII capitals lowered, and return them as two words."""
    (window,) = _window(builder, source, start, 8, 16)
    first, span, bit = (window.type([byte] * 16) for byte in (ord("A"), 26, 0x20))
    capitals = builder.icmp_unsigned("<", builder.sub(window, first), span)
    lowered = builder.select(capitals, builder.or_(window, bit), window)
    builder.store(lowered, address(builder, target, at, window.type), align=1)
    words = builder.bitcast(lowered, ir.VectorType(_I64, 2))
    return cgutils.pack_array(builder, [builder.extract_element(words, _I32(at)) for at in (0, 1)])


@instruction(boolean, int64, int64)
def choose(builder: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """Return one of two integers without a branch, for conditions that are hard to foresee."""
    choice = builder.select(condition, chosen, otherwise)
    choice.set_metadata("unpredictable", builder.module.add_metadata([]))
    return choice


@instruction(ARRAY, int64, returns=void)
def touch(builder: Any, buffer: Any, position: Any) -> None:
    """Write a byte as it is, which is safe while another thread writes there."""
    # LLVM would turn an addition of zero into a read.
    builder.cmpxchg(address(builder, buffer, position), _BYTE(0), _BYTE(0), "monotonic")


@instruction(ARRAY, int64, returns=void)
def prefetch(builder: Any, array: Any, index: Any) -> None:
    """Start fetching `array[index]` into the cache."""
    kind = ir.FunctionType(ir.VoidType(), [_BYTE.as_pointer(), _I32, _I32, _I32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [address(builder, array, index), _I32(0), _I32(3), _I32(1)])


@instruction(int64, int64)
def folded_multiply(builder: Any, left: Any, right: Any) -> Any:
    """Return the two halves of the 128-bit product, XORed."""
    product = builder.mul(builder.zext(left, _I128), builder.zext(right, _I128))
    return builder.trunc(builder.xor(product, builder.lshr(product, _I128(64))), _I64)


@instruction(int64)
def swap_bytes(builder: Any, word: Any) -> Any:
    return builder.bswap(word)


@instruction(int64)
def trailing_zeros(builder: Any, word: Any) -> Any:
    """Count the zeros below a word's lowest one bit, or return 64 if it has none."""
    return builder.cttz(word, _BIT(0))


@instruction(int64)
def leading_zeros(builder: Any, word: Any) -> Any:
    return builder.ctlz(word, _BIT(0))


@instruction(ARRAY, int64, int64, int64)
def bytes_between(builder: Any, buffer: Any, position: Any, low: Any, high: Any) -> Any:
    """Return a bit for each of 64 bytes at `position`: whether it is from `low` to `high`."""
    window, lowest, highest = _window(builder, buffer, position, 8, 64, low, high)
    offsets, span = builder.sub(window, lowest), builder.sub(highest, lowest)
    return as_bits(builder, builder.icmp_unsigned("<=", offsets, span))


@instruction(ARRAY, int64, int64)
def shorts_at_least(builder: Any, array: Any, position: Any, low: Any) -> Any:
    """Return a bit for each of the 16 uint16 at `position`: whether it is at least `low`."""
    window, lowest = _window(builder, array, position, 16, 16, low)
    return as_bits(builder, builder.icmp_unsigned(">=", window, lowest))


@instruction(ARRAY, int64, int64, int64)
def ints_matching(builder: Any, array: Any, position: Any, mask: Any, wanted: Any) -> Any:
    """Return a bit for each of 8 uint32 at `position`: whether its `mask` bits are `wanted`."""
    window, masks, expected = _window(builder, array, position, 32, 8, mask, wanted)
    return as_bits(builder, builder.icmp_unsigned("==", builder.and_(window, masks), expected))
