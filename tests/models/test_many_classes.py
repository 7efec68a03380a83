"""Rows turn dense and back as classes come, and long messages are scored in stretches."""

import numpy as np
import pytest
from pytest import approx
from sklearn import naive_bayes
from sklearn.feature_extraction.text import CountVectorizer

import streamnb
from streamnb import AdaptiveNB, BernoulliNB, ComplementNB, MultinomialNB, loads
from tests.support.streams import holdings

COUNTS = [MultinomialNB, ComplementNB, BernoulliNB]


def stream(classes, seed, size=400):
    """Classes keep arriving to the end. Words are common and rare, and messages up to 300 long."""
    rng = np.random.default_rng(seed)
    labels = [int(rng.integers(1 + at * classes // size)) for at in range(size)]
    ranks = [(3000 ** rng.random(int(300 ** rng.random()))).astype(int) for _ in labels]
    return [" ".join(f"w{rank}" for rank in some) for some in ranks], labels


@pytest.mark.parametrize("classes", [2, 3, 5, 9, 40])
@pytest.mark.parametrize("model", COUNTS)
def test_scikit_learn_agrees(model, classes):
    (texts, labels), ours = stream(classes, classes), model()
    ours.learn_many(texts, labels)
    counts = CountVectorizer().fit_transform(texts)
    theirs = getattr(naive_bayes, model.__name__)().fit(counts, labels)
    expected = theirs.predict_proba(counts)
    np.testing.assert_allclose(ours.predict_proba_many(texts), expected, atol=1e-9)


@pytest.mark.parametrize("settings", [{}, {"half_life": 50}, {"weighting": "count"}])
@pytest.mark.parametrize("classes", [2, 7, 40])
@pytest.mark.parametrize("model", [*COUNTS[:2], AdaptiveNB])
def test_resumed_is_uninterrupted_bit_for_bit(model, classes, settings):
    (texts, labels), whole, resumed = stream(classes, 1), model(**settings), model(**settings)
    whole.learn_many(texts, labels)
    for first in range(0, len(texts), 70):
        resumed = loads(resumed.to_bytes())
        resumed.learn_many(texts[first : first + 70], labels[first : first + 70])
    assert resumed.to_bytes() == whole.to_bytes()
    np.testing.assert_array_equal(
        resumed.predict_proba_many(texts), whole.predict_proba_many(texts)
    )


@pytest.mark.parametrize("model", COUNTS)
def test_unlearning_thins_dense_rows_out_and_learning_fills_them_again(model):
    (texts, labels), ours, expected = stream(40, 2), model(), model()
    ours.learn_many(texts[:300], labels[:300])
    for text, label in zip(texts[20:300], labels[20:300], strict=True):
        ours.unlearn_one(text, label)
    for each in ours, expected:
        each.learn_many(texts[300:], labels[300:])
    expected.learn_many(texts[:20], labels[:20])
    assert holdings(ours) == approx(holdings(expected))
    assert ours.n_terms == expected.n_terms
    np.testing.assert_allclose(
        ours.predict_proba_many(texts), expected.predict_proba_many(texts), atol=1e-9
    )


def test_unlearning_a_term_twice_in_one_message_spoils_no_other_row():
    model, words = streamnb.MixedNB(half_life=1e12), [f"w{number}" for number in range(12)]
    model.learn_many([{}] * 2, ["x", "y"])
    for word in words:
        model.learn_one({"items": [{"text": f"{word} !", "n": 1}]}, "x")
        model.learn_one({"text": word}, "y")
    model.unlearn_one({"items": [{"text": " ".join(words), "n": 1}] * 2}, "x")
    model.learn_one({"new": " ".join(words)}, "x")
    held = {key[2:4]: count for key, count in holdings(model).items() if key[0] == "text"}
    assert [held.get((word, "y")) for word in words] == approx([1] * len(words))


def test_a_product_over_many_fields_neither_overflows_nor_vanishes():
    rng = np.random.default_rng(0)
    labels = np.arange(200) % 2
    rows = rng.normal(labels[:, None] / 50, 1, (200, 400)) * 10.0 ** rng.integers(-40, 40, 400)
    ours = streamnb.GaussianNB(var_smoothing=0)
    ours.learn_many(rows, labels)
    expected = naive_bayes.GaussianNB(var_smoothing=0).fit(rows, labels).predict_proba(rows)
    np.testing.assert_allclose(ours.predict_proba_many(rows), expected, atol=1e-8)
