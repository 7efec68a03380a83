from dataclasses import astuple

import numpy as np
import pytest
from sklearn import metrics as reference

from streamnb.evaluation.metrics import Confusion, LearningCurve, Metrics, Ranking


def stream(classes, size=3000, sharpness=1.0, seed=0):
    random = np.random.default_rng(seed)
    truth = np.minimum(random.geometric(0.4, size) - 1, classes - 1)
    scores = sharpness * (random.normal(size=(size, classes)) + 1.5 * np.eye(classes)[truth])
    proba = np.exp(scores - scores.max(axis=1, keepdims=True))
    return truth, proba / proba.sum(axis=1, keepdims=True)


def measure(truth, proba, cuts=(1, 1, 700)):
    metrics = Metrics()
    for rows in np.split(np.arange(len(truth)), cuts):
        p = proba[rows]
        metrics.update(truth[rows], p.argmax(1), p.max(1), proba[rows, truth[rows]], p[:, 0])
    return metrics


@pytest.mark.parametrize("classes", [2, 5, 40])
def test_class_metrics_equal_scikit_learn(classes):
    truth, proba = stream(classes)
    predicted = proba.argmax(1)
    confusion = measure(truth, proba).confusion
    assert confusion.accuracy == pytest.approx(reference.accuracy_score(truth, predicted))
    assert confusion.kappa == pytest.approx(reference.cohen_kappa_score(truth, predicted))
    assert confusion.macro_f1 == pytest.approx(
        reference.f1_score(truth, predicted, average="macro")
    )
    expected = reference.precision_recall_fscore_support(truth, predicted, zero_division=0)
    np.testing.assert_allclose(
        list(map(astuple, confusion.per_class().values())), np.transpose(expected)
    )
    seen = confusion.per_class()
    np.testing.assert_array_equal(
        [[confusion.pairs[a, b] for b in seen] for a in seen],
        reference.confusion_matrix(truth, predicted),
    )


def test_log_loss_and_calibration_error():
    truth, proba = stream(5)
    calibration = measure(truth, proba).calibration
    assert calibration.log_loss == pytest.approx(reference.log_loss(truth, proba))
    confidence, right = proba.max(1), proba.argmax(1) == truth
    bins = np.digitize(confidence, np.linspace(0, 1, 16)[1:-1])
    gaps = [
        np.mean(bins == b) * abs(confidence[bins == b].mean() - right[bins == b].mean())
        for b in set(bins)
    ]
    assert calibration.error == pytest.approx(sum(gaps))


@pytest.mark.parametrize("sharpness", [0.1, 1, 8, 100])
def test_areas_equal_scikit_learn_even_for_overconfident_models(sharpness):
    truth, proba = stream(2, sharpness=sharpness)
    ranking = measure(truth, proba).ranking
    is_positive, score = truth == 0, proba[:, 0]
    assert ranking.roc_auc == pytest.approx(reference.roc_auc_score(is_positive, score), abs=1e-4)
    expected = reference.average_precision_score(is_positive, score)
    assert ranking.pr_auc == pytest.approx(expected, abs=2e-4)


def test_flipped_ranking_is_of_the_other_class():
    truth, proba = stream(2)
    expected = reference.average_precision_score(truth, proba[:, 1])
    assert measure(truth, proba).ranking.flipped().pr_auc == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("limit", [0, 0.01, 0.2])
def test_the_threshold_given_has_the_recall_given(limit):
    truth, proba = stream(2)
    point = measure(truth, proba).ranking.at_false_positive_rate(limit)
    false, true, _ = reference.roc_curve(truth == 0, proba[:, 0], drop_intermediate=False)
    assert point.recall == pytest.approx(true[false <= limit].max(), abs=2e-3)
    flagged = proba[:, 0] >= point.threshold
    assert flagged[truth == 0].mean() == point.recall
    assert flagged[truth == 1].mean() == point.false_positive_rate <= limit


def test_no_threshold_when_the_surest_message_is_a_false_positive():
    ranking = Ranking()
    ranking.update(np.array([False, True]), np.array([1.0, 0.0]))
    assert astuple(ranking.at_false_positive_rate(0.1)) == (0.1, 0, 0, None)
    assert ranking.roc_auc == 0


def test_baselines_and_messages_with_no_prediction():
    metrics = Metrics()
    half = np.full(3, 0.5)
    metrics.update(np.array([0, 0, 0]), np.array([-1, 0, 0]), half, half, half)
    metrics.update(np.array([0, 1, 1]), np.array([0, 0, 1]), half, half, half)
    assert metrics.confusion.accuracy == 4 / 6
    assert metrics.confusion.majority_accuracy == 4 / 6
    assert metrics.repeat_accuracy == 4 / 6
    assert metrics.calibration.counts.sum() == 5
    assert astuple(metrics.confusion.per_class()[0]) == (3 / 4, 3 / 4, 3 / 4, 4)


@pytest.mark.parametrize("parts", [1, 7, 300])
def test_learning_curve_is_exact_and_short_however_it_is_fed(parts):
    right = np.random.default_rng(0).random(50_001) < 0.8
    curve = LearningCurve()
    for part in np.array_split(right, parts):
        curve.update(part)
    seen, hits = curve.points()
    assert (len(seen), seen[-1]) == (391, len(right))
    np.testing.assert_array_equal(hits, right.cumsum()[seen - 1])
    assert curve.rolling_accuracy == right[-1000:].mean()


def test_confusion_of_many_classes_stores_only_the_pairs_seen():
    confusion = Confusion()
    confusion.update(np.arange(200_000), np.arange(200_000) - 1)
    assert (len(confusion.pairs), confusion.total) == (199_999, 200_000)
    assert confusion.accuracy == 0
