"""Runs code in a new interpreter, which inherits none of numba's settings."""

import json
import os
import subprocess
import sys

from tests.support.paths import ROOT


def python(code, folder, **variables):
    outer = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, capture_output=True, text=True, check=True, cwd=folder, env=outer | variables
    )


def kernels_after(code, folder):
    """Run `code`, and return how many signatures of each kernel it used, by the full name."""
    report = (
        f"import json, sys; sys.path.append({str(ROOT)!r})\n"
        "from tests.support.kernels import compilations\n"
        "print(json.dumps(compilations()))"
    )
    return json.loads(python(f"{code}\n{report}", folder).stdout.splitlines()[-1])
