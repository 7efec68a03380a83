"""Cached machine code is the code of today's source, or it is not run. The kernels are tiny."""

import errno
import importlib
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
import pytest

import streamnb
from streamnb.kernels.runtime import cache
from streamnb.kernels.runtime.box import Box
from streamnb.kernels.runtime.fingerprint import Fingerprint
from tests.support.fresh_python import python

HEADER = "from streamnb.kernels.runtime.compiler import inline, kernel\n"
VARIANTS = """
def variant(first, second):
    return kernel(lambda x: first(x) + second(x))
def times(factor):
    return inline(lambda x: factor * x)
one, ten, hundred = times(1), times(10), times(100)
variants = variant(one, one), variant(one, ten), variant(hundred, one)
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes modules by name."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")

    def write(**modules):
        for name, source in modules.items():
            (tmp_path / f"{name}.py").write_text(HEADER + source)

    write(tiny="import limits\n@kernel\ndef add(x): return x + limits.STEP", limits="STEP = 1")
    yield write
    forget(tmp_path)


def forget(folder):
    importlib.invalidate_caches()
    for path in folder.glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.fixture
def start(write, tmp_path):
    """Imports the modules afresh. Returns the kernel's answer and whether its code was cached."""

    def start():
        forget(tmp_path)
        add = importlib.import_module("tiny").add
        return add(0), bool(add.stats.cache_hits)

    return start


def files(folder):
    return sorted((folder / "__pycache__").iterdir())


@pytest.mark.parametrize("failing", ["fsync", "replace"])
def test_old_code_does_not_run_after_a_failed_write(write, start, tmp_path, monkeypatch, failing):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    assert start() == (1, False)
    write(limits="STEP = 2")
    with monkeypatch.context() as patch:
        patch.setattr(os, failing, fail)
        assert start() == (2, False)
    assert len(files(tmp_path)) == 1
    assert [start(), start()] == [(2, False), (2, True)]


def test_a_damaged_file_is_a_miss_and_is_replaced(write, start, tmp_path):
    start()
    (other,) = files(tmp_path)
    write(limits="STEP = 2")
    start()
    (path,) = set(files(tmp_path)) - {other}
    whole = path.read_bytes()
    code = whole.find(b"\x7fELF") + 64
    flipped = whole[:code] + bytes([whole[code] ^ 0xFF]) + whole[code + 1 :]
    for damaged in b"", whole[:-100], bytes(len(whole)), flipped, other.read_bytes():
        path.write_bytes(damaged)
        assert [start(), start()] == [(2, False), (2, True)]
    path.unlink()
    path.symlink_to(path)  # Permissions would not stop root from reading it.
    assert [start(), start()] == [(2, False), (2, True)]


def test_the_least_recently_used_files_go(write, start, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_FILES", 2)
    start()
    (used,) = files(tmp_path)
    left = [used.with_name(name) for name in ("gone.0.kernel", ".killed.0.kernel.0.tmp", "a.pyc")]
    for moment, path in enumerate([used, *left]):
        path.touch()
        os.utime(path, (moment, moment))
    start()
    write(limits="STEP = 2")
    start()
    assert [path.exists() for path in (used, *left)] == [True, False, False, True]


def test_variants_keep_their_own_code_when_compiled_at_once_by_several_processes(write, tmp_path):
    """Their hooks share a module and a name, and each is the first that its process compiles."""
    write(tiny=VARIANTS)
    programs = [f"from tiny import variants; print(variants[{index}](1))" for index in (0, 1, 1, 2)]
    with ThreadPoolExecutor(len(programs)) as pool:
        answers = [int(run.stdout) for run in pool.map(python, programs, [tmp_path] * 4)]
    assert answers == [2, 11, 11, 101]
    variants = importlib.import_module("tiny").variants
    assert [variant(1) for variant in variants] == [2, 11, 101]
    assert all(variant.stats.cache_hits for variant in variants)


@pytest.mark.parametrize(
    "helper",
    [
        "from limits import STEP\n@inline\ndef step(): return STEP",
        "import limits\n@inline\ndef step(): return (lambda: limits.STEP)()",
        "import limits\n@inline\ndef step(size=limits.STEP): return size",
        "import limits, numpy\nT = numpy.zeros(2000)\nT[999] = limits.STEP\n"
        "@inline\ndef step(): return T[999]",
        "import enum, limits\nE = enum.IntEnum('E', {'A': limits.STEP})\n"
        "@inline\ndef step(): return E.A.value",
        "import limits, numba\n@numba.extending.intrinsic\n"
        "def step(_): return numba.int64(), lambda c, *_: c.get_constant(numba.int64, limits.STEP)",
    ],
    ids=["global", "inner function", "default", "array", "enum", "intrinsic"],
)
def test_a_constant_from_any_module_counts(write, start, helper):
    write(tiny="from helper import step\n@kernel\ndef add(x): return x + step()", helper=helper)
    assert [start(), start()] == [(1, False), (1, True)]
    write(limits="STEP = 2")
    assert start() == (2, False)


def test_source_edited_after_its_import_is_not_taken_for_what_was_compiled(write, start):
    add = importlib.import_module("tiny").add
    write(limits="STEP = 2")
    assert (add(0), start()) == (1, (2, False))


def test_a_helper_compiled_with_a_patched_constant_is_not_kept_for_others(write, start):
    write(
        tiny="import limits\nstep = inline(lambda: limits.STEP)\n"
        "other = kernel(lambda: step())\nadd = kernel(lambda x: x + step())"
    )
    tiny = importlib.import_module("tiny")
    tiny.limits.STEP = 5
    tiny.other()
    tiny.limits.STEP = 1
    assert (tiny.add(0), start()) == (5, (1, False))


def test_the_members_of_an_argument_count(monkeypatch):
    digests = []
    for names, dtype in [("ab", "f8"), ("ba", "f8"), ("ab", [("x", "f8")]), ("ab", [("y", "f8")])]:
        layout = NamedTuple("Arrays", [(name, np.ndarray) for name in names])
        arrays = layout(np.zeros(1, dtype), np.zeros(1, dtype))
        box = numba.typeof(Box(arrays))  # One process has one type for each name.
        monkeypatch.setattr(box, "members", tuple(zip(names, numba.typeof(arrays), strict=True)))
        digests += [Fingerprint(len, (kind,), ()).digest for kind in (box, numba.typeof(arrays))]
    assert len(set(digests)) == 8


def test_every_source_file_under_the_kernels_counts_and_their_place_does_not(tmp_path):
    package, ignore = Path(streamnb.__file__).parent, shutil.ignore_patterns("__pycache__")
    shutil.copytree(package, tmp_path / "streamnb", ignore=ignore)
    program = f"from {Fingerprint.__module__} import *; print(Fingerprint(len, (), ()).digest)"
    assert python(program, tmp_path).stdout.strip() == Fingerprint(len, (), ()).digest
    (tmp_path / "streamnb/kernels/deeper").mkdir()
    (tmp_path / "streamnb/kernels/deeper/operators.py").write_text("WIDTH = 8")
    assert python(program, tmp_path).stdout.strip() != Fingerprint(len, (), ()).digest
