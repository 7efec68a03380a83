"""Seeded sequences of legal calls on models, with weights, values and times at their limits."""

import random
from contextlib import suppress

from streamnb import loads
from streamnb.consumers.options.stream import StreamOptions
from streamnb.consumers.pipeline.learner import Learner
from streamnb.models.delta import apply_delta
from streamnb.support.spans import Span
from tests.support.generated import ALL_MODELS
from tests.support.streams import batch_of

WEIGHTS = [5e-324, 1e-300, 1e-9, 0.3, 1, 1, 1, 7, 1e9, 1e18]
NUMBERS = [0, 5e-324, 1e-160, -1e-9, 1, 3.5, 1.7e9, 1e50, -1e100, 1e100]
TIMES = [-1.7e308, -1, 0, 5, 1.7e9, 1.7e9 + 60, 1.7e308]
LABELS = ["a", "b", "", 1, 2.5, float("inf"), b"\xff", ("a", (1,)), 2**70, "\ud800", "?"]
WORDS = ["a", "b", "c", "退款", "x" * 300]


def _settings(rng, kind):
    settings = {
        "half_life": rng.choice([None, None, 1e-9, 3, 1e30, "1ms", "1h"]),
        "max_terms": rng.choice([1, 5, 10**8]),
        "prior": rng.choice(["learned", "learned", "uniform", {"a": 1e-300}]),
        "alpha": rng.choice([1e-6, 1, 1e6] if kind.name == "adaptive" else [0, 1e-30, 1, 1e30]),
        "var_smoothing": rng.choice([0, 1e-9, 1e30]),
        "ngrams": rng.choice([1, 8]),
        "weighting": rng.choice(["count", "binary"] + ["tfidf"] * (kind.name != "bernoulli")),
    }
    return {name: value for name, value in settings.items() if name in kind.__dataclass_fields__}


def _message(rng, kind, numbers):
    text, number = " ".join(rng.choices(WORDS, k=rng.randrange(10))), rng.choice(numbers)
    if kind.name in ("mixed", "adaptive"):
        fields = [("text", text), ("plan", rng.choice(WORDS[:3])), ("é" * 128, number)]
        return dict(rng.sample(fields, rng.randrange(4)))
    if kind.name in ("gaussian", "categorical"):
        return {rng.choice("mn"): number}
    return rng.choice([text, {rng.choice(WORDS[:4]): rng.choice(WEIGHTS)}])


def files_of_a_life(seed, calls=60):
    """Yield a model file after every few calls. Deltas are applied along the way."""
    rng = random.Random(seed)
    kind = rng.choice([*ALL_MODELS, ALL_MODELS[0]])
    settings = _settings(rng, kind)
    weights, numbers, labels = (rng.sample(each, 4) for each in (WEIGHTS, NUMBERS, LABELS))
    model, other, learned = kind(**settings), kind(**settings), []
    for call in range(1, calls + 1):
        x, y, w = _message(rng, kind, numbers), rng.choice(labels), rng.choice(weights)
        t, draw = rng.choice(TIMES), rng.random()
        if draw < 0.6:
            model.learn_one(x, y, w, t=t)
            learned.append((x, y, w))
        elif draw < 0.85 and learned:
            # Sometimes a message that was never learned, which a model cannot always tell.
            taken = learned.pop(rng.randrange(len(learned)))
            with suppress(ValueError):
                model.unlearn_one(x if draw < 0.65 else taken[0], *taken[1:], t=t)
        elif draw < 0.9:
            model, other = other.merge(model), model
        elif draw < 0.92:
            model.rename_classes({y: rng.choice(labels)})
        elif draw < 0.94:
            model = loads(model.to_bytes())
        elif draw < 0.96:
            _stream(rng, model, other, weights, numbers)
        if call % 10 == 0:
            yield model.to_bytes()


def _stream(rng, model, follower, weights, numbers):
    """Feed a model late labels that change their meaning, and pass its delta to `follower`."""
    shares = rng.random() < 0.3
    delay = Span(rng.choice([1, 30]), False) if rng.random() < 0.5 else None
    learner = Learner(model, StreamOptions(weight="w"), delay=delay, share=shares)
    stream = []
    for index in range(rng.choice([5, 400])):
        side = rng.randrange(2)
        stream.append(
            {
                "text": f"a {side}",
                "n": rng.choice(numbers),
                "w": rng.choice(weights) if rng.random() < 0.05 else 1,
                "ts": 1.7e9 + index,
                "label": "ab"[side ^ (index > 300)],
            }
        )
    learner.process(batch_of(stream))
    if shares and (delta := learner.delta.take()):
        apply_delta(follower, delta)
