"""The textbook models equal scikit-learn's batch fit."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import naive_bayes
from sklearn.feature_extraction.text import CountVectorizer

import streamnb
from streamnb import CategoricalNB, GaussianNB, MixedNB, MultinomialNB

COUNT_MODELS = ["MultinomialNB", "BernoulliNB", "ComplementNB"]


def assert_same(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-9)


def sample(seed, rows=400, columns=60):
    rng = np.random.default_rng(seed)
    labels = rng.choice(4, rows, p=[0.1, 0.2, 0.3, 0.4])
    counts = rng.poisson(rng.gamma(0.4, 1.5, (4, columns))[labels] + 0.03)
    return counts, labels, rng.uniform(0.2, 3, rows) if seed else np.ones(rows)


@pytest.mark.parametrize("name", COUNT_MODELS)
@pytest.mark.parametrize(("seed", "alpha"), [(0, 1), (1, 0.01), (2, 3.5)])
def test_counts(name, seed, alpha):
    counts, labels, weights = sample(seed)
    ours = getattr(streamnb, name)(alpha=alpha)
    ours.learn_many(sparse.csr_array(counts), labels, weights)
    theirs = getattr(naive_bayes, name)(alpha=alpha).fit(counts, labels, weights)
    assert_same(ours.predict_proba_many(counts), theirs.predict_proba(counts))


@pytest.mark.parametrize("name", COUNT_MODELS)
def test_real_text(name, data_set):
    rows = [row for row in data_set("newsgroups20", 1500) if row["text"].isascii()]
    texts, labels = [row["text"] for row in rows], [row["label"] for row in rows]
    ours = getattr(streamnb, name)(alpha=0.1)
    ours.learn_many(texts[:1200], labels[:1200])
    words = CountVectorizer(token_pattern=r"\w+").fit(texts[:1200])
    theirs = getattr(naive_bayes, name)(alpha=0.1).fit(words.transform(texts[:1200]), labels[:1200])
    assert_same(
        ours.predict_proba_many(texts[1200:]), theirs.predict_proba(words.transform(texts[1200:]))
    )


@pytest.mark.parametrize(
    ("prior", "reference"),
    [
        ("uniform", {"fit_prior": False}),
        ({0: 0.7, 1: 0.1, 2: 0.1, 3: 0.1}, {"class_prior": [0.7, 0.1, 0.1, 0.1]}),
    ],
)
def test_priors(prior, reference):
    counts, labels, _ = sample(0, columns=4)
    ours = MultinomialNB(prior=prior)
    ours.learn_many(counts, labels)
    theirs = naive_bayes.MultinomialNB(**reference).fit(counts, labels)
    assert_same(ours.predict_proba_many(counts), theirs.predict_proba(counts))


def test_classes_with_no_fixed_prior_share_the_rest():
    model = MultinomialNB(prior={"spam": 0.02})
    model.learn_many(["x"] * 8, ["spam"] * 4 + ["a"] * 3 + ["b"])
    assert model.predict_proba_one("") == pytest.approx({"spam": 0.02, "a": 0.735, "b": 0.245})


@pytest.mark.parametrize("seed", [0, 1])
def test_categories(seed):
    counts, labels, weights = sample(seed, columns=8)
    codes = np.column_stack([np.unique(column, return_inverse=True)[1] for column in counts.T])
    ours = CategoricalNB(alpha=0.5)
    ours.learn_many(codes, labels, weights)
    theirs = naive_bayes.CategoricalNB(alpha=0.5).fit(codes, labels, weights)
    assert_same(ours.predict_proba_many(codes), theirs.predict_proba(codes))


@pytest.mark.parametrize("seed", [0, 1])
def test_gaussians(seed):
    _, labels, weights = sample(seed)
    values = np.random.default_rng(seed).normal(labels[:, None], [1, 2, 30], (len(labels), 3))
    # scikit-learn takes its floor from the unweighted variance, so weights are checked without one.
    smoothing = 0 if seed else 1e-3
    ours = GaussianNB(shared_floor=True, var_smoothing=smoothing)
    ours.learn_many(values, labels, weights)
    theirs = naive_bayes.GaussianNB(var_smoothing=smoothing).fit(values, labels, weights)
    assert_same(ours.predict_proba_many(values), theirs.predict_proba(values))


def test_mixed_multiplies_its_fields_likelihoods():
    counts, labels, _ = sample(0, columns=10)
    numbers = np.random.default_rng(0).normal(labels, 2)[:, None]
    flags = counts[:, :1] > 0
    texts = [" " + " ".join(f"w{i} " * n for i, n in enumerate(row)) for row in counts]
    rows = [{"t": t, "n": n[0], "f": f[0]} for t, n, f in zip(texts, numbers, flags, strict=True)]
    ours = MixedNB()
    ours.learn_many(rows, labels)
    joint = -2 * np.log(np.bincount(labels)) + sum(
        getattr(naive_bayes, name)().fit(x, labels).predict_joint_log_proba(x)
        for name, x in [
            ("MultinomialNB", counts),
            ("GaussianNB", numbers),
            ("CategoricalNB", flags),
        ]
    )
    assert_same(ours.predict_proba_many(rows), np.exp(joint) / np.exp(joint).sum(1, keepdims=True))


@pytest.mark.parametrize("model", [MultinomialNB, GaussianNB, CategoricalNB])
@pytest.mark.parametrize(
    "container",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        sparse.csr_matrix,
        sparse.coo_array,
        pd.DataFrame,
        lambda x: pd.DataFrame(x).astype("Int64"),
        lambda x: pd.DataFrame(x).astype(pd.SparseDtype(int, 0)),
        lambda x: pl.DataFrame(x, schema=list(map(str, range(x.shape[1]))), orient="row"),
    ],
)
def test_every_container_gives_the_same_answer(model, container):
    counts, labels, _ = sample(0, rows=700)
    rows = [dict(enumerate(row)) for row in counts.tolist()]
    plain, other = model(), model()
    plain.learn_many(rows, labels.tolist())
    other.learn_many(container(counts), pd.Series(labels))
    assert_same(
        np.asarray(other.predict_proba_many(container(counts))), plain.predict_proba_many(rows)
    )


def test_frames_and_series_are_answered_in_their_own_library():
    model = MultinomialNB()
    model.learn_many(pl.Series(["win big", "hello"]), pl.Series(["spam", "ham"]))
    texts = pd.Series(["win", None, "hello"], index=[7, 8, 9])
    assert model.predict_many(texts).to_dict() == {7: "spam", 8: "spam", 9: "ham"}
    assert model.predict_proba_many(texts).loc[8].to_dict() == {"ham": 0.5, "spam": 0.5}
    assert model.predict_many(texts.to_frame("text")).equals(model.predict_many(texts))
    assert model.predict_many(pl.DataFrame({"text": ["win"]})).to_list() == ["spam"]
    assert model.predict_proba_many(pl.Series(["win"])).columns == ["ham", "spam"]
    assert model.predict_proba_many([]).shape == (0, 2)
    assert MultinomialNB().predict_many(["win"]).tolist() == [None]


def test_a_bad_row_late_in_a_large_matrix_changes_nothing():
    values, model = np.ones((20_000, 5)), GaussianNB()
    values[-1, 2] = np.inf
    with pytest.raises(ValueError, match="row 19999"):
        model.learn_many(values, np.zeros(20_000))
    assert model.learned == 0
