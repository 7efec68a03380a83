"""A replay in the terminal: a progress bar, then the summary."""

import io
import sys
from pathlib import Path
from typing import Self

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from streamnb.consumers.outputs.terminal import printable
from streamnb.consumers.replay import wording
from streamnb.consumers.replay.summary import Summary
from streamnb.consumers.stream.batch import Batch

_MOST_ROWS = 20


def _console(stderr: bool) -> Console:
    # Labels and field names are users' text: nothing in them is markup.
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    return console


class ProgressBar:
    """A progress bar that is drawn only on a terminal, and is gone when its `with` block ends."""

    def __init__(self, paths: list[str]) -> None:
        sized = paths and all(path != "-" and Path(path).is_file() for path in paths)
        total = sum(Path(path).stat().st_size for path in paths) if sized else None
        self._bar = Progress(
            console=_console(stderr=True),
            transient=True,
            redirect_stdout=False,
            disable=not sys.stderr.isatty(),
        )
        self._task = self._bar.add_task("Replaying", total=total)
        self._bytes = self._rows = 0

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def add_bytes(self, count: int) -> None:
        self._bytes += count

    def add_batch(self, batch: Batch, outcome: object) -> None:
        self._rows += batch.size
        if not self._bar.disable:
            self._bar.update(self._task, completed=self._bytes, description=f"{self._rows:,} rows")


def print_summary(summary: Summary, stderr: bool) -> None:
    console = _console(stderr)
    if isinstance(console.file, io.TextIOWrapper):
        console.file.reconfigure(errors="backslashreplace")
    if summary.compared:
        _print_table(console, wording.comparison_table(summary))
    console.print(wording.overview(summary), style="bold")
    if outcomes := wording.label_outcomes(summary):
        console.print(outcomes)
    console.print()
    if lines := wording.score_lines(summary):
        scores = Table.grid(padding=(0, 2))
        scores.add_column()
        scores.add_column(justify="right", style="bold")
        scores.add_column(style="dim")
        for line in lines:
            scores.add_row(*line)
        console.print(scores, "")
    _print_table(console, wording.class_table(summary, _MOST_ROWS))
    _print_table(console, wording.field_table(summary, _MOST_ROWS))
    if summary.drifts:
        console.print(wording.drift_note(summary))


def _print_table(console: Console, grid: wording.SummaryTable) -> None:
    if not grid.rows:
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, head in enumerate(grid.heads):
        is_figure = index in grid.figures
        table.add_column(head, justify="right" if is_figure else "left", overflow="fold")
    for row in grid.rows:
        table.add_row(*map(printable, row))
    console.print(grid.title, style="bold")
    console.print(table, "")
