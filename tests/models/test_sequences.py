"""Any sequence of learning, unlearning, merging, renaming, eviction and reloading leaves a sound
model. Where results are exact, they are those of a plain list of what was learned.

`SEQUENCES=400 pytest tests/models/test_sequences.py` runs that many for each model, at random.
"""

import math
import os
import pickle
from collections import Counter, defaultdict
from fractions import Fraction

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from pytest import approx

from streamnb import loads
from streamnb.kernels.parsing.cells import CATEGORY, NUMBER, PRIOR, TEXT
from tests.support.generated import ALL_MODELS
from tests.support.streams import holdings

SEQUENCES = int(os.environ.get("SEQUENCES", 0))
WORDS = "abcdefgh"
ORDINARY_WEIGHTS, EXTREME_WEIGHTS = [1, 2, 7], [1e-300, 1e-18, 1e-6, 0.1, 1e6, 1e12, 1e18]
ORDINARY_VALUES, EXTREME_VALUES = [-1.5, 0.0, 0.25, 1.0, 3.0], [-1e100, 1e-300, 1e-9, 1.7e9, 1e100]
SETTINGS = [{}] * 5 + [{"half_life": 3}, {"max_terms": 6}, {"prior": "uniform"}, {"alpha": 0}]
SETTINGS += [{"weighting": "tfidf"}, {"half_life": 0.01}]

labels = st.sampled_from([f"c{number}" for number in range(7)])
words = st.lists(st.sampled_from(WORDS), min_size=2, max_size=5)
updates = st.tuples(words, st.integers(0, 9), labels, st.integers(0, 9))
QUESTIONS = [(["a", "b"], 0), (["c", "c", "h", "unknown"], 4), (["d", "e"], 8), (["f", "g"], 9)]


class Sequences(RuleBasedStateMachine):
    def __init__(self, model_class):
        super().__init__()
        self.model_class, self.learned = model_class, []

    @initialize(chosen=st.sampled_from(SETTINGS), weights=st.booleans(), values=st.booleans())
    def start(self, chosen, weights, values):
        usable = chosen.keys() <= self.model_class().parameters.keys()
        refused = [("adaptive", {"alpha": 0}), ("bernoulli", {"weighting": "tfidf"})]
        self.settings = chosen if usable and (self.model_class.name, chosen) not in refused else {}
        self.model = self.model_class(**self.settings)
        self.weights = ORDINARY_WEIGHTS + EXTREME_WEIGHTS * weights
        self.values = ORDINARY_VALUES + EXTREME_VALUES * values
        self.keeps_weights = not (weights or "half_life" in self.settings)
        self.is_exact = self.keeps_weights and not values and self.model_class.name != "adaptive"
        self.is_exact &= not self.settings.keys() & {"max_terms", "weighting"}

    def message(self, words, value):
        value, name = self.values[value % len(self.values)], self.model_class.name
        if name in ("multinomial", "bernoulli", "complement") and len(words) == 2:
            return {words[0]: min(abs(value), 1e18) if abs(value) not in (0.25, 1.5) else 2}
        fields = {"text": " ".join(words), "kind": words[0] == "a", "size": value}
        used = {"gaussian": ["size"], "categorical": ["kind"], "mixed": fields, "adaptive": fields}
        return {field: fields[field] for field in used.get(name, ["text"])}

    def prepared(self, updates):
        return [
            (self.message(words, value), y, self.weights[weight % len(self.weights)])
            for words, value, y, weight in updates
        ]

    @rule(updates=st.lists(updates, min_size=1, max_size=6), together=st.booleans())
    def learn(self, updates, together):
        updates = self.prepared(updates)
        if together:
            self.model.learn_many(*map(list, zip(*updates, strict=True)))
        for update in [] if together else updates:
            self.model.learn_one(*update)
        self.learned += updates

    @precondition(lambda self: self.learned)
    @rule(places=st.lists(st.integers(0, 99), min_size=1, max_size=4))
    def unlearn(self, places):
        for place in places[: len(self.learned)]:
            update, before = self.learned[place % len(self.learned)], holdings(self.model)
            try:
                self.model.unlearn_one(*update)
                self.learned.remove(update)
            except ValueError:
                assert not self.is_exact
                assert holdings(self.model) == before

    @rule(updates=st.lists(updates, max_size=5))
    def merge(self, updates):
        other, updates = self.model_class(**self.settings), self.prepared(updates)
        for update in updates:
            other.learn_one(*update)
        self.model.merge(other)
        self.learned += updates

    @rule(old=labels, new=labels)
    def rename(self, old, new):
        self.model.rename_classes({old: new})
        self.learned = [(x, new if y == old else y, w) for x, y, w in self.learned]

    @precondition(lambda self: len(self.learned) > 8)
    @rule(cap=st.integers(1, 12))
    def evict(self, cap):
        self.is_exact &= self.model.n_terms <= cap
        smaller = self.model.adjusted(max_terms=cap)
        assert smaller.n_terms <= cap
        self.model = smaller.adjusted(max_terms=self.model.max_terms)

    @rule(
        way=st.sampled_from(
            [lambda m: loads(m.to_bytes()), lambda m: pickle.loads(pickle.dumps(m))]
        )
    )
    def reload(self, way):
        self.model = way(self.model)

    def answers(self, model):
        return [model.predict_proba_one(self.message(*question)) for question in QUESTIONS]

    @invariant()
    def probabilities_are_valid_and_survive_a_reload(self):
        answers, loaded = self.answers(self.model), loads(self.model.to_bytes())
        for answer, again in zip(answers, self.answers(loaded), strict=True):
            assert sorted(answer) == self.model.classes_
            assert all(0 <= chance <= 1 for chance in answer.values())
            assert sum(answer.values()) == approx(1 if answer else 0)
            assert again == approx(answer, abs=1e-6)
        assert holdings(loaded) == holdings(self.model)

    @invariant()
    def classes_are_counted(self):
        counts = self.model.class_counts
        assert self.model.learned == sum(counts.values())
        if "half_life" not in self.settings:
            assert sorted(counts) == self.model.classes_
        if self.keeps_weights:
            assert counts == Counter(y for _, y, _ in self.learned)
        assert all(math.isfinite(value) for value in holdings(self.model).values())

    @precondition(lambda self: self.is_exact)
    @invariant()
    def statistics_are_exact(self):
        held = {key: value for key, value in holdings(self.model).items() if key[-1] != "mass"}
        assert held == approx(expected_holdings(self.model_class.name, self.learned), abs=1e-9)
        fresh = self.model_class(**self.settings)
        for update in self.learned:
            fresh.learn_one(*update)
        for answer, expected in zip(self.answers(self.model), self.answers(fresh), strict=True):
            assert answer == approx(expected, abs=1e-4)


def expected_holdings(name, learned):
    """Work out with dictionaries and fractions what `holdings` should give."""
    held, samples = Counter(), defaultdict(list)
    for x, y, w in learned:
        held["messages", y] += 1
        bag = {key: value for key, value in x.items() if key in WORDS}
        terms = Counter(x["text"].split()) if "text" in x else bag
        samples["", PRIOR, y].append((w, 0))
        if bag or "text" in x:
            samples["text", TEXT, y].append((w, 0))
        for term, count in terms.items():
            if count:
                held["text", TEXT, term, y, ""] += w * (1 if name == "bernoulli" else count)
        if "kind" in x:
            samples["kind", CATEGORY, y].append((w, 0))
            held["kind", CATEGORY, str(x["kind"]).lower(), y, ""] += w
        if "size" in x:
            samples["size", NUMBER, y].append((w, Fraction(x["size"])))
    for key, pairs in samples.items():
        weight = sum(w for w, _ in pairs)
        mean = sum(w * value for w, value in pairs) / weight
        m2 = sum(w * (value - mean) ** 2 for w, value in pairs)
        for total, value in ("weight", weight), ("mean", mean), ("m2", m2):
            held[*key, total] = float(value)
    return dict(held)


@pytest.mark.parametrize("model", ALL_MODELS)
def test_any_sequence(model):
    chosen = settings(
        max_examples=SEQUENCES or 20, stateful_step_count=20, derandomize=not SEQUENCES
    )
    run_state_machine_as_test(lambda: Sequences(model), settings=chosen)
