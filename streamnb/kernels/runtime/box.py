"""Passes a named tuple of arrays to kernels as one pointer.

numba would unpack every array at every call from Python, and hand all of them on to every helper,
which makes both calls and compiling several times slower. In a kernel a box reads as its tuple.

A kernel may also read two kinds of attribute from the tuple's class. A dataclass reads as a set of
constants, which may be `inline` functions. A tuple of members' names reads as those arrays.
"""

import array
import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numba
from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import NativeValue, models, register_model

from streamnb.kernels.runtime.changes import Changes

_WORD = ir.IntType(64)
_WORDS_PER_ARRAY = 4  # Its address, and up to three dimensions.


_constants: dict[str, dict[str, Any]] = {}
"""The class attributes of each type of box. They are kept apart because numba pickles types."""


class _BoxType(types.Type):
    """Tells numba the members of a box. A process has one type for each name."""

    def __init__(self, arrays: Any) -> None:
        kind = type(arrays)
        self.members = tuple(zip(arrays._fields, map(numba.typeof, arrays), strict=True))
        super().__init__(f"{kind.__module__}.{kind.__name__}")
        _constants[self.name] = {
            name: value
            for name, value in vars(kind).items()
            if name[0] != "_" and (isinstance(value, tuple) or dataclasses.is_dataclass(value))
        }

    @property
    def constants(self) -> dict[str, Any]:
        return _constants[self.name]


_types: dict[type, _BoxType] = {}


class Box(int):
    """Stands for a tuple of arrays by the address of their descriptions, which unboxes fastest.

    It holds on to the arrays, which must be C-contiguous and never change their types.
    """

    _words: "array.array[int]"

    def __new__(cls, arrays: Any) -> "Box":
        words = array.array("q", bytes(8 * _WORDS_PER_ARRAY * len(arrays)))
        box = super().__new__(cls, words.buffer_info()[0])
        box._words = words
        return box

    def __init__(self, arrays: Any) -> None:
        self._arrays = arrays
        kind = type(arrays)
        self._numba_type_ = _types.get(kind) or _types.setdefault(kind, _BoxType(arrays))
        for span, words in _words_for(arrays, arrays._fields):
            self._words[span] = words

    def update(self, changes: Changes, arrays: Any, changed: Iterable[str]) -> None:
        """Add to `changes` the writes that point the box at other arrays."""
        for span, words in _words_for(arrays, changed):
            changes.put(self._words, span, words)
        changes.set(self, _arrays=arrays)


def _words_for(arrays: Any, names: Iterable[str]) -> Iterator[tuple[slice, "array.array[int]"]]:
    for name in names:
        member, at = getattr(arrays, name), _WORDS_PER_ARRAY * arrays._fields.index(name)
        assert member.flags.c_contiguous
        words = array.array("q", (member.ctypes.data, *member.shape))
        yield slice(at, at + len(words)), words


extending.typeof_impl.register(Box)(lambda box, _: box._numba_type_)
register_model(_BoxType)(functools.partial(models.PrimitiveModel, be_type=_WORD.as_pointer()))


@extending.unbox(_BoxType)  # type: ignore[untyped-decorator]
def _unbox(_: _BoxType, box: Any, c: Any) -> Any:
    return NativeValue(c.builder.bitcast(c.pyapi.long_as_voidptr(box), _WORD.as_pointer()))


@extending.infer_getattr
class _Members(AttributeTemplate):  # type: ignore[misc]
    """Gives the type of each attribute of a box."""

    key = _BoxType

    def generic_resolve(self, box: _BoxType, name: str) -> Any:
        members, constant = dict(box.members), box.constants.get(name)
        if isinstance(constant, tuple):
            return numba.types.UniTuple(members[constant[0]], len(constant))
        return numba.types.Module(constant) if constant else members.get(name)


@extending.lower_getattr_generic(_BoxType)  # type: ignore[untyped-decorator]
def _member(context: Any, builder: Any, box: _BoxType, words: Any, name: str) -> Any:
    members, constant = dict(box.members), box.constants.get(name)
    if isinstance(constant, tuple):
        arrays = [_member(context, builder, box, words, of) for of in constant]
        return cgutils.pack_array(builder, arrays)
    if constant:
        return context.get_dummy_value()
    kind, first = members[name], _WORDS_PER_ARRAY * list(members).index(name)
    address, *shape = (
        builder.load(cgutils.gep_inbounds(builder, words, first + k)) for k in range(1 + kind.ndim)
    )
    for word in address, *shape:  # Lets LLVM keep them in registers across stores to the arrays.
        word.set_metadata("invariant.load", builder.module.add_metadata([]))
    strides = [_WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    result = context.make_array(kind)(context, builder)
    data = builder.inttoptr(address, result.data.type)
    context.populate_array(
        result, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None
    )
    return result._getvalue()
