"""Digests of everything that numba compiles into a kernel, which name its cached machine code.

numba freezes each global, closure variable and default that a function uses. These are followed
from the kernel through its helpers, in whatever modules they are. They are read from memory, since
a file may have been edited after it was imported.
"""

import dataclasses
import functools
import hashlib
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np

import streamnb.kernels

_LIBRARIES = frozenset({"numba", "llvmlite", "numpy", *sys.stdlib_module_names})
"""The modules whose code is not followed, because their versions stand for it."""
_VERSIONS = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__
_PLAIN = frozenset({int, float, bool, str, bytes, type(None)})


def digest(*parts: object) -> str:
    """Return a digest of values whose `repr` is whole, and the same in every process."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@functools.cache
def _file_digest(path: str) -> str:
    try:
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    except OSError:  # Typed at a prompt, for example.
        return ""


# No kernel names the operators and types that this package adds to numba, so all its source counts.
_PACKAGE = Path(streamnb.kernels.__file__).parent
_PACKAGE_DIGEST = digest(*(_file_digest(str(path)) for path in sorted(_PACKAGE.rglob("*.py"))))


class Fingerprint:
    """Identifies the machine code of a function, for one signature and one processor."""

    def __init__(self, function: Callable[..., Any], signature: object, processor: object) -> None:
        self.functions: dict[FunctionType, str] = {}
        """The digest of each function that is compiled in, with all that it uses."""
        self.digest = digest(
            self._describe((function, signature, processor)),
            (numba.config.OPT, numba.config.BOUNDSCHECK),
            _VERSIONS,
            _PACKAGE_DIGEST,
        )

    def _describe(self, value: Any, names: Sequence[str] = ()) -> object:
        """Return a form of `value` for `digest`. Of a module, only `names` are taken."""
        if type(value) in _PLAIN:
            return value
        if isinstance(value, ModuleType):
            is_library = _is_library(value.__name__)
            return value.__name__ if is_library else self._describe_members(vars(value), names)
        if isinstance(value, FunctionType):
            return self._describe_function(value)
        if isinstance(value, tuple | list):
            return getattr(value, "_fields", ()), [self._describe(item, names) for item in value]
        if isinstance(value, dict):
            return self._describe(list(value.items()))
        if isinstance(value, np.ndarray | np.generic):
            return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(value, numba.types.Type):
            # The name of a box or of a named tuple does not say what its members are.
            members = [getattr(value, name, None) for name in ("members", "constants", "types")]
            return value.name, tuple(getattr(value, "fields", ())), self._describe(members)
        if isinstance(value, type):
            return repr(value), getattr(value, "_fields", None), getattr(value, "__members__", None)
        if dataclasses.is_dataclass(value):
            return self._describe([getattr(value, of.name) for of in dataclasses.fields(value)])
        if hasattr(value, "__wrapped__"):  # A compiled function or an intrinsic.
            return getattr(value, "targetoptions", None), self._describe(value.__wrapped__)
        return _describe_constant(value)

    def _describe_members(self, namespace: dict[str, Any], names: Sequence[str]) -> object:
        members = []
        for name in filter(namespace.__contains__, names):
            value, rest = namespace[name], names
            if isinstance(value, ModuleType):  # Modules may import each other.
                rest = [other for other in names if other != name]
            members.append((name, self._describe(value, rest)))
        return members

    def _describe_function(self, function: FunctionType) -> str:
        if _is_library(function.__module__ or ""):
            return f"{function.__module__}.{function.__qualname__}"
        if function not in self.functions:
            code, names = _describe_code(function.__code__)
            self.functions[function] = code  # What a recursive call finds.
            cells = [cell.cell_contents for cell in function.__closure__ or ()]
            self.functions[function] = digest(
                code,
                _file_digest(function.__code__.co_filename),  # It may extend numba, too.
                self._describe_members(function.__globals__, names),
                self._describe((cells, function.__defaults__, function.__kwdefaults__), names),
            )
        return self.functions[function]


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES


def _describe_constant(value: object) -> object:
    if isinstance(value, set | frozenset):  # Their order differs from process to process.
        return sorted(map(repr, value))
    return repr(value)


def _describe_code(code: CodeType) -> tuple[str, tuple[str, ...]]:
    """Return the digest of some bytecode, and the global and attribute names that it uses."""
    names, constants = code.co_names, []
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            constant, inner_names = _describe_code(constant)
            names += inner_names
        constants.append(_describe_constant(constant))
    return digest(code.co_code.hex(), code.co_exceptiontable, constants, names), names
