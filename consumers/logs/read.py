"""Logs of any format as one stream of batches."""

from collections.abc import Iterator

from streamnb.consumers.batch import Batch
from streamnb.consumers.logs.json_lines import read_json_lines
from streamnb.consumers.logs.options import FileOptions, KnownFields
from streamnb.consumers.logs.source import open_source


def read_logs(
    paths: list[str], options: FileOptions, known: KnownFields | None = None
) -> Iterator[Batch]:
    """The rows of each log in turn; `-` is standard input."""
    for path in paths:
        with open_source(path, options.encoding) as source:
            yield from read_json_lines(source.name, source.text()[1])
