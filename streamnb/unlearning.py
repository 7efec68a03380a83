"""Checks that a model really holds what it is asked to unlearn."""

from collections.abc import Hashable

import numpy as np

from streamnb.engine import Engine
from streamnb.extractor import Extractor
from streamnb.kernels.holdings import held_counts
from streamnb.kernels.tables import WEIGHT

_SLACK = 1 - 1e-9


def check_unlearn(
    engine: Engine, features: Extractor, label: Hashable, weight: float, exact: bool
) -> None:
    """Raise if the class lacks the weight or, where counts are whole and `exact`, any count."""
    statistics = engine.statistics
    number = statistics.numbers.get(label)
    held = 0.0 if number is None else float(statistics.class_weights[number])
    if number is None or held < weight * _SLACK:
        raise ValueError(f"cannot unlearn a weight of {weight:g}: {label!r} has only {held:g}")
    if not exact or engine.evicted or weight % 1 or held % 1:
        return

    engine.examine(features, 0)
    message = engine.message.arrays
    counts = np.zeros(message.state["tokens"][0])
    held_counts(statistics.box, engine.message.box, number, counts)
    wanted: dict[tuple[int, str], float] = {}
    for part in message.parts[: message.state["parts"][0]]:
        field = int(part["field"])
        total = statistics.arrays.totals[field, WEIGHT, number] if field >= 0 else 0
        needs = [(f"field {features.name(part)!r}", weight, total)]
        own = part["first"] + message.tokens["source"][part["first"] : part["last"]].argsort()
        tokens = message.tokens[own]
        terms = map(repr, features.spell(tokens))
        needs += zip(terms, weight * tokens["value"], counts[own], strict=True)
        for what, amount, has in needs:
            amount = wanted[field, what] = wanted.get((field, what), 0) + amount
            if has < amount and not (has % 1 or amount % 1):
                raise ValueError(f"cannot unlearn {amount:g} of {what}: {label!r} has only {has:g}")
