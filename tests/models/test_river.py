import pandas as pd
import pytest
from river import (
    checks,
    compose,
    datasets,
    ensemble,
    evaluate,
    feature_extraction,
    metrics,
    naive_bayes,
)

from streamnb import GaussianNB, MultinomialNB
from tests.support.generated import ALL_MODELS, messages, suited


@pytest.mark.parametrize("model", ALL_MODELS)
def test_estimator_checks(model):
    assert not model()._unit_test_skips()
    checks.check_estimator(model())


@pytest.mark.parametrize("ngram_range", [(1, 1), (1, 2)])
def test_pipeline_after_bag_of_words(ngram_range):
    pairs = [(x["text"], y) for x, y in messages(200)]
    ours, theirs = (
        feature_extraction.BagOfWords(ngram_range=ngram_range) | model
        for model in (MultinomialNB(), naive_bayes.MultinomialNB())
    )
    for x, y in pairs:
        ours.learn_one(x, y)
        theirs.learn_one(x, y)
    for x, _ in pairs[:20]:
        assert ours.predict_proba_one(x) == pytest.approx(theirs.predict_proba_one(x))


def test_pipeline_on_batches():
    texts, labels = zip(*((x["text"], y) for x, y in messages(200)), strict=True)
    many, one = (feature_extraction.BagOfWords() | MultinomialNB() for _ in range(2))
    many.learn_many(pd.Series(texts), pd.Series(labels))
    for x, y in zip(texts, labels, strict=True):
        one.learn_one(x, y)
    answer = many.predict_proba_many(pd.Series(texts[:3])).iloc[0].to_dict()
    assert answer == pytest.approx(one.predict_proba_one(texts[0]))


def test_progressive_validation():
    model = compose.Discard("age_of_domain") | GaussianNB()
    assert (
        evaluate.progressive_val_score(datasets.Phishing(), model, metrics.Accuracy()).get() > 0.85
    )


@pytest.mark.parametrize("metric", [metrics.Accuracy, metrics.CrossEntropy])
@pytest.mark.parametrize(
    "wrap", [lambda model: model, lambda model: ensemble.BaggingClassifier(model, seed=0)]
)
def test_river_may_pass_any_keywords(metric, wrap):
    pairs = suited(MultinomialNB, 100)
    plain = evaluate.progressive_val_score(pairs, wrap(MultinomialNB()), metric())
    stream = [(x, y, {"t": 5, "source": "web"}) for x, y in pairs]
    assert (
        evaluate.progressive_val_score(stream, wrap(MultinomialNB()), metric()).get() == plain.get()
    )


def test_keywords_in_batches():
    model = MultinomialNB()
    model.learn_many(["a", "b"], [0, 1], source="web")
    assert model.predict_many(["b"], t=5).tolist() == [1]
    assert model.predict_proba_many(["b"], t=5).shape == (1, 2)


def test_a_weight_under_another_name_is_not_ignored():
    with pytest.raises(TypeError, match="given as w"):
        MultinomialNB().learn_one("a", 0, weight=2)
    with pytest.raises(TypeError, match="given as w"):
        MultinomialNB().learn_many(["a"], [0], sample_weight=[2])
