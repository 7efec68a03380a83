"""Half-lives, the term cap and the other limits."""

import inspect
import logging
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from pytest import approx
from river.drift import ADWIN

from streamnb import AdaptiveNB, BernoulliNB, MixedNB, MultinomialNB, loads
from streamnb.engine.drift import DriftDetector, adwin_class
from streamnb.errors import SettingsError
from tests.support.fresh_python import python
from tests.support.generated import TEXTBOOK, suited, trained
from tests.support.streams import holdings

DAY = 86400


def assert_weighted_like(model, pairs, weights):
    reference, questions = type(model)(), [x for x, _ in pairs[:30]]
    reference.learn_many([x for x, _ in pairs], [y for _, y in pairs], weights)
    np.testing.assert_allclose(
        model.predict_proba_many(questions), reference.predict_proba_many(questions), atol=1e-9
    )


@pytest.mark.parametrize("model", TEXTBOOK)
def test_a_half_life_in_messages(model):
    pairs = suited(model, 300)
    assert_weighted_like(
        trained(model(half_life=40), pairs), pairs, 0.5 ** (np.arange(300)[::-1] / 40)
    )


@pytest.mark.parametrize("model", TEXTBOOK)
def test_a_half_life_in_time_with_late_messages(model):
    pairs, model = suited(model, 300), model(half_life="1d")
    times = 1.7e9 + np.arange(300) * 2000 + np.random.default_rng(0).uniform(0, 9000, 300)
    model.learn_many([x for x, _ in pairs], [y for _, y in pairs], t=times)
    assert_weighted_like(model, pairs, 0.5 ** ((times.max() - times) / DAY))


@pytest.mark.parametrize("stray", [0, 1, 50])
def test_one_timestamp_far_ahead_does_not_erase_the_model(stray):
    model, start = MultinomialNB(half_life=timedelta(days=1)), datetime(2026, 1, 1, tzinfo=UTC)
    for index in range(100):
        model.learn_one("x", "a", t=4e12 if index == stray else start + timedelta(seconds=index))
    assert holdings(model)["", 0, "a", "weight"] == approx(100, abs=1.1)


def test_a_real_gap_is_believed_once_a_second_message_confirms_it():
    model = MultinomialNB(half_life="1d")
    model.learn_many(["x"] * 5, ["old"] * 2 + ["new"] * 3, t=np.array([0, 0, 30, 30, 30]) * DAY)
    assert model.predict_proba_one("")["old"] < 1e-8


def test_a_correction_takes_away_what_is_left_of_the_update():
    model = MultinomialNB(half_life="1d")
    model.learn_many(["x", "x"], ["a", "a"], t=[0, DAY])
    model.unlearn_one("x", "a", w=1, t=0)
    assert holdings(model)["text", 1, "x", "a", ""] == approx(1)


@pytest.mark.parametrize("model", [MixedNB, BernoulliNB])
def test_forgetting_is_as_exact_after_a_trillion_messages(model):
    pairs, young, old = suited(model, 2000), model(half_life=5), model(half_life=5)
    trained(old, pairs)
    old.engine.statistics.state["age"] += 1e12
    questions = [x for x, _ in pairs[:30]]
    np.testing.assert_allclose(
        trained(old, pairs).predict_proba_many(questions),
        trained(young, pairs).predict_proba_many(questions),
        atol=1e-9,
    )


def test_the_cap_keeps_telling_terms_and_flat_memory(caplog):
    model, sizes = MultinomialNB(max_terms=2000), []
    model.learn_many(["refund"] * 50 + ["crash"] * 50, ["billing"] * 50 + ["bug"] * 50)
    for round_ in range(10):
        texts = [f"the new{round_}x{index} other{round_}x{index}" for index in range(2000)]
        model.learn_many(texts, ["billing", "bug"] * 1000)
        sizes.append(model._raw_memory_usage)
        assert model.n_terms <= 2000
    assert max(sizes[5:]) <= max(sizes[:5])
    assert model.predict_many(["refund", "crash"]).tolist() == ["billing", "bug"]
    assert [r.levelno for r in caplog.records if "cap of 2,000" in r.message] == [logging.WARNING]


@pytest.mark.parametrize("classes", [2, 12])
@pytest.mark.parametrize(
    ("model_class", "settings"),
    [(MultinomialNB, {"weighting": "tfidf"}), (BernoulliNB, {}), (AdaptiveNB, {"ngrams": 1})],
)
def test_the_room_of_evicted_terms_is_as_good_as_new(model_class, settings, classes):
    pairs = suited(model_class, 600, classes=classes)
    reusing = loaded = model_class(max_terms=100, **settings)
    for first in range(0, len(pairs), 3):
        loaded = trained(loads(loaded.to_bytes()), pairs[first : first + 3])
        trained(reusing, pairs[first : first + 3])
    assert reusing.engine.evicted > 500
    assert holdings(reusing) == holdings(loaded)
    questions = [x for x, _ in pairs]
    np.testing.assert_allclose(
        reusing.predict_proba_many(questions), loaded.predict_proba_many(questions), atol=1e-9
    )


def test_fields_past_the_limit_are_ignored_and_reported(caplog):
    halves = [{f"{half}{index}": 1 for index in range(25_050)} for half in "fg"]
    model = trained(MixedNB(), [(x, "a") for x in halves])
    assert len(model.fields) == 49_999
    assert "50,000 fields" in caplog.text


def test_classes_past_the_limit_are_refused():
    model = MultinomialNB()
    with pytest.raises(ValueError, match="at most 10,000 classes"):
        model.learn_many(["x"] * 10_001, range(10_001))
    assert model.learned == 0


@pytest.mark.parametrize(
    "settings",
    [{"half_life": 0}, {"half_life": "soon"}, {"alpha": -1}, {"max_terms": 0}, {"prior": {"a": 2}}],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(SettingsError, match=r"half_life|duration|alpha|max_terms|prior"):
        MultinomialNB(**settings)


def test_drift_is_found_where_rivers_adwin_finds_it_even_across_a_restart():
    errors = np.random.default_rng(0).binomial(50, [0.05] * 80 + [0.6] * 40) / 50
    adwin, detector, theirs, ours = ADWIN(clock=1), DriftDetector(), [], []
    for error in errors.tolist():
        adwin.update(5 * error)
        theirs.append(adwin.drift_detected)
        detector = DriftDetector(detector.history)
        ours.append(detector.update(error))
    assert 80 < ours.index(True) == theirs.index(True)


def test_adwin_is_rivers_and_loads_without_the_other_detectors(tmp_path):
    assert inspect.getsource(adwin_class().update) == inspect.getsource(ADWIN.update)
    loaded = python(
        "import sys; from streamnb.engine.drift import DriftDetector; DriftDetector().update(0.5)\n"
        "print('river.base' in sys.modules, 'scipy.stats' in sys.modules)",
        tmp_path,
    )
    assert loaded.stdout == "True False\n"
