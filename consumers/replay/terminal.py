"""A replay in the terminal: a progress bar, then the summary."""

import io
import sys
from pathlib import Path

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Column, Table

from streamnb.consumers.outputs.terminal import printable
from streamnb.consumers.replay import wording
from streamnb.consumers.replay.summary import Summary
from streamnb.consumers.stream.batch import Batch
from streamnb.consumers.stream.books import Books

_MOST_ROWS = 20


def _console(stderr: bool) -> Console:
    # Labels and field names are users' text: nothing in them is markup.
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    return console


class ProgressBar(Progress):
    """A progress bar that is drawn only on a terminal, and is gone when its `with` block ends."""

    def __init__(self, paths: list[str]) -> None:
        sized = paths and all(path != "-" and Path(path).is_file() for path in paths)
        total = sum(Path(path).stat().st_size for path in paths) if sized else None
        console = _console(stderr=True)
        console.quiet = not sys.stderr.isatty()
        super().__init__(
            console=console, transient=True, redirect_stdout=False, disable=console.quiet
        )
        self._task, self._rows = self.add_task("Replaying", total=total), 0

    def add_bytes(self, count: int) -> None:
        self.advance(self._task, count)

    def add_batch(self, batch: Batch, outcome: object) -> None:
        self._rows += batch.size
        self.update(self._task, description=f"{self._rows:,} rows")


def print_summary(summary: Summary, stderr: bool) -> None:
    console = _console(stderr)
    if isinstance(console.file, io.TextIOWrapper):
        console.file.reconfigure(errors="backslashreplace")
    _print_table(console, wording.comparison_table(summary))
    console.print(wording.overview(summary), style="bold")
    if summary.records != summary.messages:  # Some were late labels.
        console.print(f"{summary.records:,} messages and labels: {Books(**summary.outcomes)}")
    console.print()
    if lines := wording.score_lines(summary):
        columns = Column(), Column(justify="right", style="bold"), Column(style="dim")
        scores = Table.grid(*columns, padding=(0, 2))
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
