"""How to read a log."""

from dataclasses import dataclass
from typing import Literal

from streamnb.consumers.options.option import option
from streamnb.errors import SettingsError

Format = Literal["jsonl", "json", "csv", "tsv", "parquet"]


@dataclass
class FileOptions:
    """The options that say how a log is written, where that cannot be told from the log."""

    format: Format | None = option(None, "Format of the logs. Default: by name or first bytes.")
    encoding: str = option("utf-8", "Text encoding, such as gb18030 or latin-1.", metavar="NAME")
    columns: str | None = option(None, "Column names of a table with no header.", metavar="A,B,C")
    separator: str | None = option(
        None, "Between cells. Default: comma, semicolon, tab or |, whichever fits.", metavar="CHAR"
    )
    decimal: Literal["point", "comma"] | None = option(
        None, "A table's decimal mark, needed where 1,234 could mean either."
    )
    skip_lines: int | None = option(None, "Lines above a table's header.", metavar="N")

    def __post_init__(self) -> None:
        try:
            "a".encode(self.encoding)
        except (LookupError, UnicodeError):
            raise SettingsError(f"--encoding {self.encoding!r} is not a text encoding") from None
        if self.separator in ("tab", r"\t"):
            self.separator = "\t"
        if self.separator is not None and (
            len(self.separator.encode()) != 1 or self.separator in '" \r\n'
        ):
            raise SettingsError(
                f"--separator takes a tab or one ASCII sign, not {self.separator!r}"
            )
        if self.skip_lines is not None and self.skip_lines < 0:
            raise SettingsError("--skip-lines cannot be negative")
