"""Matching a table's header to the fields that options and models name."""

import re
import unicodedata
from dataclasses import dataclass, field

from streamnb.errors import StreamnbError

_GAPS = re.compile(r"[\s_-]+")
_MOST_LISTED = 40


@dataclass
class KnownFields:
    """The field names that are expected, which a header may spell in another case or spacing."""

    verbatim: list[str] = field(default_factory=lambda: ["label", "id", "ts"])
    """The cells of these fields stay strings, so that an id such as 007 is not read as 7."""
    others: list[str] = field(default_factory=list)
    numeric: list[str] = field(default_factory=list)
    required: dict[str, str] = field(
        default_factory=dict
    )  # Columns, with the flags that name them.

    def spellings(self) -> dict[str, str]:
        names = [*self.verbatim, *self.required, *self.numeric, *self.others]
        return {loose_name(name): name for name in reversed(names)}

    def match(self, file: str, header: list[str]) -> list[str]:
        """Return the field name of each column. Later files are matched to these too."""
        spellings = self.spellings()
        taken = {name.strip() for name in header}
        names = []
        for name in map(str.strip, header):
            spelling = spellings.get(loose_name(name), name)
            names.append(name if spelling in taken else spelling)
            taken.add(spelling)
        named = [name for name in names if name]
        if len(set(named)) < len(named):
            twice = next(name for name in named if named.count(name) > 1)
            raise StreamnbError(f"{file} has two columns named {twice!r}")
        for name, flag in self.required.items():
            if name not in names and name.partition(".")[0] not in names:
                raise StreamnbError(
                    f"{file} has no column {name!r}. Its columns are {listed(named)}: name one "
                    f"with {flag}, or give --columns if the file has no header"
                )
        self.others = list(dict.fromkeys(self.others + named))
        return names


def loose_name(name: str) -> str:
    """Return a name without its letter case, spaces, hyphens and underscores."""
    return _GAPS.sub("", unicodedata.normalize("NFKC", name).casefold())


def listed(names: list[str]) -> str:
    """Return names as one short line, for an error or a warning."""
    shown = ", ".join(repr(name[:40]) for name in names[:_MOST_LISTED])
    return shown + (f" and {len(names) - _MOST_LISTED:,} more" if names[_MOST_LISTED:] else "")
