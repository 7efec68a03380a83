"""How kernels are compiled, cached and called.

Kernels never allocate. Python owns every array, and a kernel that runs out of room returns a
status so that Python can grow it. That lets inner functions run without reference counting,
which would otherwise cost more than the arithmetic.
"""

import contextlib
import functools
import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, compiler
from numba.core.codegen import JITCodeLibrary

log = logging.getLogger("streamnb")

Function = TypeVar("Function", bound=Callable[..., Any])

_bound: dict[object, object] = {}


class _Unoptimised(JITCodeLibrary):  # type: ignore[misc]
    """A helper is only ever inlined, so it is optimised and assembled once, in its kernel."""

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
    def define_pipelines(self) -> Any:
        self.state.library = _Unoptimised(
            self.state.targetctx.codegen(), self.state.func_id.func_qualname
        )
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
    try:
        dispatcher._cache = _Cache(function)
    except RuntimeError:
        dispatcher._cache = _NoCache()
    return cast(Function, dispatcher)


def variant_kernel(function: Function, hook: Callable[..., Any]) -> Function:
    """A kernel that closes over a model's `hook`, named for it to keep its cached code apart."""
    function.__qualname__ = f"{function.__name__}_{hook.__module__.rpartition('.')[2]}"
    return kernel(function)


def bind(function: Function, *examples: object) -> Function:
    """A kernel's machine code for arguments typed like `examples`, without numba's dispatch.

    Dispatch takes longer than a short message does. The result checks no types, which must be the
    same whenever a kernel is bound.
    """
    if function not in _bound:
        _bound[function] = cast(Any, function).compile(tuple(map(numba.typeof, examples)))
    return cast(Function, _bound[function])


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """numba's cache misses edits to a helper in another file, so this one keys on them all."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._version += _source_digest()

    def _index_key(self, signature: object, codegen: Any) -> object:
        return signature, codegen.magic_tuple()

    def load_overload(self, signature: object, context: object) -> object:
        # The base class first loads every compiler extension, which cached code does not need.
        numba.core.runtime.rtsys.initialize(context)
        compiled = self._load_overload(signature, context)
        if compiled is None:
            _announce("Later runs will start at once.")
        return compiled

    def save_overload(self, signature: object, compiled: object) -> None:
        with contextlib.suppress(OSError):  # A full disk costs a compilation, not the job.
            super().save_overload(signature, compiled)


class _NoCache(caching.NullCache):  # type: ignore[misc]
    """With no writable folder at all, compile in each process rather than fail."""

    def load_overload(self, signature: object, context: object) -> None:
        _announce("Set NUMBA_CACHE_DIR to a writable folder to keep them.")


@functools.cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


@functools.cache
def _announce(outlook: str) -> None:
    log.warning(f"Compiling kernels for this machine. {outlook}")
