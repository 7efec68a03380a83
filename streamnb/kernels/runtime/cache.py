"""Keeps kernels' machine code on disk, in the folder that numba chooses.

Each file is named by its kernel's fingerprint and holds its own checksum. There is no index that
could disagree with the files, so a file is either the right code or a cache miss.
"""

import functools
import os
import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core import caching, runtime, serialize

from streamnb.kernels.runtime.fingerprint import Fingerprint
from streamnb.support.files import replacing
from streamnb.support.log import log

MAX_FILES = 256
"""A folder keeps this many files, the most recently used. That is all the kernels several times."""

_SUFFIX = ".kernel"
_CHECKSUM_BYTES = 4

_first_compiled: dict[object, str] = {}
"""The digest that each function had when this process first compiled it."""


def cache_for(function: Callable[..., Any]) -> caching.NullCache:
    """Return the cache that a kernel's dispatcher asks before it compiles."""
    try:
        return DiskCache(function)
    except RuntimeError:
        return _NoCache()


class DiskCache(caching.NullCache):  # type: ignore[misc]
    """Replaces numba's cache, which misses changes to helpers and trusts whatever it reads."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._numba = caching.CompileResultCacheImpl(function)

    @property
    def cache_path(self) -> Path:
        return Path(self._numba.locator.get_cache_path())

    def _path(self, fingerprint: Fingerprint) -> Path:
        module = self._function.__module__.rpartition(".")[2]
        name = f"{module}.{self._function.__name__.strip('<>')}.{fingerprint.digest}"
        return self.cache_path / f"{name}{_SUFFIX}"

    def load_overload(self, signature: object, context: Any) -> object:
        # numba's own first loads every compiler extension, which cached code does not need.
        runtime.rtsys.initialize(context)
        fingerprint = Fingerprint(self._function, signature, context.codegen().magic_tuple())
        try:
            return self._numba.rebuild(context, _read(self._path(fingerprint)))
        except Exception:  # Unpickling can raise anything.
            _announce("Later runs will start at once.")
        # Symbols are made from this name, and all the code that a process loads shares one table.
        self._function.__qualname__ = f"{self._function.__name__}_{fingerprint.digest}"
        return None

    def save_overload(self, signature: object, compiled: Any) -> None:
        fingerprint = Fingerprint(self._function, signature, compiled.codegen.magic_tuple())
        # A helper keeps the constants that it was first compiled with, even if they are patched.
        patched = [
            function
            for function, digest in fingerprint.functions.items()
            if _first_compiled.setdefault(function, digest) != digest
        ]
        if patched or not self._numba.check_cachable(compiled):
            return
        with suppress(OSError):  # A full disk costs a compilation, not the job.
            self.cache_path.mkdir(parents=True, exist_ok=True)
            _prune(self.cache_path)
            _write(self._path(fingerprint), self._numba.reduce(compiled))


class _NoCache(caching.NullCache):  # type: ignore[misc]
    """Stands in for the cache when no folder is writable, so each process compiles its kernels."""

    def load_overload(self, signature: object, context: object) -> None:
        _announce("Set NUMBA_CACHE_DIR to a writable folder to keep them.")


def _checksum(path: Path, payload: bytes | memoryview) -> bytes:
    """Return a checksum that also covers the name, so that another kernel's file does not pass."""
    return zlib.crc32(payload, zlib.crc32(path.name.encode())).to_bytes(_CHECKSUM_BYTES)


def _read(path: Path) -> object:
    data = memoryview(path.read_bytes())
    checksum, payload = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
    if checksum != _checksum(path, payload):  # LLVM would abort on damaged code, or run it.
        raise ValueError(f"{path} is damaged")
    with suppress(OSError):  # The folder may be read-only.
        os.utime(path)
    return pickle.loads(payload)


def _write(path: Path, reduced: object) -> None:
    payload = serialize.dumps(reduced)
    path.unlink(missing_ok=True)  # An unreadable file would pass its permissions on.
    with replacing(path) as file:
        file.writelines((_checksum(path, payload), payload))


def _prune(folder: Path) -> None:
    """Make room for one more file. Temporary files that a killed process left go in their turn."""
    last_used = {}
    for path in *folder.glob(f"*{_SUFFIX}"), *folder.glob(f".*{_SUFFIX}.*.tmp"):
        with suppress(OSError):  # Another process may be pruning too.
            last_used[path] = path.stat().st_mtime
    for path in sorted(last_used, key=last_used.__getitem__, reverse=True)[MAX_FILES - 1 :]:
        with suppress(OSError):
            path.unlink()


@functools.cache
def _announce(outlook: str) -> None:
    log.warning(f"Compiling kernels for this machine. {outlook}")
