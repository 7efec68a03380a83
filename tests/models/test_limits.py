"""No message, and no other worker, can make a model outgrow its stated limits."""

import numpy as np
import pytest
from pytest import approx
from scipy import sparse

from streamnb import AdaptiveNB, GaussianNB, MixedNB, MultinomialNB, loads
from streamnb.consumers.learner import Learner
from streamnb.delta import apply_delta
from streamnb.kernels.tables import FIELD_BUDGET, MAX_CLASSES
from streamnb.messages import pack
from streamnb.statistics import class_limit, field_limit
from tests.support.streams import batch_of

CLASSES = 2000
LIMIT = field_limit(CLASSES)


def wide(count, prefix="f"):
    return {f"{prefix}{index}": float(index) for index in range(count)}


def with_classes(model, count):
    model.learn_many([{"f0": 1.0}] * count, range(count))
    return model


def test_the_limits():
    assert [field_limit(n) for n in (0, 2, 300, 10_000)] == [50_000, 50_000, 3333, 100]
    assert [class_limit(n) for n in (0, 200, 50_000)] == [10_000, 10_000, 40]


@pytest.mark.parametrize("model", [AdaptiveNB, GaussianNB])
def test_a_message_with_too_many_fields_changes_nothing(model):
    model = with_classes(model(), CLASSES)
    before, reason = model.to_bytes(), f"has {LIMIT + 1} fields, and a model with 2,000 classes"
    with pytest.raises(ValueError, match=reason):
        model.learn_one(wide(LIMIT + 1), 0)
    with pytest.raises(ValueError, match="with 2,001 classes"):
        model.learn_one(wide(LIMIT), "new")
    with pytest.raises(ValueError, match=f"row 1: the message {reason}"):
        model.learn_many([wide(1), wide(LIMIT + 1)], [0, 0])
    for form in np.array, sparse.csr_array:
        with pytest.raises(ValueError, match=f"row 0: the message {reason}"):
            model.learn_many(form(np.ones((2, LIMIT + 1))), [0, 0])
    assert model.to_bytes() == before
    assert sum(model.predict_proba_one(wide(50_000)).values()) == approx(1)
    model.learn_one(wide(LIMIT), 0)
    assert len(model.fields) == LIMIT


def test_only_distinct_fields_count():
    reader = MixedNB().stream_reader([], ignore=["skip"])
    rows = [{"a": [1] * 5000, "skip": wide(5000)}, wide(LIMIT + 1), {"a": 1, "f0": "x"}]
    assert not reader.read(pack(rows))
    assert list(reader.too_wide(CLASSES)) == [1]
    assert reader.too_wide(2) == {}
    assert reader.distinct_fields() == LIMIT + 3
    counts = with_classes(MultinomialNB(), CLASSES)
    counts.learn_one(wide(5000), 0)
    assert counts.n_terms == 5000


def test_new_fields_past_the_limit_are_ignored(caplog):
    model = with_classes(GaussianNB(), CLASSES)
    for prefix in "abc":
        model.learn_one(wide(LIMIT - 100, prefix), 0)
    assert len(model.fields) == LIMIT
    assert caplog.text.count(f"limit of {LIMIT} fields") == 1


def test_junk_fields_leave_room_for_some_new_classes():
    model = with_classes(GaussianNB(), CLASSES)
    model.learn_one(wide(LIMIT), 0)
    with_classes(model, 2 * CLASSES)
    with pytest.raises(ValueError, match=f"with {LIMIT} fields has at most 4,000 classes"):
        model.learn_one({"f0": 1}, "one more")
    assert model.engine.statistics.arrays.totals[:, 0].size < 2.6 * FIELD_BUDGET
    assert loads(model.to_bytes()).to_bytes() == model.to_bytes()


def test_a_merge_past_the_limit_changes_nothing():
    model, other = with_classes(GaussianNB(), CLASSES), GaussianNB()
    other.learn_one(wide(3 * LIMIT), "new")
    before = model.to_bytes()
    with pytest.raises(ValueError, match="1,500 fields has at most 1,333 classes"):
        model.merge(other)
    assert model.to_bytes() == before


def test_a_stored_model_over_the_limit_opens_whole():
    model, other = with_classes(GaussianNB(), CLASSES), GaussianNB()
    other.learn_one(wide(3 * LIMIT), 0)
    model.engine.merge(other.snapshot(), [0])  # As a release without the limit would have.
    opened = loads(model.to_bytes())
    opened.learn_one({"f1": 1, "new": 1}, 1)
    assert (len(opened.fields), len(opened.classes_)) == (3 * LIMIT, CLASSES)


def delta_of(messages):
    learner = Learner(MixedNB(), share=True)
    learner.process(batch_of(messages))
    return learner.take_delta()


def test_a_delta_leaves_out_the_classes_that_do_not_fit(caplog):
    model = with_classes(MixedNB(), MAX_CLASSES - 1)
    delta = delta_of([{"x": x, "text": f"w{x} all", "label": f"c{x}"} for x in (1, 2, 3)])
    for _ in range(2):
        apply_delta(model, delta)
    assert (len(model.classes_), model.class_counts["c1"], model.n_terms) == (MAX_CLASSES, 2, 2)
    assert {field.name: field.messages for field in model.fields}["x"] == 2
    assert caplog.text.count("further classes is left out") == 1


def test_a_delta_leaves_out_the_fields_that_do_not_fit(caplog):
    model = with_classes(MixedNB(), CLASSES)
    apply_delta(model, delta_of([wide(5000) | {"label": "0"}]))
    assert len(model.fields) == field_limit(len(model.classes_))
    assert "New ones are ignored" in caplog.text


def test_a_long_array_is_predicted_in_bounded_memory():
    model = AdaptiveNB()
    model.learn_many([{"x": index} for index in range(300)], range(300))
    assert sum(model.predict_proba_one({"x": [7] * 100_000}).values()) == approx(1)
    assert model.engine.statistics.arrays.memo.nbytes < 2**26
