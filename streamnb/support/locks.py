"""Locks that let a process fork while its other threads use models.

A model is whole whenever no kernel is writing to it. So a fork waits for running kernels only,
and the child frees the locks of the threads that it did not inherit.
"""

import os
import threading
from contextlib import ExitStack
from typing import Any
from weakref import WeakSet

from numba.core.compiler_lock import global_compiler_lock

_model_locks: WeakSet[Any] = WeakSet()
_kernel_locks: WeakSet[Any] = WeakSet()
_registering = threading.RLock()
_held_for_fork = threading.local()


def model_lock() -> "threading.RLock":
    """Return a lock that may be held for any length of time. A fork does not wait for it."""
    return _registered(_model_locks)


def kernel_lock() -> "threading.RLock":
    """Return a lock to hold around a kernel's call, and nothing else. A fork waits for it."""
    return _registered(_kernel_locks)


def _registered(locks: WeakSet[Any]) -> "threading.RLock":
    lock = threading.RLock()
    with _registering:
        locks.add(lock)
    return lock


def _before_fork() -> None:
    held = _held_for_fork.locks = ExitStack()
    held.enter_context(global_compiler_lock)  # Another thread may be loading a kernel.
    held.enter_context(_registering)
    for lock in list(_kernel_locks):
        held.enter_context(lock)


def _release() -> None:
    _held_for_fork.locks.close()


def _in_child() -> None:
    for lock in _model_locks:
        if not lock._is_owned():
            lock._at_fork_reinit()
    _release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_release, after_in_child=_in_child)
