"""Logs on standard error, as text or as JSON."""

import json
import logging
import sys
from datetime import UTC, datetime

from streamnb.consumers.outputs.terminal import printable
from streamnb.support.log import log


class _Handler(logging.Handler):
    """Writes each log record as one line on standard error."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def emit(self, record: logging.LogRecord) -> None:
        message, level = record.getMessage(), record.levelname.lower()
        if self._as_json:
            moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
            entry = {"time": moment, "level": level, "message": message}
            line = json.dumps(entry | getattr(record, "data", {}), default=str)
        else:
            line = "error: " * (record.levelno >= logging.ERROR) + printable(message)
        # Looked up each time, because a progress bar replaces it.
        print(line, file=sys.stderr, flush=True)


def start_logging(log_format: str = "text", quiet: bool = False) -> None:
    """Send the logs to standard error. A record's `data` extra adds keys to its JSON."""
    log.handlers = [_Handler(log_format == "json")]
    log.setLevel(logging.WARNING if quiet else logging.INFO)
