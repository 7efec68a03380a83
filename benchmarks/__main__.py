"""Every benchmark that needs no broker. docs/benchmarks.md gives the commands for the rest."""

import subprocess
import sys

for name in "replay", "library", "accuracy", "text", "formats", "growth":
    print(f"\n## {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *sys.argv[1:]], check=True)
