"""Arithmetic on several classes at once, written as if on one.

    scores, weights = vectors(tables.scores), vectors(tables.totals[field, WEIGHT])
    for block in range(blocks(classes)):
        scores[block] += log(weights[block])

LLVM's own vectoriser passes over loops as short as these, and over any that call `log`. Arrays
indexed by class are padded to whole blocks, and the padding behaves as classes with no weight.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from streamnb.kernels.runtime.compiler import inline
from streamnb.kernels.runtime.machine import address, instruction

WIDTH = 4

Vector = Any
"""WIDTH floats. It has `+ - * /`, `<` and `>`, with another vector or a number."""

_FLOATS, _INTEGERS, _SHORTS, _FLAGS = (
    ir.VectorType(element, WIDTH)
    for element in (ir.DoubleType(), ir.IntType(64), ir.IntType(32), ir.IntType(1))
)


def _new_type(name: str, representation: Any) -> Any:
    kind = type(name, (types.Type,), {"__module__": __name__})
    globals()[name] = kind  # numba's cache pickles types by name.
    register_model(kind)(lambda manager, of: models.PrimitiveModel(manager, of, representation))
    return kind(name)


_vector = _new_type("_Vector", _FLOATS)
_mask = _new_type("_Mask", _FLAGS)
_view = _new_type("_View", _FLOATS.as_pointer())


def _spread(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if kind == _vector:
        return value
    number = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(_FLOATS(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _SHORTS([0] * WIDTH))


def _call(builder: Any, name: str, result: Any, *values: Any, **flags: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f64")
    return builder.call(function, values, **flags)


def _define(operation: Any, result: Any, emit: Callable[..., Any]) -> None:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(signature.args, values, strict=True)
        return emit(builder, *(_spread(context, builder, *pair) for pair in pairs))

    type_callable(operation)(lambda _: lambda a, b: result if _vector in (a, b) else None)
    vector = type(_vector)
    for pair in (vector, vector), (vector, types.Number), (types.Number, vector):
        lower_builtin(operation, *pair)(lower)


for _name, _method in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _prefix in "", "i":
        _define(getattr(operator, _prefix + _name), _vector, getattr(ir.IRBuilder, _method))
_define(operator.lt, _mask, lambda builder, a, b: builder.fcmp_ordered("<", a, b))
_define(operator.gt, _mask, lambda builder, a, b: builder.fcmp_ordered(">", a, b))

type_callable(operator.getitem)(lambda _: lambda view, block: _vector if view == _view else None)
type_callable(operator.setitem)(
    lambda _: lambda view, block, value: types.none if view == _view else None
)


@lower_builtin(operator.getitem, type(_view), types.Integer)  # type: ignore[untyped-decorator]
def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(builder.gep(values[0], [values[1]]), align=8)


@lower_builtin(operator.setitem, type(_view), types.Integer, types.Any)  # type: ignore[untyped-decorator]
def _store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    value = _spread(context, builder, signature.args[2], values[2])
    builder.store(value, builder.gep(values[0], [values[1]]), align=8)
    return context.get_dummy_value()


@instruction
def vectors_from(_: Any, array: Any, start: Any) -> Any:
    """Return `array[start:]`, to be indexed by block."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.bitcast(address(context, builder, array, *values), _FLOATS.as_pointer())

    return _view(array, types.int64), emit


@instruction
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(signature.args[1:], values[1:], strict=True)
        return builder.select(values[0], *(_spread(context, builder, *pair) for pair in pairs))

    return _vector(mask, chosen, otherwise), emit


@instruction
def higher(_: Any, left: Any, right: Any) -> Any:
    """Return the higher of two numbers, or of a vector and either. A NaN `left` gives `right`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a, b = (
            values[0],
            _spread(context, builder, right, values[1]) if left == _vector else values[1],
        )
        return builder.select(builder.fcmp_ordered(">", a, b), a, b)

    return left(left, right), emit


@instruction
def root(_: Any, vector: Any) -> Any:
    return _vector(vector), lambda _, builder, __, values: _call(builder, "sqrt", _FLOATS, *values)


@instruction
def has_sign(_: Any, vector: Any) -> Any:
    """Return a mask of the negative places, and those that hold -0."""
    return _mask(vector), lambda _, builder, __, values: builder.icmp_signed(
        "<", builder.bitcast(values[0], _INTEGERS), _INTEGERS([0] * WIDTH)
    )


@instruction
def bits(_: Any, mask: Any) -> Any:
    return types.int64(mask), lambda _, builder, __, values: builder.zext(
        builder.bitcast(values[0], ir.IntType(WIDTH)), ir.IntType(64)
    )


@instruction
def spread(_: Any, number: Any) -> Any:
    return _vector(number), lambda context, builder, _, values: _spread(
        context, builder, number, *values
    )


@instruction
def _first(_: Any, count: Any) -> Any:
    """Return a mask of the first `count` places."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        zero, limit = ir.IntType(32)(0), builder.trunc(values[0], ir.IntType(32))
        limits = builder.insert_element(_SHORTS(ir.Undefined), limit, zero)
        limits = builder.shuffle_vector(limits, limits, _SHORTS([0] * WIDTH))
        return builder.icmp_signed("<", _SHORTS(list(range(WIDTH))), limits)

    return _mask(types.int64), emit


def _folding(combine: Callable[..., Any]) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        (value,), half = values, WIDTH // 2
        while half:
            swapped = _SHORTS([place ^ half for place in range(WIDTH)])
            value = combine(builder, value, builder.shuffle_vector(value, value, swapped))
            half //= 2
        return builder.extract_element(value, ir.IntType(32)(0))

    return instruction(lambda _, vector: (types.float64(vector), emit))


total = _folding(ir.IRBuilder.fadd)
largest = _folding(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@instruction
def _multiply_add(_: Any, left: Any, right: Any, term: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(signature.args, values, strict=True)
        return _call(builder, "fmuladd", _FLOATS, *(_spread(context, builder, *p) for p in pairs))

    return _vector(left, right, term), emit


@instruction
def split(_: Any, vector: Any) -> Any:
    """Split positive numbers into a mantissa between √½ and √2, and an exponent."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits, shift = builder.bitcast(values[0], _INTEGERS), _INTEGERS([52] * WIDTH)
        exponent = builder.ashr(builder.sub(bits, _INTEGERS([0x3FE6A09E667F3BCD] * WIDTH)), shift)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), _FLOATS)
        whole = builder.sitofp(builder.trunc(exponent, _SHORTS), _FLOATS)
        return context.make_tuple(builder, signature.return_type, [mantissa, whole])

    return types.UniTuple(_vector, 2)(vector), emit


@instruction
def _power_of_two(_: Any, vector: Any) -> Any:
    """Return 2 to the power of what was added to `_ROUNDER`, and so is in the lowest bits."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        biased = builder.add(builder.bitcast(values[0], _INTEGERS), _INTEGERS([1023] * WIDTH))
        return builder.bitcast(builder.shl(biased, _INTEGERS([52] * WIDTH)), _FLOATS)

    return _vector(vector), emit


LN2 = math.log(2)
_LN2_HEAD, _LN2_TAIL = 0.6931471803691238, 1.9082149292705877e-10
_ROUNDER = 1.5 * 2**52
_LOG_SERIES = tuple(2 / odd for odd in range(1, 20, 2))
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(14))


@inline
def _polynomial(x: Vector, series: tuple[float, ...]) -> Vector:
    """Evaluate a series, taking even and odd powers apart, which halves the wait."""
    square, even, odd = x * x, spread(series[-2]), spread(series[-1])
    for at in range(len(series) - 4, -1, -2):
        even = _multiply_add(even, square, series[at])
        odd = _multiply_add(odd, square, series[at + 1])
    return _multiply_add(odd, x, even)


@inline
def log(x: Vector, doublings: Any = 0.0) -> Vector:
    """Return log(x × 2 ** doublings), to a few units in the last place. Zero gives about -709."""
    mantissa, exponent = split(x)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    return _multiply_add(exponent + doublings, LN2, ratio * _polynomial(ratio * ratio, _LOG_SERIES))


@inline
def exp(x: Vector) -> Vector:
    """Return e ** x, for x up to 700. It is 0 below -700."""
    safe = where(x > -700.0, x, 0.0)
    shifted = _multiply_add(safe, 1 / LN2, _ROUNDER)
    whole = shifted - _ROUNDER
    rest = _multiply_add(whole, -_LN2_TAIL, _multiply_add(whole, -_LN2_HEAD, safe))
    return where(x > -700.0, _polynomial(rest, _EXP_SERIES) * _power_of_two(shifted), 0.0)


@inline
def vectors(array: Any) -> Any:
    return vectors_from(array, 0)


@inline
def blocks(count: int) -> int:
    return (count + WIDTH - 1) >> (WIDTH // 4 + 1)


@inline
def within(view: Any, block: int, count: int, padding: float = 0.0) -> Vector:
    """Return a block of an array that is not padded, with `padding` past `count` items."""
    return where(_first(count - block * WIDTH), view[block], padding)


@inline
def fill(array: Any, count: int, value: float) -> None:
    view = vectors(array)
    for block in range(blocks(count)):
        view[block] = value


@inline
def sum_of(array: Any, count: int) -> float:
    view, sums = vectors(array), spread(0.0)
    for block in range(blocks(count)):
        sums += view[block]
    result: float = total(sums)
    return result
