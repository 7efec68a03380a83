import json
from contextlib import closing

import numpy as np
import pytest
from pytest import approx

from streamnb import AdaptiveNB, MultinomialNB, loads
from streamnb.consumers.pipeline.learner import Learner
from streamnb.models.delta import apply_delta
from streamnb.support.spans import Span
from tests.support.generated import messages, trained
from tests.support.streams import feed, holdings

NEXT = {f"c{index}": f"c{(index + 1) % 4}" for index in range(4)}


def rows(count, seed=0, relabel=None):
    return [x | {"label": (relabel or {}).get(y, y)} for x, y in messages(count, seed, classes=4)]


def hits(predictions, stream):
    return np.array(
        [p["prediction"] == m["label"] for p, m in zip(predictions, stream, strict=True)]
    )


def accuracy_on(model, stream):
    asked = [{name: value for name, value in row.items() if name != "label"} for row in stream]
    return np.mean(model.predict_many(asked) == [row["label"] for row in stream])


@pytest.mark.parametrize(
    ("name", "best_peer"), [("sms_spam", 0.9822), ("banking77", 0.8091), ("adult", 0.8408)]
)
def test_accuracy_and_calibration_on_public_sets(streamnb, shared_data, name, best_peer):
    summary = json.loads(streamnb("replay", shared_data / f"{name}.jsonl.gz", "--json").out)
    assert (summary["model"], summary["accuracy"] > best_peer, summary["ece"] < 0.03) == (
        "adaptive",
        True,
        True,
    )


def test_it_is_better_calibrated_than_the_textbook_model():
    stream = [row | {"text": f"{row['text']} " * 5} for row in rows(4000)]

    def overconfidence(model):
        predictions = feed(Learner(model), stream)[0][500:]
        return (
            np.mean([p["confidence"] for p in predictions]) - hits(predictions, stream[500:]).mean()
        )

    assert abs(overconfidence(AdaptiveNB())) < 0.01 < overconfidence(MultinomialNB())


def test_ids_timestamps_and_noise_under_any_name_do_no_harm():
    stream, rng = rows(4000), np.random.default_rng(0)
    noisy = [
        row
        | {
            "a": f"u{i}x",
            "b": f"2026-01-01T00:{i // 70:02}:{i % 60:02}Z",
            "c": 1.7e12 + i,
            "d": rng.standard_cauchy(),
        }
        for i, row in enumerate(stream)
    ]
    clean, dirty = (hits(feed(Learner(AdaptiveNB()), s)[0], s).mean() for s in (stream, noisy))
    assert dirty > clean - 0.005


def test_it_follows_a_permutation_of_labels_like_a_new_model():
    after, learner = rows(1000, 1, NEXT), Learner(AdaptiveNB())
    feed(learner, rows(3000))
    predictions, (outcome,) = feed(learner, after)
    restarted = hits(feed(Learner(AdaptiveNB()), after)[0], after)
    assert hits(predictions, after)[300:].mean() > restarted[300:].mean() - 0.02
    assert 3000 < outcome.drifts[0] < 3100
    assert learner.model.learned == sum(learner.model.class_counts.values()) == 4000
    feed(learner, rows(5000, 2, NEXT))
    assert learner.model.engine.standby is None


def test_a_burst_of_wrong_labels_loses_nothing():
    learner = Learner(AdaptiveNB())
    feed(learner, [{"text": "rare words", "label": "c3"}] * 3 + rows(3000))
    _, (outcome,) = feed(learner, rows(60, 1, NEXT) + rows(400, 2))
    assert outcome.drifts
    assert learner.model.engine.statistics.state["restarted"] == 0
    assert "rare" in learner.model.explain_one("rare words").contributions


@pytest.mark.parametrize("delay", [None, Span(70, False)])
def test_batches_and_saving_do_not_change_the_course_of_a_drift(delay):
    stream = rows(1500) + rows(100, 1, NEXT) + rows(300, 2) + rows(400, 3, NEXT)
    whole, cut = Learner(AdaptiveNB(), delay=delay), Learner(AdaptiveNB(), delay=delay)
    expected, (outcome,) = feed(whole, stream)
    predictions = []
    for first in range(0, len(stream), 37):
        predictions += feed(cut, stream[first : first + 37])[0]
        cut.model.engine = loads(cut.model.copy().to_bytes()).engine
    assert outcome.drifts
    assert predictions == expected
    assert cut.model.to_bytes() == whole.model.to_bytes()


def test_training_data_sorted_by_class():
    ordered = sorted(messages(2000, classes=4), key=lambda pair: pair[1])
    shuffled = accuracy_on(trained(AdaptiveNB(), messages(2000, classes=4)), rows(1000, 1))
    assert accuracy_on(trained(AdaptiveNB(), ordered), rows(1000, 1)) > shuffled - 0.03


def test_merged_shards_add_their_counts_and_predict_as_well():
    pairs = messages(3000, classes=4)
    merged = trained(AdaptiveNB(), pairs[:1500]).merge(trained(AdaptiveNB(), pairs[1500:]))
    whole = trained(AdaptiveNB(), pairs)
    assert holdings(merged) == approx(holdings(whole))
    assert accuracy_on(merged, rows(1000, 1)) > accuracy_on(whole, rows(1000, 1)) - 0.01


def test_a_model_built_from_deltas_alone_predicts_as_well():
    worker, base = Learner(AdaptiveNB(), share=True), AdaptiveNB()
    for seed in range(30):
        feed(worker, rows(100, seed))
        apply_delta(base, worker.delta.take())
    assert accuracy_on(base, rows(1000, 99)) > accuracy_on(worker.model, rows(1000, 99)) - 0.01


def test_unlearning_removes_a_messages_counts_and_terms():
    pairs = messages(300)
    model = trained(AdaptiveNB(), [*pairs, ({"text": "secret w1", "amount": 1.5}, "c0")])
    model.unlearn_one({"text": "secret w1", "amount": 1.5}, "c0")
    assert holdings(model) == approx(holdings(trained(AdaptiveNB(), pairs)))


def test_a_one_word_message_uses_what_is_known_of_the_word():
    pairs = [({"body": "refund my order"}, "billing"), ({"body": "the app crashed"}, "bug")] * 3
    model = trained(AdaptiveNB(), pairs)
    assert model.predict_many([{"body": "Crashed"}, "refund"]).tolist() == ["bug", "billing"]


def test_a_fixed_prior_rescales_the_calibrated_probabilities():
    model = trained(AdaptiveNB(), messages(500, classes=2))
    x, learned = messages(1, 9)[0][0], model.class_counts
    plain, shifted = (
        model.predict_proba_one(x),
        model.adjusted(prior={"c0": 0.02}).predict_proba_one(x),
    )
    ratio = (0.02 / learned["c0"]) / (0.98 / learned["c1"])
    assert shifted["c0"] / shifted["c1"] == approx(ratio * plain["c0"] / plain["c1"])


@pytest.mark.parametrize(
    "settings", [{}, {"weighting": "tfidf", "half_life": 3}, {"weighting": "count"}]
)
def test_extreme_input_gives_finite_probabilities(settings):
    model, rng = AdaptiveNB(**settings), np.random.default_rng(0)
    for index in range(2000):
        x = {
            "n": rng.choice([0, 1e-300, -1e100, 1e100, 5]),
            "t": "w " * rng.choice([0, 1, 3000]) + f"{index % 7} !",
        }
        answer = model.predict_proba_one(x)
        assert not answer or sum(answer.values()) == approx(1)
        model.learn_one(x, int(rng.integers(3)), rng.choice([1e-12, 1, 1e12]))


@pytest.mark.parametrize("joined", [True, False])
@pytest.mark.parametrize("rare_first", [True, False])
def test_the_order_of_a_days_labels_teaches_nothing(tmp_path, joined, rare_first):
    pool, rng = messages(6000, classes=2), np.random.default_rng(0)
    by_class = {label: [x for x, y in pool if y == label] for label in ("c0", "c1")}
    labels = np.where(rng.random(10_000) < 0.02, "c1", "c0").tolist()
    traffic = [
        by_class[y][rng.integers(2900)] | {"id": i, "ts": i // 1000} for i, y in enumerate(labels)
    ]

    def scores(key):
        stream = []
        for first in range(0, len(traffic), 1000):
            day = traffic[first : first + 1000]
            late = [{"id": m["id"], "_late": True} if joined else m | {"id": None} for m in day]
            stream += day + sorted(
                (m | {"label": y} for m, y in zip(late, labels[first:], strict=False)), key=key
            )
        with closing(Learner(AdaptiveNB(), waiting=tmp_path / "w" if joined else None)) as learner:
            named = [p for p in feed(learner, stream, 700)[0] if "id" in p][4000:]
        flagged = np.mean([p["prediction"] == "c1" for p in named])
        return flagged, -np.mean([np.log(p["proba"][labels[p["id"]]]) for p in named])

    (flagged, loss), shuffled = (
        scores(lambda m: (m["label"] == "c1") != rare_first),
        scores(lambda _: rng.random()),
    )
    assert flagged == approx(shuffled[0], rel=0.2)
    assert loss < 1.2 * shuffled[1]


def test_fresh_statistics_take_over_after_a_milder_change():
    partly = {"c0": "c1", "c1": "c0"}
    before, after = (
        rows(4000),
        [m for m in rows(3000, 1, partly) if m["label"] > "c1" or m["amount"] > 1.7],
    )
    learner = Learner(AdaptiveNB())
    feed(learner, before)
    assert hits(feed(learner, after)[0], after)[500:].mean() > 0.95
    assert learner.model.engine.statistics.state["restarted"] > 4000
