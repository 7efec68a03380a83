"""Unlearning gives back the model from before, whatever came between."""

import numpy as np
import pytest
from pytest import approx

from streamnb import AdaptiveNB, BernoulliNB, GaussianNB, MixedNB, MultinomialNB, loads
from streamnb.consumers.pipeline.learner import Learner
from streamnb.errors import ModelFileError
from streamnb.inputs.limits import field_limit
from streamnb.kernels.tables.layout import MAX_CLASSES
from streamnb.models.delta import apply_delta
from streamnb.persistence import model_file
from tests.support.generated import TEXTBOOK, suited, trained
from tests.support.streams import feed, holdings


def two_bells(count=400, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=count)
    values = rng.normal(3 * labels, 1 + labels / 4).tolist()
    return [({"v": value}, "ab"[label]) for value, label in zip(values, labels, strict=True)]


def accuracy(model):
    return np.mean([model.predict_one(x) == y for x, y in two_bells(seed=9)])


@pytest.mark.parametrize("model", [GaussianNB, MixedNB])
@pytest.mark.parametrize("outliers", [[1e5], [1.7e9], [-1e100], [1.7e9, 1.8e9], [1e9, 1e50]])
@pytest.mark.parametrize("order", [list, reversed])
def test_outliers_leave_no_trace(model, outliers, order):
    before, after = two_bells(), two_bells(seed=1)
    corrected = trained(model(), before + [({"v": value}, "a") for value in outliers] + after)
    corrected = loads(corrected.to_bytes())
    for value in order(outliers):
        corrected.unlearn_one({"v": value}, "a")
    clean = trained(model(), before + after)
    assert holdings(corrected) == approx(holdings(clean), rel=1e-9)
    assert corrected.predict_proba_one({"v": 1.5}) == approx(clean.predict_proba_one({"v": 1.5}))


@pytest.mark.parametrize("model", [MixedNB, AdaptiveNB])
@pytest.mark.parametrize("outlier", [1.7e9, 1e100])
def test_a_variance_that_is_lost_is_estimated_and_reported(model, outlier, caplog):
    model = trained(model(), [({"v": outlier}, "a"), *two_bells()])
    model.unlearn_one({"v": outlier}, "a")
    assert "'v' that was unlearned was so far from the rest" in caplog.text
    if outlier < 1e100:  # Beyond that the mean is lost too, and has to be learned again.
        assert holdings(model)["v", 3, "a", "mean"] == approx(0, abs=0.2)
    assert holdings(model)["v", 3, "a", "m2"] / model.class_counts["a"] == approx(1.5, rel=0.3)


@pytest.mark.parametrize("place", [0, 6, 300])
def test_an_outlier_leaves_the_adaptive_model(place):
    pairs = two_bells()
    model = trained(AdaptiveNB(), [*pairs[:place], ({"v": 1.7e9}, "a"), *pairs[place:]])
    model.unlearn_one({"v": 1.7e9}, "a")
    assert model.snapshot().fields.pooled["m2"].max() < 10 * len(pairs)
    assert accuracy(trained(model, two_bells(seed=1))) > 0.87


def test_an_outlier_leaves_a_model_that_forgets():
    model = trained(MixedNB(half_life=1000), [*two_bells(), ({"v": 1.7e9}, "a")])
    model.unlearn_one({"v": 1.7e9}, "a")
    assert accuracy(model) > 0.88


def test_a_corrected_outlier_leaves_its_first_class_in_a_whole_group(tmp_path):
    messages = [{"id": at, "ts": 1, **x, "label": y} for at, (x, y) in enumerate(two_bells())]
    outlier = {"id": "x", "ts": 1, "v": 1.7e9, "label": "a"}
    learner, other = Learner(MixedNB(), waiting=tmp_path, share=True), MixedNB()
    for batch in messages, [outlier], [{"id": "x", "ts": 2, "label": "odd", "_late": True}]:
        feed(learner, batch)
        apply_delta(other, learner.delta.take())
    learner.close()
    expected = holdings(trained(MixedNB(), [*two_bells(), ({"v": 1.7e9}, "odd")]))
    assert holdings(learner.model) == approx(expected)
    assert holdings(other) == approx(expected)


@pytest.mark.parametrize(
    "entry", [[9, 0, 1, 0, 0], [1, 0, 1, 0, -1], [1, 0, 1, float("nan"), 0], [1]]
)
def test_damaged_inliers_are_refused(entry):
    model = trained(MixedNB(), two_bells())
    contents = model_file.Contents(model.name, model.settings, {}, model.snapshot())
    contents.snapshot.progress["inliers"] = [entry]
    with pytest.raises(ModelFileError, match="damaged"):
        loads(b"".join(model_file.encode(contents)))


@pytest.mark.parametrize("model", TEXTBOOK)
def test_a_huge_whole_weight_is_unlearned_exactly(model):
    pairs = suited(model, 30)
    corrected = trained(model(), pairs)
    corrected.learn_one(*pairs[0], w=1e12)
    corrected.unlearn_one(*pairs[0], w=1e12)
    assert holdings(corrected) == approx(holdings(trained(model(), pairs)))


@pytest.mark.parametrize("weights", [(1, 1e18), (1e18, 1), (1e-18, 1), (1, 1e-18)])
def test_a_class_outlives_a_far_heavier_message(weights):
    model = GaussianNB()
    model.learn_many([{"v": w} for w in weights], ["a", "a"], weights)
    model.unlearn_one({"v": max(weights)}, "a", max(weights))
    assert model.class_counts == {"a": 1}
    assert holdings(model)["v", 3, "a", "mean"] == min(weights)


def test_a_class_is_counted_for_as_long_as_it_has_weight():
    model = MultinomialNB()
    model.learn_one("x", "a", w=3)
    model.unlearn_one("x", "a")
    assert (model.class_counts, model.classes_) == ({"a": 1}, ["a"])
    model.unlearn_one("x", "a", w=2)
    assert (model.class_counts, model.classes_) == ({}, [])


@pytest.mark.parametrize(
    "updates",
    [
        [(-1.5, "a", 1e-300), (0, "b", 1e18), (0, "c", 1e-18), (1, "a", 1)],
        [(1e-140, "a", 1), (0, "b", 1e18), (1, "a", 1), (3, "b", 1)],
    ],
)
def test_a_vanishing_variance_leaves_valid_probabilities(updates):
    model = AdaptiveNB()
    for value, y, w in updates:
        model.learn_one({"v": value}, y, w)
        assert sum(model.predict_proba_one({"v": -1.5}).values()) == approx(1)


def test_a_term_that_has_gone_has_no_documents():
    model = trained(MultinomialNB(weighting="tfidf"), [("a b", "y"), ("a", "y"), ("b c", "n")])
    model.unlearn_one("a a a a", "y")
    loaded = loads(model.to_bytes())
    for each in model, loaded:
        each.learn_one("a b", "n")
    assert holdings(model) == holdings(loaded)


@pytest.mark.parametrize("model", [MultinomialNB, BernoulliNB, MixedNB, AdaptiveNB])
@pytest.mark.parametrize("later", [{"subject": "big prize"}, {"text": "big win", "note": "a b"}])
def test_plain_text_is_unlearned_from_where_it_went(model, later):
    first, rest = ({"body": "hello there"}, "a"), [(later, "a")]
    corrected = loads(trained(model(), [first, ("big prize", "a"), *rest]).to_bytes())
    corrected.unlearn_one("big prize", "a")
    assert holdings(corrected) == approx(holdings(trained(model(), [first, *rest])))


def test_an_unlearned_text_field_no_longer_diverts_plain_text():
    model = trained(MultinomialNB(), [({"body": "prize"}, "junk"), ({"body": "hi"}, "ok")])
    before = model.predict_proba_one("prize")
    model.learn_one({"subject": "x"}, "ok")
    model.unlearn_one({"subject": "x"}, "ok")
    assert model.predict_proba_one("prize") == before
    assert loads(model.to_bytes()).predict_proba_one("prize") == before
    model.learn_one({"subject": "x"}, "ok")
    assert model.predict_proba_one("prize") == model.predict_proba_one({"text": "prize"})


@pytest.fixture(scope="module")
def emptied():
    """The file of a model that has had as many classes as it may, and has one left."""
    model = trained(MultinomialNB(), [("x", label) for label in range(MAX_CLASSES)])
    for label in range(1, MAX_CLASSES):
        model.unlearn_one("x", label)
    return model.to_bytes()


@pytest.mark.parametrize(
    "add",
    [
        lambda model: model.learn_one("y", "new"),
        lambda model: model.learn_many(["y"], ["new"]),
        lambda model: model.merge(trained(MultinomialNB(), [("y", "new")])),
    ],
)
def test_unlearned_classes_make_way(emptied, add):
    model = loads(emptied)
    add(model)
    assert holdings(model) == holdings(trained(MultinomialNB(), [("x", 0), ("y", "new")]))


def test_another_models_unlearned_classes_take_no_room(emptied):
    model = trained(MultinomialNB(), [("y", "new")]).merge(loads(emptied))
    assert model.class_counts == {"new": 1, 0: 1}


def test_class_numbers_stay_while_a_stream_feeds_the_model(emptied):
    learner = Learner(loads(emptied))
    with pytest.raises(ValueError, match="10,000 classes"):
        learner.model.learn_one("y", "new")


def test_unlearned_fields_make_way():
    model = trained(GaussianNB(), [({"v": label}, label) for label in range(2000)])
    for prefix in "abc":
        x = {f"{prefix}{index}": 1 for index in range(field_limit(2000) - 10)}
        model.learn_one(x, 0)
        assert len(model.fields) == len(x) + 1
        model.unlearn_one(x, 0)
    assert [field.name for field in model.fields] == ["v"]
