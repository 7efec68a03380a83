"""The separator, header and number format of a CSV or TSV file, from its first rows."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from streamnb.consumers.files.known import KnownFields, loose_name
from streamnb.consumers.files.log_file import unreadable
from streamnb.consumers.files.numbers import ambiguity, likeliest_mark, readings
from streamnb.consumers.files.options import FileOptions
from streamnb.consumers.files.rows import find_rows, split_row
from streamnb.errors import StreamnbError
from streamnb.support.log import log
from streamnb.support.missing import spells_missing

# How a column's cells are read. A plain number is a number in the last two.
IGNORED, VERBATIM, WORDS, NUMBERS = range(4)

_SEPARATORS = ",\t;|"
_SEPARATOR_LINE = re.compile(rb'"?sep=([,;|\t])"?\r?\n', re.IGNORECASE)
_HEADER_WITHIN_ROWS = 20
_SAMPLE_ROWS = 50


class Column(NamedTuple):
    """A column's field name, and how its cells are read."""

    name: str
    mode: int
    mark: str | None = None  # The decimal mark, if it is known.


@dataclass
class Dialect:
    """How a CSV or TSV file is written."""

    separator: str
    columns: list[Column]
    named: int  # A row may stop after this many columns, for the rest have no names.
    header: bytes
    first_line: int  # Rows that start above this line are not data.


class _SampleRow(NamedTuple):
    """One of a file's first rows, split into cells."""

    line: int
    raw: bytes
    cells: list[str]


class _Guess(NamedTuple):
    """How well a separator fits the first rows, and where it puts the header."""

    score: tuple[float, ...]
    separator: str
    header: int  # The header's index among the rows, or -1.
    is_certain: bool = False


def find_dialect(name: str, head: bytes, options: FileOptions, known: KnownFields) -> Dialect:
    head = head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1] or head + b"\n"
    separators, skip = options.separator or _SEPARATORS, options.skip_lines or 0
    if hint := _SEPARATOR_LINE.match(head):
        separators, skip = options.separator or hint[1].decode(), max(skip, 1)
    elif options.format == "tsv":
        separators = options.separator or "\t"
    guesses = []
    # Of the separators that do not occur, any one stands for a table of one column.
    for separator in sorted(separators, key=lambda separator: separator.encode() not in head):
        rows = _rows(head, separator, skip, _HEADER_WITHIN_ROWS)
        guesses.append(_guess(rows, separator, options, known))
        if guesses[-1].is_certain or separator.encode() not in head:
            break
    _, separator, at, _ = max(guesses, key=lambda guess: guess.score)
    rows = _rows(head, separator, skip, _SAMPLE_ROWS)
    if not rows and not options.columns:
        raise StreamnbError(f"{name} has no header in its first lines; check --skip-lines")
    header = rows[at] if at >= 0 else _SampleRow(skip, b"", [])
    if problem := unreadable(header.raw):
        raise StreamnbError(f"{name}, line {header.line}: {problem}")
    if at > 0:
        log.warning(f"{name}: the header is on line {header.line}; what is above it is not read")
    names = known.match(name, options.columns.split(",") if options.columns else header.cells)
    sample = [row for row in rows[at + 1 :] if len(row.cells) >= len(names)]
    if options.columns and rows[at + 1 :] and all(len(r.cells) != len(names) for r in sample):
        raise StreamnbError(
            f"--columns names {len(names)} columns, but line {rows[-1].line} of {name} "
            f"has {len(rows[-1].cells)} cells"
        )
    if at < 0 and _may_be_header(sample, [names.index(n) for n in known.required if n in names]):
        log.warning(
            f"{name}, line {sample[0].line} is read as data; if it is a header, give --skip-lines"
        )
    named = max((index + 1 for index, column in enumerate(names) if column), default=0)
    columns = _columns(name, names, sample, separator, options, known)
    return Dialect(separator, columns, named, header.raw, header.line + 1)


def _rows(head: bytes, separator: str, skip: int, most: int) -> list[_SampleRow]:
    found = find_rows(head, separator, final=True)
    first = int(found.lines.searchsorted(skip))
    spans = (column[first : first + most].tolist() for column in found[:3])
    rows = []
    for start, end, line in zip(*spans, strict=True):
        raw = head[start:end]
        cells = [cell.decode(errors="replace").strip() for cell in split_row(raw, separator)]
        rows.append(_SampleRow(line + 1, raw, cells))
    return rows


def _guess(
    rows: list[_SampleRow], separator: str, options: FileOptions, known: KnownFields
) -> _Guess:
    """Choose as header the row that names the most known fields, or else the first full one."""
    if not rows:
        return _Guess((), separator, -1)
    widths = Counter(len(row.cells) for row in rows)
    if options.columns:
        names = [loose_name(name) for name in options.columns.split(",")]
        has_header = [loose_name(cell) for cell in rows[0].cells] == names
        return _Guess((widths[len(names)], min(widths)), separator, 0 if has_header else -1)
    spellings = known.spellings()
    longest = 2 * max(map(len, spellings), default=0) + 8
    usual = widths.most_common(1)[0][0]

    def merit(index: int) -> tuple[int, bool]:
        cells = rows[index].cells
        matches = {loose_name(cell) for cell in cells if len(cell) < longest} & spellings.keys()
        return len(matches), len(cells) == usual and sum(map(bool, cells)) >= min(2, usual)

    at = max(range(len(rows) if options.skip_lines is None else 1), key=merit)
    matches, width = merit(at)[0], len(rows[at].cells)
    score = matches, width > 1 or matches, widths[width] / len(rows), width
    return _Guess(score, separator, at, matches > 0 and width > 1 and len(widths) == 1)


def _may_be_header(rows: list[_SampleRow], label_columns: list[int]) -> bool:
    """Return whether the first row has a label of its own, where the rest share a few."""
    counts = [Counter(row.cells[column] for row in rows) for column in label_columns]
    return any(0 < 5 * len(c) <= len(rows) and next(iter(c.values())) == 1 for c in counts)


def _columns(
    file: str,
    names: list[str],
    sample: list[_SampleRow],
    separator: str,
    options: FileOptions,
    known: KnownFields,
) -> list[Column]:
    columns: list[Column] = []
    numbers: dict[int, dict[str, dict[str, float]]] = {}
    for index, name in enumerate(names):
        if not name and index == 0 and len(names) > 1:
            log.warning(f"{file}: the first column has no name, so it is taken for row numbers")
            mode = IGNORED
        elif name in known.verbatim:
            mode = VERBATIM
        else:
            cells = {c for row in sample if not spells_missing(c := row.cells[index])}
            found = {cell: values for cell in sorted(cells) if (values := readings(cell))}
            mode = NUMBERS if name in known.numeric or 2 * len(found) >= len(cells) else WORDS
            if mode == NUMBERS:
                numbers[index] = found
        columns.append(Column(name or f"column {index + 1}", mode))

    given = {"point": ".", "comma": ",", None: None}[options.decimal]
    usual = likeliest_mark(values for found in numbers.values() for values in found.values())
    usual = usual or ("." if separator == "," else None)
    for index, found in numbers.items():
        mark = given or likeliest_mark(found.values()) or usual
        for cell in () if mark else found:
            # Files are separated by semicolons where a point marks thousands.
            if len(set(found[cell].values())) > 1 and ("," in cell or separator == ";"):
                line = next(row.line for row in sample if row.cells[index] == cell)
                raise StreamnbError(f"{file}, line {line}: {ambiguity(cell)}; give one of them")
        columns[index] = columns[index]._replace(mark=mark)
    return columns
