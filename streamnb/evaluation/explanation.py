"""Why a model predicted what it did, and which terms it relies on."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from streamnb.engine.engine import Engine
from streamnb.engine.snapshot import Snapshot
from streamnb.inputs.extractor import Extractor
from streamnb.kernels.parsing.cells import CATEGORY, NUMBER, PRIOR, TEXT
from streamnb.kernels.scoring.attribution import attribute
from streamnb.kernels.scoring.variant import Variant
from streamnb.kernels.tables.layout import MASS

SHOWN = 10


@dataclass(frozen=True)
class Explanation:
    """What moved a model's decision between its two likeliest classes. Print it to read it.

    `contributions` add up to `log_odds`; positive ones favour `prediction` over `runner_up`.

    >>> from streamnb import MultinomialNB
    >>> model = MultinomialNB()
    >>> model.learn_many(["invoice paid", "prize draw"], ["ok", "junk"])
    >>> print(model.explain_one("a prize"))
    'junk' rather than 'ok': log-odds 0.69
       +0.69  prize
    """

    prediction: Hashable = None
    runner_up: Hashable = None
    log_odds: float = 0.0
    contributions: dict[str, float] = field(default_factory=dict)  # The largest come first.

    def shortened(self, count: int = SHOWN) -> dict[str, float]:
        """Return the largest contributions, and the sum of the rest."""
        items = list(self.contributions.items())
        if len(items) <= count + 1:
            return self.contributions
        rest = sum(value for _, value in items[count:])
        return dict(items[:count]) | {f"({len(items) - count} others)": rest}

    def __str__(self) -> str:
        if self.runner_up is None:
            known = "no class" if self.prediction is None else f"only {self.prediction!r}"
            return f"The model has learned {known}."
        classes = f"{self.prediction!r} rather than {self.runner_up!r}"
        lines = [f"{classes}: log-odds {self.log_odds:.2f}"]
        for name, value in self.shortened().items():
            lines.append(f"{value:+8.2f}  {name if name.isprintable() else repr(name)}")
        return "\n".join(lines)


def _title(name: str, kind: int, term: str) -> str:
    if kind == CATEGORY:
        return f"{name} = {term}"
    return term if name == "text" else f"{name}: {term}"


def explain(engine: Engine, features: Extractor, row: int) -> Explanation:
    """Explain the prediction for a row of the batch that `features` has taken, without learning."""
    top = engine.examine(features, row)
    best, rival = top["label"][:2].tolist()
    statistics, labels = engine.statistics, engine.statistics.labels
    if rival < 0:
        return Explanation(labels[best] if best >= 0 else None)
    message = engine.message.arrays
    parts = message.parts[: message.state["parts"][0]]
    tokens = message.tokens[: message.state["tokens"][0]]
    by_part, by_token = np.zeros(len(parts)), np.zeros(len(tokens))
    attribute(statistics.box, engine.message.box, best, rival, by_part, by_token)
    engine.variant.finish_shares(statistics.arrays, by_part, by_token, top["probability"][:2])

    shares: dict[str, float] = {}
    for part, share in zip(parts, by_part.tolist(), strict=True):
        name, kind = features.name(part), int(part["kind"])
        whole = {PRIOR: "(prior)", NUMBER: f"{name} = {part['number']:g}"}
        entries = [(whole.get(kind, f"(terms absent from {name})"), share)]
        # In the order of the text, which is how equal shares are listed.
        own = part["first"] + tokens["source"][part["first"] : part["last"]].argsort()
        if kind == NUMBER:
            titles = [whole[kind]] * len(own)
        else:
            titles = [_title(name, kind, term) for term in features.spell(tokens[own])]
        entries += zip(titles, by_token[own].tolist(), strict=True)
        for title, value in entries:
            if value:
                shares[title] = shares.get(title, 0.0) + value
    ranked = dict(sorted(shares.items(), key=lambda item: -abs(item[1])))
    return Explanation(labels[best], labels[rival], sum(shares.values()), ranked)


def strongest_terms(
    snapshot: Snapshot, variant: Variant, count: int
) -> dict[Hashable, list[tuple[str, float]]]:
    """Return for each class some terms, with their log-odds against the other classes.

    They rank by log-odds times log count, so that a term seen once does not lead.
    """
    terms, fields, names = snapshot.terms, snapshot.fields, snapshot.field_names()
    term_of = snapshot.term_of_pair()
    field_of, mass = terms.fields[term_of], fields.totals[:, MASS]
    if variant.scales_counts:  # This restores about 1 for each token.
        per_message = mass.sum(axis=1) / fields.pooled["weight"][:, 0].clip(1e-300)
        mass *= per_message[:, None]
        terms = terms._replace(counts=terms.counts * per_message[field_of])
    own_mass, size = mass[field_of, terms.labels], np.bincount(terms.fields)[field_of]
    elsewhere = np.bincount(term_of, terms.counts)[term_of] - terms.counts
    other_mass = (mass.sum(axis=1)[field_of] - own_mass).clip(0)
    odds = np.log((terms.counts + 0.5) / (own_mass + 0.5 * size))
    odds -= np.log((elsewhere.clip(0) + 0.5) / (other_mass + 0.5 * size))
    rank = odds * np.log1p(terms.counts)

    candidates = np.flatnonzero((rank > 0) & np.isin(fields.kinds[field_of], (TEXT, CATEGORY)))
    candidates = candidates[np.lexsort((-rank[candidates], terms.labels[candidates]))]
    labels = terms.labels[candidates]
    chosen = candidates[np.arange(len(labels)) - np.searchsorted(labels, labels) < count]
    strongest: dict[Hashable, list[tuple[str, float]]] = {
        label: []
        for label, messages in zip(snapshot.labels, snapshot.messages, strict=True)
        if messages
    }
    for pair, term in zip(chosen.tolist(), snapshot.spell(term_of[chosen]), strict=True):
        title = _title(names[field_of[pair]], fields.kinds[field_of[pair]], term)
        strongest.get(snapshot.labels[terms.labels[pair]], []).append((title, float(odds[pair])))
    return strongest
