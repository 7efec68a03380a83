"""Arithmetic on several classes at once, written as if on one.

    scores, weights = vectors(tables.scores), vectors(tables.totals[field, WEIGHT])
    for block in each_block(classes):
        scores[block] += log(weights[block])

LLVM's own vectoriser passes over loops as short as these, and over any that call `log`. Arrays
indexed by class are padded to whole blocks, and the padding behaves as classes with no weight.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from streamnb.kernels.runtime import machine
from streamnb.kernels.runtime.compiler import Floats, inline
from streamnb.kernels.runtime.machine import ARRAY, Emit, instruction, lowering

WIDTH = 4

Vector = Any  # WIDTH floats. It has `+ - * /`, `<` and `>`, with another vector or a number.

_FLOATS = ir.VectorType(ir.DoubleType(), WIDTH)
_INTEGERS, _SHORTS, _FLAGS = (ir.VectorType(ir.IntType(size), WIDTH) for size in (64, 32, 1))


def _new_type(name: str, representation: Any) -> Any:
    kind = type(name, (types.Type,), {"__module__": __name__})
    globals()[name] = kind  # numba's cache pickles types by name.
    register_model(kind)(lambda manager, of: models.PrimitiveModel(manager, of, representation))
    return kind(name)


_vector = _new_type("_Vector", _FLOATS)
_mask = _new_type("_Mask", _FLAGS)
_view = _new_type("_View", _FLOATS.as_pointer())


@extending.lower_cast(types.Number, type(_vector))  # type: ignore[untyped-decorator]
def _spread(context: Any, builder: Any, kind: Any, _: Any, number: Any) -> Any:
    """Let a number stand wherever a vector is wanted."""
    return machine.repeated(builder, context.cast(builder, number, kind, types.float64), WIDTH)


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    kind = ir.FunctionType(_FLOATS, [_FLOATS] * len(vectors))
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f64")
    return builder.call(function, vectors)


def _define(operation: Any, result: Any, emit: Emit) -> None:
    type_callable(operation)(lambda _: lambda a, b: result if _vector in (a, b) else None)
    vector = type(_vector)
    for pair in (vector, vector), (vector, types.Number), (types.Number, vector):
        lower_builtin(operation, *pair)(lowering(emit, _vector, _vector))


for _name, _method in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _prefix in "", "i":
        _define(getattr(operator, _prefix + _name), _vector, getattr(ir.IRBuilder, _method))
_define(operator.lt, _mask, lambda builder, a, b: builder.fcmp_ordered("<", a, b))
_define(operator.gt, _mask, lambda builder, a, b: builder.fcmp_ordered(">", a, b))


def _load(builder: Any, view: Any, block: Any) -> Any:
    return builder.load(builder.gep(view, [block]), align=8)


def _store(builder: Any, view: Any, block: Any, vector: Any) -> None:
    builder.store(vector, builder.gep(view, [block]), align=8)


_ITEM = type(_view), types.Integer
type_callable(operator.getitem)(lambda _: lambda view, block: _vector if view == _view else None)
lower_builtin(operator.getitem, *_ITEM)(lowering(_load, _view, types.int64))
type_callable(operator.setitem)(
    lambda _: lambda view, block, value: types.none if view == _view else None
)
lower_builtin(operator.setitem, *_ITEM, types.Any)(lowering(_store, _view, types.int64, _vector))


@instruction(ARRAY, types.int64, returns=_view)
def vectors_from(builder: Any, array: Any, start: Any) -> Any:
    """Return `array[start:]`, to be indexed by block."""
    return machine.address(builder, array, start, _FLOATS)


@instruction(_vector, returns=_vector)
def spread(builder: Any, number: Any) -> Any:
    return number


@extending.intrinsic  # type: ignore[untyped-decorator]
def where(_: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """Choose between two values by a comparison, of numbers or in each place of a vector."""
    kind = _vector if condition == _mask else types.float64
    return kind(condition, chosen, otherwise), lowering(ir.IRBuilder.select, condition, kind, kind)


def _higher(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@extending.intrinsic  # type: ignore[untyped-decorator]
def higher(_: Any, left: Any, right: Any) -> Any:
    """Return the higher of two numbers, or of a vector and either. A NaN `left` gives `right`."""
    return left(left, right), lowering(_higher, left, left)


@instruction(_vector, returns=_vector)
def root(builder: Any, vector: Any) -> Any:
    return _call(builder, "sqrt", vector)


@instruction(_vector, returns=_mask)
def has_sign(builder: Any, vector: Any) -> Any:
    """Return a mask of the negative places, and those that hold -0."""
    return builder.icmp_signed("<", builder.bitcast(vector, _INTEGERS), _INTEGERS([0] * WIDTH))


bits = instruction(_mask)(machine.as_bits)


@instruction(types.int32, returns=_mask)
def _first(builder: Any, count: Any) -> Any:
    """Return a mask of the first `count` places."""
    limits = machine.repeated(builder, count, WIDTH)
    return builder.icmp_signed("<", _SHORTS(list(range(WIDTH))), limits)


def _folding(combine: Emit) -> Callable[..., float]:
    @instruction(_vector, returns=types.float64)
    def fold(builder: Any, vector: Any) -> Any:
        half = WIDTH // 2
        while half:
            swapped = _SHORTS([place ^ half for place in range(WIDTH)])
            vector = combine(builder, vector, builder.shuffle_vector(vector, vector, swapped))
            half //= 2
        return builder.extract_element(vector, ir.IntType(32)(0))

    return fold


total, largest = _folding(ir.IRBuilder.fadd), _folding(_higher)


@instruction(_vector, _vector, _vector, returns=_vector)
def _multiply_add(builder: Any, left: Any, right: Any, term: Any) -> Any:
    return _call(builder, "fmuladd", left, right, term)


@instruction(_vector, returns=types.UniTuple(_vector, 2))
def split(builder: Any, vector: Any) -> Any:
    """Split positive numbers into a mantissa between √½ and √2, and an exponent."""
    bits, shift = builder.bitcast(vector, _INTEGERS), _INTEGERS([52] * WIDTH)
    exponent = builder.ashr(builder.sub(bits, _INTEGERS([0x3FE6A09E667F3BCD] * WIDTH)), shift)
    mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), _FLOATS)
    whole = builder.sitofp(builder.trunc(exponent, _SHORTS), _FLOATS)
    return cgutils.pack_array(builder, [mantissa, whole])


@instruction(_vector, returns=_vector)
def _power_of_two(builder: Any, vector: Any) -> Any:
    """Return 2 to the power of what was added to `_ROUNDER`, and so is in the lowest bits."""
    biased = builder.add(builder.bitcast(vector, _INTEGERS), _INTEGERS([1023] * WIDTH))
    return builder.bitcast(builder.shl(biased, _INTEGERS([52] * WIDTH)), _FLOATS)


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
def each_block(count: int) -> range:
    return range(blocks(count))


@inline
def within(view: Any, block: int, count: int, padding: float = 0.0) -> Vector:
    """Return a block of an array that is not padded, with `padding` past `count` items."""
    return where(_first(count - block * WIDTH), view[block], padding)


@inline
def fill(array: Any, count: int, value: float) -> None:
    view = vectors(array)
    for block in each_block(count):
        view[block] = value


@inline
def sum_of(array: Any, count: int) -> float:
    view, sums = vectors(array), spread(0.0)
    for block in each_block(count):
        sums += view[block]
    return total(sums)


@inline
def copy_floats(target: Floats, at: int, source: Floats, start: int, count: int) -> None:
    to, of = target[at:], source[start:]
    for offset in range(count):
        to[offset] = of[offset]
