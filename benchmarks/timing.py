"""What the benchmarks share: data sets, timing side by side, and Markdown tables."""

import argparse
import contextlib
import gc
import gzip
import io
import json
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

ENGLISH = ["sms_spam", "ag_news_test", "banking77", "airline_tweets", "newsgroups20"]
CHINESE = ["zh_waimai", "zh_thucnews_titles"]
TEXT = ENGLISH + CHINESE
TABLES = ["elec2", "noaa_weather", "adult", "mushroom"]


def arguments(description, parts=()):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="folder of NAME.jsonl.gz sets")
    if parts:
        parser.add_argument("parts", nargs="*", help=f"some of: {', '.join(parts)}")
    return parser.parse_args()


def run_parts(description, *parts):
    """A benchmark's main: each part is a function of the data folder."""
    by_name = {part.__name__: part for part in parts}
    given = arguments(description, by_name)
    for name in given.parts or by_name:
        by_name[name](given.data)


def read_set(folder, name):
    with gzip.open(folder / f"{name}.jsonl.gz", "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def pairs_of(rows):
    return [({k: v for k, v in row.items() if k != "label"}, row["label"]) for row in rows]


def write_log(path, rows):
    with path.open("w", encoding="utf-8") as log:
        log.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    return path


class Timing(NamedTuple):
    wall: float
    cpu: float
    result: object
    memory: float = 0.0
    """How many MB the process's peak was above where it began."""


def _resident(which):
    return int(re.search(rf"{which}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def _measured(function):
    """As `timed`, with memory; or with the times of a Timing that the function returns."""
    gc.collect()
    gc.freeze()  # The benchmark's own data should not slow anybody's collections.
    Path("/proc/self/clear_refs").write_text("5")
    before, run = _resident("VmRSS"), timed(function, collect=False)
    run = run.result if isinstance(run.result, Timing) else run
    return run._replace(memory=max(_resident("VmHWM") - before, 0))


def timed(function, collect=True):
    if collect:
        gc.collect()
    wall, cpu = time.perf_counter(), time.process_time()
    result = function()
    return Timing(time.perf_counter() - wall, time.process_time() - cpu, result)


def side_by_side(*functions, repeats=7):
    """The median run of each, taking turns. A function may return a Timing of its own."""
    functions[0]()  # Ours, which may have kernels to compile.
    runs = [[] for _ in functions]
    for _ in range(repeats):
        for function, kept in zip(functions, runs, strict=True):
            if sum(run.wall for run in kept) < 4:
                kept.append(_measured(function))
    gc.unfreeze()
    return [sorted(kept, key=lambda run: run.wall)[len(kept) // 2] for kept in runs]


COMPARED = "times", "in CPU time", "MB, ours and theirs"


def compared(ours, theirs, work=1.0):
    """The cells under COMPARED, where we did `work` times as much as they."""
    ratios = work * theirs.wall / ours.wall, work * theirs.cpu / ours.cpu
    memory = f"{ours.memory:,.0f}, {theirs.memory:,.0f}"
    return *(f"{ratio:,.{int(ratio < 20)}f}" for ratio in ratios), memory


def replay(*flags):
    """`streamnb replay` in this process, timed by its own `seconds`. The result is its summary."""
    from streamnb.consumers.cli.app import main
    from streamnb.consumers.pipeline.loop import consume

    def clocked(*arguments):
        spent.append(timed(lambda: consume(*arguments), collect=False))

    out, errors, spent = io.TextIOWrapper(io.BytesIO()), io.StringIO(), []
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(errors),
        mock.patch("streamnb.consumers.replay.session.consume", clocked),
    ):
        try:
            main(["replay", *map(str, flags), "--json", "--quiet"])
        except SystemExit as stop:
            if stop.code:
                raise RuntimeError(errors.getvalue()) from None
    summary = json.loads(out.buffer.getvalue())
    return Timing(summary["seconds"], spent[-1].cpu, summary)


_MEASURE = (
    "import os, subprocess, sys, time; start = time.perf_counter();"
    "child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL);"
    "_, status, used = os.wait4(child.pid, 0);"
    "print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss);"
    "sys.exit(status != 0)"
)


def process(*command):
    """Time a whole Python process. The result is its peak memory in MB.

    A small go-between starts it, because a child's peak begins at its parent's size.
    """
    launcher = [sys.executable, "-c", _MEASURE, sys.executable, *map(str, command)]
    wall, cpu, peak = map(float, subprocess.check_output(launcher, env=os.environ).split())
    return Timing(wall, cpu, peak / 1024)


def geometric_mean(values):
    return statistics.geometric_mean(values)


def table(title, *columns):
    """Start a Markdown table; returns the function that prints a row."""

    def row(*cells):
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)

    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))
    return row


def rate(count, timing):
    return f"{count / timing.wall:,.0f}"
