"""However the same messages reach a model, it ends up the same."""

import itertools
import pickle
import threading

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from streamnb import BernoulliNB, MixedNB, MultinomialNB, loads
from streamnb.errors import SettingsError
from streamnb.support.packing import pack
from tests.support.generated import ALL_MODELS, TEXTBOOK, suited, trained
from tests.support.streams import holdings

SIZE = 80
seeds = st.integers(0, 1000)
cuts = st.lists(st.integers(0, SIZE), max_size=5).map(lambda inner: [0, *sorted(inner), SIZE])
hard_settings = st.sampled_from([{}, {"half_life": 15}, {"max_terms": 30}])


def answers(model, seed=5000):
    return model.predict_proba_many([x for x, _ in suited(type(model), 10, seed)])


def assert_alike(left, right):
    assert holdings(left) == approx(holdings(right), rel=1e-9, abs=1e-9)
    assert (left.n_terms, left.classes_) == (right.n_terms, right.classes_)
    np.testing.assert_allclose(answers(left), answers(right), atol=1e-7)


@pytest.mark.parametrize("model", ALL_MODELS)
@given(seeds, cuts, hard_settings)
def test_any_batching(model, seed, cuts, settings):
    pairs, one_by_one, batched = suited(model, SIZE, seed), model(**settings), model(**settings)
    for x, y in pairs:
        one_by_one.predict_one(x)
        one_by_one.learn_one(x, y)
    for start, end in itertools.pairwise(cuts):
        trained(batched, pairs[start:end])
    assert batched.to_bytes() == one_by_one.to_bytes()


@pytest.mark.parametrize("model", TEXTBOOK)
@given(seeds, cuts)
def test_merged_shards(model, seed, cuts):
    pairs, merged = suited(model, SIZE, seed), model()
    for start, end in reversed(list(itertools.pairwise(cuts))):
        merged.merge(trained(model(), pairs[start:end]))
    assert_alike(merged, trained(model(), pairs))


@pytest.mark.parametrize("model", TEXTBOOK)
@given(seeds, st.sets(st.integers(0, SIZE - 1), max_size=SIZE - 20))
def test_learn_then_unlearn(model, seed, unwanted):
    pairs = suited(model, SIZE, seed)
    pairs = [
        (x, "mistake" if i in unwanted and i % 3 == 0 else y) for i, (x, y) in enumerate(pairs)
    ]
    corrected = trained(model(), pairs)
    for index in unwanted:
        corrected.unlearn_one(*pairs[index])
    assert_alike(corrected, trained(model(), [p for i, p in enumerate(pairs) if i not in unwanted]))


@pytest.mark.parametrize("model", ALL_MODELS)
@given(seeds, cuts, hard_settings, st.sampled_from(["file", "pickle", "copy"]))
def test_save_then_resume(model, seed, cuts, settings, way):
    pairs, resumed = suited(model, SIZE, seed), model(**settings)
    for start, end in itertools.pairwise(cuts):
        spare = resumed.spare()
        trained(resumed, pairs[start:end])
        if way == "copy":
            resumed = resumed.copy(spare)
        else:
            resumed = (
                loads(resumed.to_bytes()) if way == "file" else pickle.loads(pickle.dumps(resumed))
            )
    uninterrupted = trained(model(**settings), pairs)
    assert resumed.to_bytes() == uninterrupted.to_bytes()
    np.testing.assert_allclose(answers(resumed), answers(uninterrupted), atol=1e-10)


@pytest.mark.parametrize("model", TEXTBOOK)
def test_a_weight_of_two_is_the_message_twice(model):
    pairs, weighted = suited(model, SIZE), model()
    weighted.learn_many([x for x, _ in pairs], [y for _, y in pairs], w=2)
    np.testing.assert_allclose(answers(weighted), answers(trained(model(), pairs * 2)), atol=1e-9)


def test_unlearning_everything_leaves_nothing():
    model = BernoulliNB()
    for index in range(5000):
        model.learn_one(f"word{index} common", "a")
        model.unlearn_one(f"word{index} common", "a")
    assert (model.n_terms, model.classes_, model.predict_proba_one("common")) == (0, [], {})
    assert model._raw_memory_usage < 2 * BernoulliNB()._raw_memory_usage


def test_models_that_differ_do_not_merge():
    with pytest.raises(SettingsError, match="ngrams 1 against 2"):
        MultinomialNB().merge(MultinomialNB(ngrams=2))
    with pytest.raises(SettingsError, match="multinomial against bernoulli"):
        MultinomialNB().merge(BernoulliNB())


def test_a_reader_thread_never_sees_half_an_update():
    model, seen = MultinomialNB(), set()
    text = " ".join(f"w{index}" for index in range(500))

    def learn():
        for _ in range(300):
            model.learn_many([text, text], ["a", "b"])

    learner = threading.Thread(target=learn)
    learner.start()
    while learner.is_alive() or not seen:
        seen.update(model.predict_proba_one(text).values())
    assert seen == {0.5}


scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.text()
scalars |= st.floats(-1e100, 1e100) | st.binary()
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner))


@given(st.lists(values, max_size=20))
def test_the_kernels_step_through_any_message(items):
    reader = MixedNB().stream_parser(["x"], ignore=[])
    batch = [{"before": item, "x": item, "after": 1} for item in items]
    bad = reader.read(pack(batch))
    good = [row for row in range(len(items)) if row not in bad]
    assert all("name is over" in reason for reason in bad.values())
    assert reader.picked("x").decoded(good) == msgspec.msgpack.decode(
        pack([items[row] for row in good])
    )


@given(st.integers(-(2**63), 2**64 - 1) | st.floats(-1e100, 1e100))
def test_the_kernels_read_any_number(number):
    model = trained(MixedNB(), [({"x": number}, "y")])
    assert holdings(model)["x", 3, "y", "mean"] == approx(number, rel=1e-15)
