"""How each field was read, and which ones would make a replay's scores misleading."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from streamnb.consumers.files.numbers import readings
from streamnb.consumers.stream.times import SERIAL_EPOCH, parse_time
from streamnb.models.base import NaiveBayes
from streamnb.support.missing import spells_missing

_MOST_AUDITED = 300
_FEWEST_VALUES = 30
_LEAK_ERROR = 0.02  # A field that leaves under this share of a blind guess's errors is a leak.
_ID_NAME = re.compile(r"(?i:(?:^|[\W_])(?:id|code|zip|postcode|sku|no|key))$|[a-z](?:Id|ID|Code)$")
_TOKEN = re.compile(r"(?=.*\d)[!-~]+")
_UNIT = re.compile(r"(?<=\d) ?[^\W\d]{1,5}$")


@dataclass
class FieldReport:
    """How one field was read, and what is doubtful about it."""

    name: str
    kind: str  # Text, category or number; several, commonest first, if its values differ in type.
    terms: int
    example: str
    notes: list[str]


def audit_fields(model: NaiveBayes, sample: list[dict[str, Any]], label: str) -> list[FieldReport]:
    """Return a report for each field that the model uses, judged on a sample of messages."""
    by_name, declared = defaultdict(list), model.declared_kinds()
    for field in model.fields:
        by_name[field.name].append(field)
    labelled = [message for message in sample if _label(message.get(label))]
    labels = [_label(message[label]) for message in labelled]
    reports: list[FieldReport] = []
    for name, fields in by_name.items():
        kinds = [field.kind for field in sorted(fields, key=lambda field: -field.messages)]
        values = []
        if len(reports) < _MOST_AUDITED:
            values = [message[name] for message in sample if name in message]
        notes = [] if name in declared else list(_misreadings(name, kinds, values))
        if values and _gives_away([message.get(name) for message in labelled], labels):
            flag = f"--ignore {shlex.quote(name)}"
            notes.insert(0, f"gives the label away; if it is set after the label, give {flag}")
        terms = sum(field.terms for field in fields)
        example = str(values[0])[:80] if values else ""
        reports.append(FieldReport(name, " and ".join(kinds), terms, example, notes))
    return reports


def are_serial_dates(times: list[Any]) -> bool:
    """Return whether all could be a spreadsheet's dates, which as seconds span under a day."""
    numbers = [readings(str(time)).get(".", 0) for time in times if time is not None]
    return bool(numbers) and all(SERIAL_EPOCH < number < 2 * SERIAL_EPOCH for number in numbers)


def _label(value: object) -> str:
    return "" if value is None else str(value).strip().casefold().removesuffix(".0")


def _misreadings(name: str, kinds: list[str], values: list[Any]) -> Iterator[str]:
    quoted = shlex.quote(name)
    strings = [v for v in values if isinstance(v, str) and not spells_missing(v)]
    if kinds[0] == "number" and len(kinds) > 1:
        example = f", such as {strings[0][:30]!r}" if strings else ""
        yield f"is mostly numbers, but some values are not{example}"
    if len(values) < _FEWEST_VALUES:
        return
    if len(strings) > 0.9 * len(values):
        few = strings[:100]
        if all(map(_is_date, few)):
            yield f"looks like a time: give --time {quoted} or --ignore {quoted}"
        elif _nearly_unique(strings) and all(_TOKEN.fullmatch(s) and "." not in s for s in few):
            yield f"looks like an id: give --id {quoted} or --ignore {quoted}"
        elif len(set(strings)) > 10:
            if all(map(readings, few)):
                yield f"holds numbers written as text: give --numeric {quoted}"
            elif all(len(text) < 30 and readings(_UNIT.sub("", text)) for text in few):
                yield f"is not read as numbers, because they have units, as in {few[0]!r}"
    elif all(type(value) is int for value in values) and kinds[0] == "number":
        named = bool(_ID_NAME.search(name))
        lengths, distinct = {len(str(value)) for value in values}, len(set(values))
        digits = min(lengths) if len(lengths) == 1 else 0
        # Postcodes, for example, are few, of one length and far apart.
        scattered = digits >= 3 and 5 * distinct <= min(len(values), max(values) - min(values))
        if _nearly_unique(values) and (named or values == sorted(values) or digits >= 8):
            yield f"looks like an id or a time: give --ignore {quoted}"
        elif distinct > 2 and (named or scattered):
            yield f"looks like a code, but is read as a quantity: give --categorical {quoted}"


def _nearly_unique(values: Sequence[Hashable]) -> bool:
    return len(set(values)) >= 0.98 * len(values)


def _is_date(text: str) -> bool:
    with suppress(ValueError):
        return not readings(text) and bool(parse_time(text))
    return False


def _gives_away(values: list[Any], labels: list[str]) -> bool:
    """Return whether one field, or its absence, nearly decides the label."""
    blind_errors = len(labels) - max(Counter(labels).values(), default=0)
    if len(labels) < _FEWEST_VALUES or blind_errors < 5:
        return False
    allowed = _LEAK_ERROR * blind_errors
    if _lookup_errors([value is None for value in values], labels) <= allowed:
        return True
    # Sentences that repeat, as templates do, are the message itself and not a leak.
    are_sentences = sum(str(value).count(" ") for value in values) > 2 * len(values)
    if not are_sentences and _lookup_errors(list(map(repr, values)), labels) <= allowed:
        return True
    if all(isinstance(value, int | float) for value in values):
        # Ties must stay in the stream's order: sorted by label, they would seem to predict it.
        ordered = [labels[row] for row in sorted(range(len(values)), key=values.__getitem__)]
        changes = sum(one != other for one, other in pairwise(ordered)) - len(set(labels)) + 1
        return changes <= allowed and len(set(values)) > len(values) / 2
    texts = [value.casefold() if isinstance(value, str) else "" for value in values]
    own = sum(label in text for label, text in zip(labels, texts, strict=True))
    others = [(a, text) for a, b, text in zip(labels[::-1], labels, texts, strict=True) if a != b]
    return own >= 0.98 * len(texts) and sum(a in text for a, text in others) < len(others) / 2


def _lookup_errors(values: Sequence[Hashable], labels: list[str]) -> int:
    """Count the errors of answering with each value's commonest label, if it was seen twice."""
    groups: dict[Hashable, Counter[str]] = defaultdict(Counter)
    for value, label in zip(values, labels, strict=True):
        groups[value][label] += 1
    commonest = Counter(labels).most_common(1)[0][0]
    return sum(
        group.total() - (max(group.values()) if group.total() > 1 else group[commonest])
        for group in groups.values()
    )
