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
    """Run `code`, and return the (module, name) of the kernels that it used, and of the rest."""
    report = (
        f"import json, sys; sys.path.append({str(ROOT)!r})\n"
        "from tests.support.kernels import compiled_and_not\n"
        "print(json.dumps(compiled_and_not()))"
    )
    return json.loads(python(f"{code}\n{report}", folder).stdout.splitlines()[-1])
