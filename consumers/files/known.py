"""Matching a table's header to the fields that options and models name."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from streamnb.consumers.options.stream import DecisionOptions, StreamOptions
from streamnb.errors import StreamnbError

if TYPE_CHECKING:
    from streamnb import NaiveBayes

_GAPS = re.compile(r"[\s_-]+")
_MOST_LISTED = 40


@dataclass
class KnownFields:
    """A header may spell these in another letter case, or with other spaces."""

    verbatim: list[str] = field(default_factory=lambda: ["label", "id", "ts"])
    """Their cells stay strings, so that an id such as 007 is not read as 7."""
    others: list[str] = field(default_factory=list)
    numeric: list[str] = field(default_factory=list)
    required: dict[str, str] = field(default_factory=dict)
    """Columns that a table must have, each with the flag that named it."""

    def spellings(self) -> dict[str, str]:
        names = [*self.verbatim, *self.required, *self.numeric, *self.others]
        return {loosely(name): name for name in reversed(names)}

    def match(self, file: str, header: list[str]) -> list[str]:
        """The field name of each column. Later files are matched to these too."""
        spellings = self.spellings()
        taken = {name.strip() for name in header}
        names = []
        for name in map(str.strip, header):
            spelling = spellings.get(loosely(name), name)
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


def known_fields(model: "NaiveBayes", options: DecisionOptions) -> KnownFields:
    """The fields that a model has learned or declares, and those that the options name."""
    stream = options if isinstance(options, StreamOptions) else StreamOptions(id=options.id)
    return KnownFields(
        verbatim=[stream.label, stream.id, stream.time, *_names(model.text, model.categorical)],
        others=[*_names(model.ignore, options.passthrough), *(f.name for f in model.fields)],
        numeric=[*_names(model.numeric), *filter(None, [stream.weight])],
    )


def _names(*groups: Iterable[object] | None) -> list[str]:
    return [str(name) for group in groups for name in group or ()]


def loosely(name: str) -> str:
    return _GAPS.sub("", unicodedata.normalize("NFKC", name).casefold())


def listed(names: list[str]) -> str:
    """Names for a one-line message."""
    shown = ", ".join(repr(name[:40]) for name in names[:_MOST_LISTED])
    return shown + (f" and {len(names) - _MOST_LISTED:,} more" if names[_MOST_LISTED:] else "")
