"""Operations to interrupt, and the check that a model is whole afterwards."""

import faulthandler
import logging
import random
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property
from unittest import mock

import numpy as np
from pytest import approx

import streamnb
from streamnb.models.catalog import MODELS
from tests.support.generated import suited, trained
from tests.support.streams import holdings

HANG_SECONDS = 120
"""Long enough for kernels to be compiled."""


def in_small_pieces():
    """Have even a small batch shared among threads."""
    return (
        mock.patch("streamnb.inputs.batches._PIECE_ROWS", 4),
        mock.patch("streamnb.inputs.matrices._PIECE_VALUES", 24),
        mock.patch("streamnb.engine.bulk._cores", lambda: 3),
    )


@dataclass
class Operation:
    """`do(model, first, last)` takes some of `steps`, each of which is all or nothing."""

    name: str
    start: Callable
    do: Callable
    steps: int = 1
    _after: dict = field(default_factory=dict)

    def run(self, model):
        self.do(model, 0, self.steps)

    def after(self, steps):
        """Return the contents of a model that has taken this many steps."""
        if steps not in self._after:
            model = self.start()
            if steps:
                self.do(model, 0, steps)
            self._after[steps] = contents(model)
        return self._after[steps]

    @cached_property
    def questions(self):
        return [x for x, _ in suited(type(self.start()), 3, seed=99)]

    @cached_property
    def _learned_before(self):
        return self.start().learned

    def check(self, model):
        """Assert that an interrupted model is whole, and that it can go on."""
        loaded = streamnb.loads(model.to_bytes())
        for x in self.questions:
            assert model.predict_proba_one(x) == approx(loaded.predict_proba_one(x), abs=1e-9)
        held = contents(model)
        assert held == contents(loaded)
        if self.steps > 1:
            done = abs(model.learned - self._learned_before)
        else:
            done = int(held != self.after(0))
        assert held == self.after(done)
        if done < self.steps:
            self.do(model, done, self.steps)
        assert contents(model) == self.after(self.steps)
        table = model.predict_proba_many(self.questions)
        assert table.sum(axis=1) == approx(1)


def contents(model):
    return model.class_counts, holdings(model)


def _one_by_one(method, pairs):
    def do(model, first, last):
        for x, y in pairs[first:last]:
            getattr(model, method)(x, y)

    return do


def _widening(model_class):
    """Messages that outgrow every array of a new model, in turn."""
    value = {"gaussian": 1.5, "categorical": "v"}.get(model_class.name, "some words")
    pairs = suited(model_class, 14, classes=12)
    pairs[3] = ({f"field {index} {'n' * 200}": value for index in range(90)}, "wide")
    many = [f"long{index:020}" for index in range(1100)]
    if model_class.name != "gaussian":
        pairs[9] = ({"text": many if model_class.name == "categorical" else " ".join(many)}, "c0")
    return [*pairs, ({"text": "cafe\u0301 \u13a0", "amount": 1}, "marks")]


def _drifting(model_class):
    """An AdaptiveNB just before a burst of wrong labels, and the messages that then come."""
    pairs = suited(model_class, 750)
    burst = [(x, f"c{(int(y[1]) + 1) % 3}") for x, y in pairs[600:630]]
    model, rest = trained(model_class(), pairs[:600]), burst + pairs[630:]
    return Operation("drift", model.copy, lambda m, a, b: trained(m, rest[a:b]), len(rest))


@cache
def operations(name):
    """Return what is worth interrupting in one kind of model."""
    model_class = MODELS[name]
    pairs, widening = suited(model_class, 40, classes=5), _widening(model_class)
    model, other = trained(model_class(), pairs), trained(model_class(), widening)
    capped = trained(model_class(max_terms=12), pairs[:2])
    rows = [x for x, _ in pairs] * 2
    matrix, labels = np.random.default_rng(0).poisson(2, (40, 6)), np.arange(40) % 10
    found = [
        Operation("learn_one", model_class, _one_by_one("learn_one", widening), len(widening)),
        Operation("learn_many", model_class, lambda m, a, b: trained(m, widening[a:b]), 15),
        Operation(
            "matrix", model_class, lambda m, a, b: m.learn_many(matrix[a:b], labels[a:b]), 40
        ),
        Operation("evict", capped.copy, _one_by_one("learn_one", widening[7:11]), 4),
        Operation("unlearn", model.copy, _one_by_one("unlearn_one", pairs[:3]), 3),
        Operation("merge", model.copy, lambda m, *_: m.merge(other)),
        Operation("rename", model.copy, lambda m, *_: m.rename_classes({"c0": "c1"})),
        Operation("predict_many", model.copy, lambda m, *_: m.predict_proba_many(rows)),
        Operation("explain", other.copy, lambda m, *_: m.explain_one(widening[3][0])),
    ]
    return [*found, _drifting(model_class)] if name == "adaptive" else found


def interrupt_at_random(seed):
    """Send one operation real signals until one interrupts it, and check the model."""
    rng = random.Random(seed)
    operation = rng.choice(operations(list(MODELS)[seed % len(MODELS)]))
    operation.after(operation.steps)
    model, started = operation.start(), time.perf_counter()
    operation.run(model)
    seconds = time.perf_counter() - started
    while True:
        model = operation.start()
        try:
            signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-6, seconds))
            operation.run(model)
            signal.setitimer(signal.ITIMER_REAL, 0)
        except KeyboardInterrupt:
            return operation.check(model)
        seconds *= 0.9


def main(first, last):
    """Print a line for each seed. A hang ends the process with status 1."""
    logging.disable(logging.WARNING)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for patch in in_small_pieces():
        patch.start()
    for seed in range(first, last):
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        try:
            interrupt_at_random(seed)
            print("whole", flush=True)
        except Exception as error:
            print(f"broken at seed {seed}: {error!r:.200}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
