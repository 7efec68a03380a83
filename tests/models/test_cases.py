"""Worked examples, and inputs on which other libraries go wrong."""

import math

import numpy as np
import pytest
from pytest import approx

from streamnb import BernoulliNB, CategoricalNB, ComplementNB, GaussianNB, MixedNB, MultinomialNB
from tests.support.generated import ALL_MODELS, suited, trained
from tests.support.streams import holdings

RED_SQUARE, YELLOW_TRIANGLE = {"颜色": "红", "形状": "正方形"}, {"颜色": "黄", "形状": "三角形"}
FRUIT = [(RED_SQUARE, "A")] * 2 + [(YELLOW_TRIANGLE, "B")] * 3 + [(RED_SQUARE, "B")]
SPORT = [
    (dict.fromkeys(terms.split(), 1), label)
    for terms, label in [
        ("詹姆斯 突破 扣篮", True),
        ("科比 罚球 突破", True),
        ("詹姆斯 唱歌", False),
    ]
]


def gaussian(**classes):
    return trained(GaussianNB(), [({"x": x}, y) for y, values in classes.items() for x in values])


@pytest.mark.parametrize(
    ("x", "alpha", "expected"),
    [
        ({"颜色": "黄"}, 1, 16 / 19),
        ({"颜色": "红", "形状": "三角形"}, 1, 64 / 91),
        ({"颜色": "黄", "形状": "圆形"}, 1, 80 / 101),
        ({"颜色": "红", "形状": "三角形"}, 0, 1),
    ],
)
def test_fruit(x, alpha, expected):
    model = trained(CategoricalNB(alpha=alpha), FRUIT)
    assert model.predict_proba_one(x)["B"] == approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    ("model", "alpha", "expected"),
    [
        (MultinomialNB, 1, 16 / 25),
        (BernoulliNB, 1, 2187 / 4235),
        (ComplementNB, 1, 8 / 17),
        (MultinomialNB, 0, 1),
    ],
)
def test_sport(model, alpha, expected):
    answer = trained(model(alpha=alpha), SPORT).predict_proba_one({"詹姆斯": 1, "罚球": 1})
    assert answer[True] == approx(expected, abs=1e-12)


def test_one_sample_a_class():
    assert gaussian(a=[2], b=[9]).predict_proba_one({"x": 9}) == {"a": 0, "b": 1}


def test_a_class_with_no_spread():
    answer = gaussian(a=[5, 5, 5], b=[1, 8, 12]).predict_proba_one({"x": 5})
    assert answer["a"] == approx(0.999979, abs=1e-6)


@pytest.mark.parametrize(("scale", "shift"), [(1e9, 0), (1, 1e9), (1e-9, 0)])
def test_units_do_not_matter(scale, shift):
    def answer(move):
        model = gaussian(a=map(move, [1, 2, 3]), b=map(move, [7, 8, 9]))
        return [math.log(model.predict_proba_one({"x": move(x)})["a"]) for x in (5.2, 8)]

    assert answer(lambda x: x * scale + shift) == approx(answer(lambda x: x), rel=1e-5)


def test_a_constant_field_leaves_the_prior():
    for x in 4, 5:
        assert gaussian(a=[4, 4], b=[4]).predict_proba_one({"x": x})["a"] == approx(2 / 3)


def test_variance_does_not_depend_on_batching():
    rows, labels = np.array([[1, 2], [3, 4], [0, 2e5]]), ["a", "b", "b"]
    whole, split = GaussianNB(), GaussianNB()
    whole.learn_many(rows, labels)
    split.learn_many(rows[:2], labels[:2])
    split.learn_many(rows[2:], labels[2:])
    assert holdings(whole) == holdings(split)
    assert holdings(whole)["0", 3, "b", "m2"] == 4.5


def test_an_epoch_field_does_not_drown_the_others():
    def accuracy(extra):
        pairs = [(x | extra(i), y) for i, (x, y) in enumerate(suited(GaussianNB, 3000, classes=2))]
        model = trained(GaussianNB(), pairs[::2])
        return np.mean([model.predict_one(x) == y for x, y in pairs[1::2]])

    assert accuracy(lambda i: {"at": 1.7e12 + 6e4 * i}) == approx(accuracy(lambda i: {}), abs=0.02)


@pytest.mark.parametrize("missing", [None, math.nan])
def test_a_missing_number_is_skipped(missing):
    with_gap = trained(GaussianNB(), [({"x": 1, "y": missing, "z": 2}, "a")])
    assert holdings(with_gap) == holdings(trained(GaussianNB(), [({"x": 1, "z": 2}, "a")]))


@pytest.mark.parametrize(
    ("model", "bad"),
    [
        (GaussianNB, math.inf),
        (GaussianNB, 1e200),
        (MixedNB, -math.inf),
        (MixedNB, 10**400),
        (MultinomialNB, math.nan),
        (MultinomialNB, -1),
        (BernoulliNB, math.inf),
        (ComplementNB, -0.5),
    ],
)
def test_a_bad_number_changes_nothing(model, bad):
    model = trained(model(), [({"x": 1}, "a")])
    before = model.to_bytes()
    with pytest.raises(ValueError, match="'y' is"):
        model.learn_one({"x": 2, "y": bad}, "b")
    with pytest.raises(ValueError, match="row 1: 'y' is"):
        model.learn_many([{"x": 2}, {"y": bad}], ["b", "b"])
    assert model.to_bytes() == before


@pytest.mark.parametrize(("y", "w"), [(None, 1), (math.nan, 1), ("a", -1), ("a", math.nan)])
def test_a_bad_label_or_weight_changes_nothing(y, w):
    model = MultinomialNB()
    with pytest.raises(ValueError, match=r"label|weight"):
        model.learn_one("hello", y, w)
    with pytest.raises(ValueError, match=r"label|weight"):
        model.learn_many(["hello", "hello"], ["a", y], [1, w])
    assert model.to_bytes() == MultinomialNB().to_bytes()


@pytest.mark.parametrize("model", ALL_MODELS)
def test_a_class_first_seen_late_is_added(model):
    model = trained(model(), suited(model, 100, classes=2))
    model.learn_one(suited(model, 1)[0][0], "late")
    assert model.classes_ == ["c0", "c1", "late"]
    assert model.class_counts["late"] == 1


def test_unknown_words_are_dropped():
    pairs = [("invoice paid thanks team meeting", "ok")] * 9 + [("prize claim", "junk")]
    model = trained(MultinomialNB(), pairs)
    assert model.predict_proba_one("invoice v w x y z")["junk"] == approx(0.0603, abs=5e-5)
    assert model.predict_proba_one("v w x y z")["junk"] == approx(0.1)


@pytest.mark.parametrize("model", [MultinomialNB, BernoulliNB, ComplementNB, MixedNB])
@pytest.mark.parametrize("empty", ["", {}, "! ?"])
def test_a_first_message_with_no_terms(model, empty):
    model = trained(model(), [(empty, "a")])
    assert model.predict_proba_one("anything here") == {"a": 1}
    trained(model, [("big prize", "b"), ("thanks all", "a")] * 3)
    assert model.predict_one("big prize") == "b"


@pytest.mark.parametrize("model", [MultinomialNB, BernoulliNB])
def test_every_class_impossible_gives_the_prior(model):
    model = trained(model(alpha=0), [("x", "a"), ("x", "a"), ("y", "b")])
    assert model.predict_proba_one("x y") == approx({"a": 2 / 3, "b": 1 / 3})
    assert model.predict_proba_one("x") == {"a": 1, "b": 0}


def test_labels_come_back_as_given():
    model = MultinomialNB()
    model.learn_one("yes", 1)
    model.learn_many(["no", "yes"], np.array([0, 1]))
    assert model.class_counts == {1: 2, 0: 1}
    assert model.predict_many(["no", "yes"]).tolist() == [0, 1]


@pytest.mark.parametrize("model", ALL_MODELS)
def test_predicting_changes_nothing(model):
    model = trained(model(), suited(model, 50))
    before, size = model.to_bytes(), model._raw_memory_usage
    for index in range(1000):
        model.predict_proba_one({f"new{index}": index, f"text{index}": f"word{index} x"})
    assert (model.to_bytes(), model._raw_memory_usage) == (before, size)


@pytest.mark.parametrize(
    ("x", "y", "w"), [("a b", "no", 1), ("a b", "y", 2), ("a a", "y", 1), ("a z", "y", 1)]
)
def test_unlearning_too_much_changes_nothing(x, y, w):
    model = trained(MultinomialNB(), [("a b", "y"), ("z", "n")])
    before = model.to_bytes()
    with pytest.raises(ValueError, match="cannot unlearn"):
        model.unlearn_one(x, y, w)
    assert model.to_bytes() == before


def test_inexact_unlearning_stops_at_zero():
    model = trained(MultinomialNB(weighting="tfidf"), [("a b", "y"), ("a c", "y"), ("z", "n")])
    model.unlearn_one("b b b b unseen", "y")
    assert min(holdings(model).values()) >= 0
    assert model.n_terms == 3


def test_a_field_keeps_statistics_for_each_kind():
    pairs = [({"x": 1}, "a"), ({"x": "one"}, "b"), ({"x": True}, "b")]
    kinds = {field.kind for field in trained(MixedNB(), pairs).fields}
    assert kinds == {"number", "text", "category"}
    assert holdings(trained(MixedNB(), pairs)) == holdings(trained(MixedNB(), pairs[::-1]))


def test_nested_keys_and_arrays():
    model = trained(MixedNB(), [({"user": {"country": "SE"}, "tags": ["a", "b", "a"]}, "y")])
    assert [field.name for field in model.fields] == ["user.country", "tags"]
    assert holdings(model)["tags", 1, "a", "y", ""] == 2


def test_declarations_override_kinds():
    settings = {"categorical": "zip", "numeric": ["size"], "ignore": ["user"]}
    x = {"zip": 10115, "size": " 2.5", "user": {"name": "x"}, "note": "two words"}
    kinds = {field.name: field.kind for field in trained(MixedNB(**settings), [(x, "y")]).fields}
    assert kinds == {"zip": "category", "size": "number", "note": "text"}
    only = trained(MixedNB(text="user.name", only=True), [(x, "y")])
    assert [field.name for field in only.fields] == ["user.name"]
    with pytest.raises(ValueError, match="'size' is declared numeric, but is 'big'"):
        MixedNB(**settings).learn_one({"size": "big"}, "y")


@pytest.mark.parametrize("marker", ["", "?", " NA ", "null", "-", "#DIV/0!"])
def test_a_numeric_field_has_the_same_missing_values_as_a_table(marker):
    model = trained(MixedNB(numeric="size"), [({"size": marker, "note": "a"}, "y")])
    assert [field.name for field in model.fields] == ["note"]


def test_a_category_is_the_same_however_it_is_typed():
    values = [7, 7.0, "7", -3, "-3", 2.5, "2.5", True, "true", 2**63 - 1, str(2**63 - 1)]
    assert trained(CategoricalNB(), [({"x": value}, "y") for value in values]).n_terms == 5


def test_plain_text_goes_to_the_only_text_field():
    model = trained(MultinomialNB(), [({"body": "claim prize"}, "junk"), ({"body": "hi"}, "ok")])
    assert model.predict_proba_one("prize") == model.predict_proba_one({"body": "prize"})
    assert model.predict_one({"hi": 1}) == "ok"


def test_deep_nesting_is_refused():
    x = {"a": 1}
    for _ in range(5000):
        x = {"a": x}
    with pytest.raises(ValueError, match="nested more than 32"):
        MixedNB().learn_one(x, "y")
