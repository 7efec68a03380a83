"""Logs of any format as one stream of batches."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import PurePath

from streamnb.consumers.files.json import count_objects, read_json_lines, read_json_values
from streamnb.consumers.files.known import KnownFields
from streamnb.consumers.files.log_file import LogFile, open_log
from streamnb.consumers.files.options import FileOptions, Format
from streamnb.consumers.options.option import flag
from streamnb.consumers.stream.ahead import read_ahead
from streamnb.consumers.stream.batch import Batch
from streamnb.errors import SettingsError, StreamnbError

# People give the name .json to JSON Lines too, and .csv or .tsv to a table with any separator.
_SUFFIXES: dict[str, Format] = {
    ".json": "jsonl",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".csv": "csv",
    ".tsv": "csv",
    ".parquet": "parquet",
}
_COMPRESSED = (".gz", ".zst", ".zstd")
_UNREADABLE = {
    b"PK\x03\x04": "a spreadsheet or a zip archive; save it as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "a spreadsheet; save it as CSV",
    b"\xfd7zXZ": "compressed with xz; pipe it through xzcat",
    b"BZh91AY": "compressed with bzip2; pipe it through bzcat",
}


def read_logs(
    paths: list[str],
    options: FileOptions,
    known: KnownFields | None = None,
    on_read: Callable[[int], None] | None = None,
) -> Iterator[Batch]:
    """Return the batches of each log in turn; `-` is standard input.

    Libraries and kernels are loaded by this call, and no byte is read until the first batch is
    asked for. `on_read` is told, from any thread, how many more stored bytes have been read.
    """
    formats = [options.format or _format_by_name(path) for path in paths]
    _warm_up(bool({"csv", "tsv"} & set(formats) or options.columns), "parquet" in formats)
    fields = replace(known) if known else KnownFields()

    thread = ThreadPoolExecutor(1, "streamnb-read")
    thread.submit(int).result()  # To start it takes as long as to read a thousand messages.

    def batches() -> Iterator[Batch]:
        try:
            for path, file_format in zip(paths, formats, strict=True):
                with open_log(path, options.encoding) as log:
                    read = _read(log, file_format, options, fields)
                    if log.file.seekable():
                        read = read_ahead(_reporting(read, log, on_read), thread)
                    yield from read
        finally:
            thread.shutdown(wait=False)

    return batches()


def _warm_up(for_delimited: bool, for_parquet: bool) -> None:
    count_objects(b"")
    if for_delimited or for_parquet:
        import pyarrow

        # Its own allocator claims memory by the megabyte, which a short log spends longer on.
        pyarrow.set_memory_pool(pyarrow.system_memory_pool())
    if for_delimited:
        from streamnb.consumers.files import delimited

        delimited.warm_up()
    if for_parquet:
        from streamnb.consumers.files import parquet

        parquet.warm_up()


def _reporting(
    batches: Iterator[Batch], log: LogFile, on_read: Callable[[int], None] | None
) -> Iterator[Batch]:
    told = 0
    for batch in batches:
        if on_read:
            on_read(log.file.tell() - told)
            told = log.file.tell()
        yield batch


def _read(
    log: LogFile, file_format: Format | None, options: FileOptions, known: KnownFields
) -> Iterator[Batch]:
    if file_format == "parquet" or (file_format is None and log.plain.peek(4).startswith(b"PAR1")):
        from streamnb.consumers.files.parquet import read_parquet

        _refuse_table_options(log, options)
        return read_parquet(log, known)
    head, chunks = log.text()
    if not head.strip():  # Empty, most likely. If not, no line that follows goes unreported.
        return read_json_lines(log.name, chunks)
    for magic, what in _UNREADABLE.items():
        if head.startswith(magic):
            raise StreamnbError(f"{log.name} is {what}")
    if file_format is None or (file_format == "jsonl" and not options.format):
        file_format = _format_by_content(head, file_format or "csv")
    if file_format in ("csv", "tsv"):
        from streamnb.consumers.files.delimited import read_delimited

        return read_delimited(log.name, head, chunks, options, known)
    _refuse_table_options(log, options)
    if file_format == "json":
        return read_json_values(log.name, head, chunks)
    return read_json_lines(log.name, chunks)


def _format_by_name(path: str) -> Format | None:
    name = PurePath(path.lower())
    return _SUFFIXES.get(PurePath(name.stem).suffix if name.suffix in _COMPRESSED else name.suffix)


def _format_by_content(head: bytes, otherwise: Format) -> Format:
    lines = [line.strip() for line in head.lstrip()[:8192].splitlines()[:20] if line.strip()]
    objects = sum(line.startswith(b"{") for line in lines)
    # A first line such as [1, 2] above objects is a bad row, not the start of an array.
    opens_array = head.lstrip()[1:].lstrip()[:1] in (b"{", b"]", b"") and lines[0][:1] == b"["
    if lines[0] == b"{" or (opens_array and not (objects and lines[0].endswith(b"]"))):
        return "json"
    return "jsonl" if lines[0].startswith(b'{"') or 2 * objects >= len(lines) else otherwise


def _refuse_table_options(log: LogFile, options: FileOptions) -> None:
    for name in ("columns", "separator", "decimal", "skip_lines"):
        if getattr(options, name) is not None:
            raise SettingsError(f"{flag(name)} is for CSV and TSV, which {log.name} is not")
