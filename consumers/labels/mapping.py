"""The file behind `--label-map`."""

import csv
import io
import json
import tomllib
from pathlib import Path
from typing import Any

from streamnb.errors import SettingsError
from streamnb.models.base import NaiveBayes
from streamnb.support.labels import label_key, label_text


def read_label_map(path: Path, case_sensitive: bool) -> dict[str, str]:
    """Return the new label for each old one's key."""
    try:
        renames: dict[str, str] = {}
        spellings: dict[str, str] = {}
        for old, new in _pairs(path.read_text(encoding="utf-8-sig"), path.suffix.lower()):
            if not label_text(old) or not label_text(new):
                raise ValueError(f"{old!r} to {new!r}: a label is empty")
            new = spellings.setdefault(label_key(new, case_sensitive), label_text(new))
            if renames.setdefault(label_key(old, case_sensitive), new) != new:
                raise ValueError(f"{old!r} is given two new names")
        for new in renames.values():
            # The map is applied at every start, so applying it twice must change nothing.
            if renames.get(label_key(new, case_sensitive), new) != new:
                raise ValueError(f"{new!r} is both a new name and renamed")
    except (ValueError, csv.Error) as error:
        raise SettingsError(f"{path}: {error}") from None
    return renames


def adopt_label_rules(model: NaiveBayes, renames: dict[str, str], case_sensitive: bool) -> None:
    """Have a model compare labels as a stream does, and rename its classes in place.

    A new name that a class already has keeps its spelling.
    """
    model.case_sensitive_labels = case_sensitive
    if not renames:
        return
    keys = {label: label_key(label, case_sensitive) for label in model.engine.statistics.labels}
    spelled = {key: label for label, key in reversed(keys.items())}
    changes = {}
    for old, key in keys.items():
        if (new := renames.get(key)) is not None:
            new_key = label_key(new, case_sensitive)
            changes[old] = new if new_key == key else spelled.get(new_key, new)
    model.rename_classes(changes)


def _pairs(text: str, suffix: str) -> list[tuple[Any, Any]]:
    if text.lstrip().startswith("{"):
        return list(json.loads(text).items())
    if suffix == ".toml":
        return list(tomllib.loads(text).items())
    separator = next((sign for sign in "\t;,=" if sign in text.lstrip().partition("\n")[0]), ",")
    pairs = []
    for number, row in enumerate(
        csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), 1
    ):
        cells = [cell for cell in row if cell.strip()]
        if len(cells) == 2:
            pairs.append((cells[0], cells[1]))
        elif cells:
            raise ValueError(f"line {number} should hold an old label and a new one")
    return pairs
