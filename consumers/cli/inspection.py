"""What `streamnb inspect` shows."""

import json
from typing import Any

from streamnb.consumers.checkpoints.checkpoint import Checkpoint
from streamnb.consumers.outputs.terminal import printable
from streamnb.consumers.stream.offsets import nest
from streamnb.models.base import NaiveBayes
from streamnb.support.labels import label_text

_WORD_LISTS = ("user_dict", "stop_words")


def describe(model: NaiveBayes, top: int) -> dict[str, Any]:
    return {
        "model": model.name,
        "learned": model.learned,
        "classes": {label_text(label): count for label, count in model.class_counts.items()},
        "terms": model.n_terms,
        "evicted": model.engine.evicted,
        "settings": model.settings,
        "fields": [field._asdict() for field in model.fields],
        "strongest_terms": {
            label_text(label): [{"term": term, "log_odds": odds} for term, odds in terms]
            for label, terms in model.strongest_terms(top).items()
        },
        "offsets": nest(Checkpoint.of(model).offsets),
    }


def as_json(facts: dict[str, Any]) -> str:
    # Outside strings JSON has only printable characters, so escaping the others is safe.
    text = json.dumps(facts, ensure_ascii=False)
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)


def as_text(facts: dict[str, Any]) -> str:
    evicted = f" ({facts['evicted']:,} evicted)" * bool(facts["evicted"])
    lines = [f"{facts['model']}: {facts['learned']:,} messages, {facts['terms']:,} terms{evicted}"]
    if len(facts["classes"]) == 1:
        lines.append("It has learned only one class, so it cannot tell messages apart yet.")
    lines += ["", "Settings"]
    for name, value in facts["settings"].items():
        if value is not None and value is not False:
            shown = ", ".join(map(str, value)) if isinstance(value, tuple) else value
            lines.append(f"  {name}: {f'{len(value):,} words' if name in _WORD_LISTS else shown}")
    lines += ["", "Fields"]
    for field in facts["fields"]:
        terms = f", {field['terms']:,} terms" * bool(field["terms"])
        lines.append(f"  {field['name']}: {field['kind']}{terms}")
    lines += ["", "Classes, with their strongest terms"]
    for label, count in sorted(facts["classes"].items(), key=lambda item: -item[1]):
        terms = ", ".join(entry["term"] for entry in facts["strongest_terms"].get(label, ()))
        lines.append(f"  {label} ({count:,}){': ' * bool(terms)}{terms}")
    if facts["offsets"]:
        lines += ["", "Offsets", f"  {json.dumps(facts['offsets'])}"]
    return "\n".join(map(printable, lines))
