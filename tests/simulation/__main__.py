"""Runs the daemon through many seeded simulations, and prints each seed that fails."""

import argparse
import gc
import logging
import os
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import pytest

from tests.simulation.planted import FAULTS
from tests.simulation.scenario import simulate


def attempt(seed, planted, is_verbose):
    """Return what happened, and the failure as text if there was one."""
    logging.basicConfig(level=logging.INFO if is_verbose else logging.CRITICAL)
    gc.freeze()  # Or each new session's collection would walk all that numba imported.
    with pytest.MonkeyPatch.context() as patches:
        if planted:
            FAULTS[planted](patches.setattr)
        try:
            return simulate(seed), None
        except Exception as error:
            describe = traceback.format_exception if is_verbose else traceback.format_exception_only
            return Counter(), "".join(describe(error))
        finally:
            gc.unfreeze()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000, help="how many; one is run with its log")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many processes")
    parser.add_argument("--plant", choices=FAULTS, help="a fault to plant in the daemon first")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.seeds)
    run = partial(attempt, planted=options.plant, is_verbose=len(seeds) == 1)
    total, failed, started = Counter(), 0, time.monotonic()
    with ProcessPoolExecutor(options.jobs) as pool:
        for seed, (happened, failure) in zip(seeds, pool.map(run, seeds), strict=True):
            total += happened
            if failure:
                failed += 1
                print(f"Seed {seed} failed: {failure}", flush=True)
    for name, count in sorted(total.items()):
        print(f"{count:10,}  {name}")
    print(f"{len(seeds) - failed} passed, {failed} failed, in {time.monotonic() - started:.0f} s")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
