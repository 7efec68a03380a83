"""KeyboardInterrupt at random moments, from real signals: every model is whole afterwards."""

import argparse
import subprocess
import sys
from collections import Counter

from benchmarks.timing import table

OUTCOMES = "whole", "broken", "crash", "hang"


def interrupt(count):
    """Count the outcomes. A process that dies is followed by another, from the next seed."""
    outcomes = Counter()
    while (seed := outcomes.total()) < count:
        command = [sys.executable, "-m", "tests.support.interruptions", str(seed), str(count)]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
        for line in done.stdout.splitlines():
            outcomes[line.split()[0]] += 1
            if line != "whole":
                print(line, file=sys.stderr)
        if done.returncode:
            print(f"status {done.returncode} at seed {outcomes.total()}", file=sys.stderr)
            outcomes["crash" if done.returncode < 0 else "hang"] += 1
    return outcomes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000, help="how many interrupts")
    outcomes = interrupt(parser.parse_args().count)
    row = table("Interrupts", "interrupts", "whole models", "broken models", "crashes", "hangs")
    row(*(f"{count:,}" for count in (outcomes.total(), *map(outcomes.__getitem__, OUTCOMES))))
    sys.exit(outcomes["whole"] != outcomes.total())
