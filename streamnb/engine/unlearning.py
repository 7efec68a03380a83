"""Checks that a model really holds what it is asked to unlearn."""

from collections.abc import Hashable

import numpy as np

from streamnb.engine.engine import Engine
from streamnb.inputs.extractor import Extractor
from streamnb.inputs.parser import MessageParser
from streamnb.kernels.parsing.cells import TEXT
from streamnb.kernels.runtime.compiler import Floats
from streamnb.kernels.runtime.hashing import hash_of
from streamnb.kernels.tables.layout import WEIGHT
from streamnb.kernels.tables.matching import held_counts

_SLACK = 1 - 1e-9


def prepare_unlearn(
    engine: Engine, parser: MessageParser, label: Hashable, weight: float, exact: bool
) -> None:
    """Find where the model holds the lone message that `parser` has just read.

    Raises if the class lacks the weight or, where counts are whole and `exact`, any count.
    """
    number = engine.statistics.numbers.get(label)
    held = 0.0 if number is None else float(engine.statistics.class_weights[number])
    if number is None or held < weight * _SLACK:
        raise ValueError(f"cannot unlearn a weight of {weight:g}: {label!r} has only {held:g}")
    if engine.statistics.state["text_fields"] > 1:
        _find_plain_text(engine, parser, number, weight)
    if exact and not (engine.evicted or weight % 1 or held % 1):
        _check_counts(engine, parser.features, label, weight)


def _held_counts(engine: Engine, features: Extractor, number: int) -> Floats:
    """Match the message to the model, and return a class's count for each of its tokens."""
    engine.examine(features, 0)
    counts = np.zeros(engine.message.arrays.state["tokens"][0])
    held_counts(engine.statistics.box, engine.message.box, number, counts)
    return counts


def _find_plain_text(engine: Engine, parser: MessageParser, number: int, weight: float) -> None:
    """Point plain text at the text field that holds most of it, by preference "text".

    It went to what was then the model's only text field, whatever that is called.
    """
    features, statistics = parser.features, engine.statistics
    parts = features.arrays.parts[: features.arrays.state["parts"][0]]
    plain = np.flatnonzero(parts["is_plain"])
    if not len(plain):
        return
    parser.forget_last()
    names = [
        name
        for (name, kind), field in statistics.field_numbers().items()
        if kind == TEXT and statistics.arrays.totals[field, WEIGHT, number]
    ]

    def held(name: str) -> tuple[int, int]:
        parts["name_hash"][plain] = hash_of(name.encode())
        counts = _held_counts(engine, features, number)
        wanted = weight * engine.message.arrays.tokens["value"][: len(counts)]
        return int((counts > 0).sum() + (counts >= wanted).sum()), name == "text"

    parts["name_hash"][plain] = hash_of(max(names, key=held, default="text").encode())


def _check_counts(engine: Engine, features: Extractor, label: Hashable, weight: float) -> None:
    number = engine.statistics.numbers[label]
    counts, message = _held_counts(engine, features, number), engine.message.arrays
    wanted: dict[tuple[int, str], float] = {}
    for part in message.parts[: message.state["parts"][0]]:
        field = int(part["field"])
        total = engine.statistics.arrays.totals[field, WEIGHT, number] if field >= 0 else 0
        needs = [(f"field {features.name(part)!r}", weight, total)]
        own = part["first"] + message.tokens["source"][part["first"] : part["last"]].argsort()
        tokens = message.tokens[own]
        terms = map(repr, features.spell(tokens))
        needs += zip(terms, weight * tokens["value"], counts[own], strict=True)
        for what, amount, has in needs:
            amount = wanted[field, what] = wanted.get((field, what), 0) + amount
            if has < amount and not (has % 1 or amount % 1):
                raise ValueError(f"cannot unlearn {amount:g} of {what}: {label!r} has only {has:g}")
