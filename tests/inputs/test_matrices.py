"""A matrix skips the reading of messages, and must mean what its rows do as dicts."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from streamnb import CategoricalNB, GaussianNB, MultinomialNB
from streamnb.kernels.tables.layout import MAX_CLASSES
from tests.support.generated import ALL_MODELS
from tests.support.streams import holdings

VALUES = np.random.default_rng(0).choice([0, 0, 1, 1, 2, 4, 5, 17], (60, 12))
LABELS = np.arange(60) % 5
NAMES = ["text", "é" * 100, *(f"column {number}" for number in range(10))]


def read_only(array):
    array = array.astype(float)
    array.flags.writeable = False
    return array


def assert_as_dicts(model, matrix, rows, **settings):
    ours, expected = model(**settings), model(**settings)
    ours.learn_many(matrix, LABELS[: len(rows)])
    expected.learn_many(rows, LABELS[: len(rows)].tolist())
    assert holdings(ours) == pytest.approx(holdings(expected), rel=1e-12)
    answers = np.asarray(ours.predict_proba_many(matrix))
    np.testing.assert_allclose(answers, expected.predict_proba_many(rows), atol=1e-10)


@pytest.mark.parametrize("model", ALL_MODELS)
@pytest.mark.parametrize(
    "form", [np.array, np.asfortranarray, read_only, np.int8, sparse.csc_array, lambda a: a / 2]
)
def test_any_form(model, form):
    matrix = form(VALUES)
    dense = matrix.toarray() if sparse.issparse(matrix) else matrix
    assert_as_dicts(model, matrix, [dict(enumerate(row)) for row in dense.tolist()])


@pytest.mark.parametrize("model", ALL_MODELS)
@pytest.mark.parametrize("columns", [slice(None), slice(2, None)])
@pytest.mark.parametrize("settings", [{}, {"ignore": ["column 3"]}])
def test_named_columns(model, columns, settings):
    frame = pd.DataFrame(VALUES[:, columns], columns=NAMES[columns])
    assert_as_dicts(model, frame, frame.to_dict("records"), **settings)


@pytest.mark.parametrize("weighting", ["binary", "tfidf"])
def test_weighting(weighting):
    rows = [dict(enumerate(row)) for row in VALUES.tolist()]
    assert_as_dicts(MultinomialNB, sparse.csr_array(VALUES), rows, weighting=weighting)


@pytest.mark.parametrize("model", [GaussianNB, CategoricalNB])
def test_nan_is_missing(model):
    matrix = np.where(VALUES == 1, np.nan, VALUES)
    assert_as_dicts(model, matrix, [dict(enumerate(row)) for row in matrix.tolist()])


@pytest.mark.parametrize("settings", [{}, {"ignore": ["9"]}])
def test_columns_are_named_by_numbers_of_any_length(settings):
    columns = [0, *(10**power + step for power in range(1, 10) for step in (-1, 0)), 2**32 - 1]
    count = len(columns)
    matrix = sparse.csr_array((np.ones(count), columns, np.arange(count + 1)), (count, 2**32))
    assert_as_dicts(MultinomialNB, matrix, [{column: 1} for column in columns], **settings)


@pytest.mark.parametrize("value", [-1, np.nan, np.inf])
def test_a_bad_count_names_its_row(value):
    model, matrix = MultinomialNB(), VALUES.astype(float)
    matrix[41, 3] = value
    with pytest.raises(ValueError, match="row 41: '3'"):
        model.learn_many(sparse.csr_array(matrix), LABELS)
    assert (model.learned, model.classes_) == (0, [])


@pytest.mark.parametrize("labels", [["b", "a" * 40, "b"], [True, False, True], [7, -7, 7]])
def test_labels_in_an_array_come_back_as_python_values(labels):
    model = MultinomialNB()
    model.learn_many(["x", "y", "x"], np.array(labels))
    assert model.class_counts == {labels[0]: 2, labels[1]: 1}
    assert type(model.predict_one("x")) is type(labels[0])


def test_too_many_labels_in_an_array_are_refused():
    with pytest.raises(ValueError, match="is the label an id"):
        MultinomialNB().learn_many(np.ones((2 * MAX_CLASSES, 1)), np.arange(2 * MAX_CLASSES))
