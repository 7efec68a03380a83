"""Seeded streams of generated messages."""

import numpy as np

from streamnb.models.catalog import MODELS

ALL_MODELS = list(MODELS.values())
TEXTBOOK = [model for model in ALL_MODELS if model.name != "adaptive"]
WORDS = [f"w{index}" for index in range(300)] + list("退款快递好差")


def messages(count, seed=0, classes=3):
    """Pairs of fields and label. Every kind of field says something about the class."""
    rng = np.random.default_rng(seed)
    taste = np.random.default_rng(7).dirichlet(np.full(len(WORDS), 0.2), classes)
    pairs = []
    for label in rng.integers(classes, size=count).tolist():
        words = rng.choice(WORDS, rng.integers(2, 12), p=taste[label])
        fields = {
            "text": " ".join(words),
            "plan": f"p{rng.binomial(3, (label + 1) / (classes + 1))}",
            "amount": float(rng.normal(label, 1.5)),
        }
        pairs.append((fields, f"c{label}"))
    return pairs


def suited(model_class, count, seed=0, classes=3):
    """The same, with only the fields that a model can use."""
    names = {"gaussian": ["amount"], "categorical": ["plan"]}.get(model_class.name, ["text"])
    names = ["text", "plan", "amount"] if model_class.name in ("mixed", "adaptive") else names
    return [({name: x[name] for name in names}, y) for x, y in messages(count, seed, classes)]


def trained(model, pairs):
    model.learn_many([x for x, _ in pairs], [y for _, y in pairs])
    return model


def generated_text(count, vocabulary=200_000, classes=10, length=25, seed=0):
    """Zipf-distributed words, a third of them particular to the class."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=count)
    ranks = (vocabulary ** rng.random((count, length))).astype(int)
    ranks = (ranks + (rng.random(ranks.shape) < 1 / 3) * labels[:, None] * 37) % vocabulary
    words = np.array(
        [np.base_repr(rank + 40, 36).lower() + "e" * (rank % 3) for rank in range(vocabulary)]
    )
    texts = map(" ".join, words[ranks].tolist())
    return [{"text": text, "label": f"c{label}"} for text, label in zip(texts, labels, strict=True)]
