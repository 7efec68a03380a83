"""How kernels are compiled and called, and the types that they take.

Kernels never allocate. Python owns every array, and a kernel that runs out of room returns a
status so that Python can grow it. That lets inner functions run without reference counting,
which would otherwise cost more than the arithmetic.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numpy.typing import DTypeLike, NDArray

from streamnb.kernels.runtime.cache import cache_for

Function = TypeVar("Function", bound=Callable[..., Any])
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
RecordArray = NDArray[Any]  # A numpy structured array.
Record = Any  # One item of it.
Bytes = Any  # A `bytes` object or an array of uint8.

_bound: dict[object, object] = {}


def dtype_of(*, align: bool = False, **members: DTypeLike) -> np.dtype[np.void]:
    """Return the type of a record that has these members, in this order."""
    return np.dtype(list(members.items()), align=align)


class _Unoptimised(JITCodeLibrary):  # type: ignore[misc]
    """Leaves a helper's code as it is, to be optimised and assembled once, in its kernel."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda *_: None)  # There is no loaded code to set it in.


class _HelperCompiler(compiler.Compiler):  # type: ignore[misc]
    """Runs numba's own passes, but into an `_Unoptimised` library."""

    def define_pipelines(self) -> Any:
        state = self.state
        state.library = _Unoptimised(state.targetctx.codegen(), state.func_id.func_qualname)
        return super().define_pipelines()


def inline(function: Function) -> Function:
    """Compile a helper into the kernels that call it. Python cannot call it."""
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    helper = numba.njit(
        error_model="numpy", forceinline=True, pipeline_class=_HelperCompiler, **options
    )
    return cast(Function, helper(function))


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    dispatcher = numba.njit(error_model="numpy", nogil=True, no_cfunc_wrapper=True)(function)
    dispatcher._cache = cache_for(function)
    return cast(Function, dispatcher)


def bind(function: Function, *examples: object) -> Function:
    """Return a kernel's machine code for arguments typed like `examples`, without the dispatch.

    Dispatch takes longer than a short message does. The result checks no types, which must be the
    same whenever a kernel is bound to one type of box.
    """
    key = function, getattr(examples[0], "_numba_type_", None)
    if key not in _bound:
        _bound[key] = cast(Any, function).compile(tuple(map(numba.typeof, examples)))
    return cast(Function, _bound[key])
