"""Runs code in a new interpreter, which inherits none of numba's settings."""

import os
import subprocess
import sys


def python(code, folder, **variables):
    outer = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, capture_output=True, text=True, check=True, cwd=folder, env=outer | variables
    )
