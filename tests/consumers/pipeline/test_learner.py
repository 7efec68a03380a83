import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from streamnb import GaussianNB, MixedNB, MultinomialNB
from streamnb.consumers.options.stream import StreamOptions
from streamnb.consumers.pipeline.learner import Learner
from streamnb.consumers.stream.batch import END
from streamnb.errors import SettingsError, StreamnbError
from streamnb.models.delta import apply_delta
from streamnb.support.spans import Span
from tests.support.generated import ALL_MODELS, TEXTBOOK, suited, trained
from tests.support.streams import feed, holdings


def stream(model, count, seed=0, **more):
    return [x | {"label": y} | more for x, y in suited(model, count, seed, **more)]


def learner(model=None, **options):
    return Learner(model or MultinomialNB(), StreamOptions(**options))


@pytest.mark.parametrize("model", ALL_MODELS)
@pytest.mark.parametrize("size", [1, 37, 500])
def test_each_message_is_predicted_by_a_model_that_has_learned_only_earlier_ones(model, size):
    pairs, streamed, by_hand = suited(model, 150), model(), model()
    messages = [
        x | {"id": i, "ts": i, "label": y if i % 5 else None} for i, (x, y) in enumerate(pairs)
    ]
    predictions, _ = feed(Learner(streamed), messages, size)
    for index, ((x, y), prediction) in enumerate(zip(pairs, predictions, strict=True)):
        expected = by_hand.predict_proba_one(x)
        assert (prediction["id"], prediction["prediction"]) == (index, by_hand.predict_one(x))
        assert prediction["proba"] == (approx(expected) if len(expected) > 1 else {})
        if index % 5:
            by_hand.learn_one(x, y)
    assert holdings(streamed) == holdings(by_hand)


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (b'{"text": "x', "truncated"),
        (b'{"text": NaN}', "malformed"),
        (b'{"text": "\xff"}', "UTF-8"),
        (b"[" * 100_000, "nested"),
        (b'{"a":' * 40 + b"1" + b"}" * 40, "nested"),
        (None, "tombstone"),
        (b"[1, 2]", "not an object"),
        (b'"text"', "not an object"),
        (b'{"text": "x", "label": ["new"]}', "the label must be text"),
        (b'{"n": 1e200, "label": "new"}', "'n' is 1e+200"),
        (b'{"text": "x", "w": -1, "label": "new"}', "the weight"),
        (b'{"text": "' + b"x" * 9_000_000 + b'"}', "too large"),
    ],
    ids=range(12),
)
def test_a_bad_message_is_set_aside_and_changes_nothing(value, reason):
    good, with_bad, without = stream(MixedNB, 10), MixedNB(), MixedNB()
    predictions, (outcome,) = feed(learner(with_bad, weight="w"), [*good[:5], value, *good[5:]])
    assert list(outcome.rejects) == [5]
    assert reason in outcome.rejects[5]
    assert predictions == feed(learner(without), good)[0]
    assert with_bad.to_bytes() == without.to_bytes()


def test_labels_are_trimmed_text_in_any_case(caplog):
    labels = [1, 1.0, " 1", "1.0", "Spam", "SPAM ", "ｓｐａｍ", True, "True", "", None, "  "]
    one = learner()
    feed(one, [{"text": "x", "label": label} for label in labels], 5)
    assert one.model.class_counts == {"1": 4, "Spam": 3, "true": 2}
    assert caplog.text.count("is read as") == 1
    apart = learner(case_sensitive_labels=True)
    feed(apart, [{"text": "x", "label": label} for label in "aA"])
    assert apart.model.classes_ == ["A", "a"]


def test_a_model_from_python_keeps_its_labels_in_a_stream():
    one = learner(trained(MultinomialNB(), [("x", 0), ("y", 1)]))
    predictions, _ = feed(one, [{"text": "y", "label": "1"}])
    assert (predictions[0]["prediction"], one.model.class_counts) == ("1", {0: 1, 1: 2})


def test_one_class_is_not_certainty():
    predictions, _ = feed(learner(), [{"text": "x", "label": "ok"}] * 50)
    assert predictions[0] == {"prediction": None, "confidence": None, "proba": {}, "unsure": True}
    assert predictions[-1]["confidence"] is None
    assert "only one class" in predictions[-1]["note"]


def test_threshold_confidence_and_passthrough():
    model = trained(MultinomialNB(), [("win", "spam"), ("hi", "ham"), ("hi", "ham"), ("hi", "ham")])
    messages = [{"text": text, "user": {"id": 3}} for text in ("win", "hi hi hi", "unknown")]
    plain, _ = feed(learner(model, min_confidence=0.7, passthrough=["user.id"]), messages)
    assert [(p["prediction"], p["unsure"], p["user.id"]) for p in plain] == [
        ("spam", True, 3),
        ("ham", False, 3),
        ("ham", True, 3),
    ]
    for threshold, expected in (0.2, ["spam", "ham", "spam"]), (0.9, ["ham"] * 3):
        decided, _ = feed(learner(model, positive="SPAM", threshold=threshold), messages)
        assert [p["prediction"] for p in decided] == expected
        assert [p["confidence"] for p in decided] == [p["proba"][p["prediction"]] for p in decided]


@pytest.mark.parametrize("model", ALL_MODELS)
def test_explanations_are_of_the_model_at_the_time(model):
    explained, _ = feed(learner(model(), explain=True), stream(model, 60), 25)
    plain, _ = feed(learner(model()), stream(model, 60))
    for prediction, expected in zip(explained[20:], plain[20:], strict=True):
        explanation, (first, second, _) = (
            prediction.pop("explanation"),
            prediction["proba"].values(),
        )
        assert sum(explanation["contributions"].values()) == approx(np.log(first / second))
        assert prediction == expected


def test_weights_come_from_a_field():
    one = learner(weight="w")
    feed(one, [{"text": "x", "label": "a", "w": w} for w in (2, "0.5", None, 0)])
    assert holdings(one.model)["text", 1, "x", "a", ""] == 3.5


def test_time_comes_from_a_field_in_any_unit_and_a_stray_one_is_harmless():
    one = learner(MultinomialNB(half_life="1d"))
    times = ["2026-01-01T00:00:00Z", 1767225600_000, 9e10, None, 1767225600 + 86400, "soon"]
    _, (outcome,) = feed(one, [{"text": "x", "label": "a", "ts": ts} for ts in times])
    assert holdings(one.model)["", 0, "a", "weight"] == approx(3)
    assert list(outcome.rejects) == [5]


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("map.json", '{"A": "c", "b": "c"}'),
        ("map.toml", 'a = "c"\nb = "C"'),
        ("map.csv", "\ufeffa, c\r\n\r\nb,c,\r\n"),
        ("map.txt", "a\tc\nb\tc"),
    ],
)
def test_a_label_map_merges_classes_in_the_model_and_the_stream(name, saved, tmp_path):
    (tmp_path / name).write_bytes(saved.encode())
    model = trained(MixedNB(), [({"t": "x y", "n": 1}, "a"), ({"t": "x z", "n": 3}, "b")])
    feed(learner(model, label_map=tmp_path / name), [{"t": "q r", "label": "b"}])
    merged = [({"t": "x y", "n": 1}, "c"), ({"t": "x z", "n": 3}, "c"), ({"t": "q r"}, "c")]
    assert holdings(model) == holdings(trained(MixedNB(), merged))


def test_a_label_map_that_chains_is_refused(tmp_path):
    (tmp_path / "map.json").write_text(json.dumps({"a": "b", "b": "a"}))
    with pytest.raises(SettingsError, match="both a new name and renamed"):
        learner(label_map=tmp_path / "map.json")


@pytest.mark.parametrize(
    ("model", "messages", "cause"),
    [
        (MixedNB, [b"a,b"] * 19 + [{"a": 1}] + [None] * 50, "19 of the first 20 .* malformed"),
        (GaussianNB, [{"text": "x", "label": "a"}], "field that the gaussian model can use"),
        (MultinomialNB, [{"n": 1, "label": "a"}], "field that the multinomial model can use"),
    ],
)
def test_a_wrong_set_up_stops(model, messages, cause):
    one = learner(model())
    feed(one, messages)
    one.check_setup()
    with pytest.raises(StreamnbError, match=cause):
        one.check_setup(final=True)


@given(st.integers(0, 30), st.integers(1, 40), st.booleans(), st.sampled_from(TEXTBOOK))
def test_delayed_labels(delay, size, in_seconds, model):
    pairs, by_hand = suited(model, 60), model()
    moments = (
        np.cumsum(np.random.default_rng(delay).integers(0, 4, 60)) if in_seconds else range(60)
    )
    messages = [x | {"label": y, "ts": int(t)} for (x, y), t in zip(pairs, moments, strict=True)]
    late = Learner(model(), delay=Span(delay, in_seconds))
    predictions, outcomes = feed(late, messages, size)
    outcomes.append(late.process(END))
    learned = 0
    for index, (x, _) in enumerate(pairs):
        while learned < index and moments[learned] + delay <= moments[index]:
            by_hand.learn_one(*pairs[learned])
            learned += 1
        assert predictions[index]["prediction"] == by_hand.predict_one(x)
    names = [*outcomes[-1].classes, None]
    judged = [names[number] for outcome in outcomes for number in outcome.scored.predicted]
    assert judged == [prediction["prediction"] for prediction in predictions]
    assert holdings(late.model) == holdings(trained(model(), pairs))


@pytest.mark.parametrize("model", ALL_MODELS)
def test_workers_that_swap_deltas_hold_the_same_statistics(model):
    settings = {"weighting": "tfidf"} if model is MultinomialNB else {}
    workers, base = [Learner(model(**settings), share=True) for _ in range(2)], model(**settings)
    for turn in range(6):
        worker, other = workers[turn % 2], workers[1 - turn % 2]
        feed(worker, stream(model, 40, seed=turn), 15)
        delta = worker.delta.take()
        assert worker.delta.take() is None
        apply_delta(other.model, delta)
        apply_delta(base, delta)
    assert base.learned == 240
    for worker in workers:
        assert holdings(worker.model) == approx(holdings(base))


def test_drift_is_reported_when_errors_rise(caplog):
    swap = {"c0": "c1", "c1": "c2", "c2": "c0"}
    after = [m | {"label": swap[m["label"]]} for m in stream(MultinomialNB, 1500, seed=1)]
    for size in 64, 4500:
        _, outcomes = feed(learner(), stream(MultinomialNB, 3000) + after, size)
        (drift,) = [age for outcome in outcomes for age in outcome.drifts]
        assert 3000 < drift < 3800
    assert "Drift" in caplog.text
