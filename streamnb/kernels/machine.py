"""Machine instructions that numba has no spelling for."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_BYTE, _I32, _I64, _I128 = (ir.IntType(bits) for bits in (8, 32, 64, 128))


def _instruction(define: Callable[..., Any]) -> Callable[..., Any]:
    return intrinsic(define)  # type: ignore[no-any-return]


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _BYTE.as_pointer())


@_instruction
def load_word(_: Any, buffer: Any, position: Any) -> Any:
    """The eight bytes at `position`, as a little-endian integer."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = _address(context, builder, buffer, *args)
        return builder.load(builder.bitcast(address, _I64.as_pointer()), align=1)

    return types.int64(buffer, types.int64), emit


@_instruction
def store_word(_: Any, buffer: Any, position: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        address = _address(context, builder, buffer, *args[:2])
        builder.store(args[2], builder.bitcast(address, _I64.as_pointer()), align=1)

    return types.void(buffer, types.int64, types.int64), emit


@_instruction
def copy_bytes(_: Any, target: Any, at: Any, source: Any, start: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        to = _address(context, builder, target, *args[:2])
        cgutils.raw_memcpy(builder, to, _address(context, builder, source, *args[2:4]), args[4], 1)

    return types.void(target, types.int64, source, types.int64, types.int64), emit


@_instruction
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start fetching `array[index]` into the cache."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [_BYTE.as_pointer(), _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(
            function, [_address(context, builder, array, *args), _I32(0), _I32(3), _I32(1)]
        )

    return types.void(array, types.int64), emit


@_instruction
def folded_multiply(_: Any, left: Any, right: Any) -> Any:
    """The two halves of the 128-bit product, XORed."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        product = builder.mul(*(builder.zext(value, _I128) for value in args))
        return builder.trunc(builder.xor(product, builder.lshr(product, _I128(64))), _I64)

    return types.int64(types.int64, types.int64), emit


@_instruction
def swap_bytes(_: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, args: builder.bswap(args[0])
