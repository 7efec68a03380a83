"""The commands, and how their failures reach the user."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence

import typer

from streamnb.consumers.cli.command import command, start_logging
from streamnb.consumers.cli.daemon import demo, export, produce, rollback, run
from streamnb.consumers.cli.models import inspect, merge, predict, replay
from streamnb.consumers.pipeline.garbage import collecting_rarely
from streamnb.errors import SettingsError, StreamnbError
from streamnb.support.log import log

app = typer.Typer(
    help="Streaming Naive Bayes for Kafka.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for function in (demo, run, replay, predict, inspect, merge, produce, export, rollback):
    app.command(function.__name__, help=function.__doc__)(command(function))


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, and exit with 0 when done, 1 on failure and 2 on wrong usage."""
    start_logging()
    atexit.register(gc.freeze)  # Python's last collection would take a tenth of a second.
    try:
        with collecting_rarely():
            app(arguments, prog_name="streamnb")
    except BrokenPipeError:
        # The pipe's other end has had enough, as with `head`. Keep Python quiet at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except StreamnbError as error:
        log.error(str(error))
        sys.exit(2 if isinstance(error, SettingsError) else 1)
    except OSError as error:
        log.error(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        sys.exit(1)
