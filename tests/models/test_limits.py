"""No message, and no other worker, can make a model outgrow its stated limits."""

import subprocess
import sys

import numpy as np
import pytest
from pytest import approx
from scipy import sparse

from streamnb import AdaptiveNB, GaussianNB, MixedNB, MultinomialNB, loads
from streamnb.consumers.pipeline.learner import Learner
from streamnb.inputs.limits import class_limit, field_limit
from streamnb.kernels.tables.layout import FIELD_BUDGET, MAX_CLASSES
from streamnb.models.delta import apply_delta
from streamnb.support.packing import pack
from tests.support.streams import batch_of, feed, terms_of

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
    reader = MixedNB().stream_parser([], ignore=["skip"])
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


def test_a_merge_past_the_limit_changes_nothing(streamnb, tmp_path):
    model, other = with_classes(GaussianNB(), CLASSES), GaussianNB()
    other.learn_one(wide(3 * LIMIT), "new")
    before = model.to_bytes()
    with pytest.raises(ValueError, match="1,500 fields has at most 1,333 classes"):
        model.merge(other)
    assert model.to_bytes() == before
    model.save(tmp_path / "a.snb")
    other.save(tmp_path / "b.snb")
    done = streamnb("merge", tmp_path / "a.snb", tmp_path / "b.snb", "-o", tmp_path / "c.snb")
    assert (done.status, "at most 1,333 classes" in done.err) == (1, True)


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
    return learner.delta.take()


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


@pytest.mark.parametrize(
    ("settings", "x", "reason"),
    [
        ({}, lambda: {"x": [1] * (2**20 + 1)}, "more than 1,048,576 values"),
        ({}, lambda: {"n" * 250: [{"a": None}] * 300_000}, "bytes of their names"),
        ({}, lambda: {"x": "!" * 2_100_000}, "more than 4,000,000 terms"),
        ({"combine": 3}, lambda: {"x": "a b c d e f g h " * 30_000}, "more than 4,000,000 terms"),
        ({}, lambda: {"x": "e\u0301" * 3_000_000}, "with combining marks"),
    ],
)
def test_a_message_too_large_to_hold_is_bad(settings, x, reason):
    model = AdaptiveNB(**settings)
    with pytest.raises(ValueError, match=reason):
        model.learn_one(x(), "a")
    reader = model.stream_parser([], ignore=[])
    problems = reader.read(pack([{"x": "a b"}, x(), {"x": "c"}]))
    assert list(problems) == [1]
    reader.features.extract_ahead(np.arange(3))
    assert reader.features.arrays.rows["tokens"][:3].tolist()[1:] == [0, 1]


def test_a_stream_goes_on_past_a_message_with_too_many_terms():
    learner = Learner(AdaptiveNB())
    _, (outcome,) = feed(
        learner, [{"text": text, "label": "a"} for text in ("!" * 2_100_000, "hi")]
    )
    assert (list(outcome.rejects), learner.model.learned) == ([0], 1)


@pytest.mark.parametrize("word", ["w1", "é1", "退", "e\u0301"])
def test_a_text_that_outgrows_its_room_loses_no_word(word):
    terms = terms_of(MultinomialNB, f"{word} " * 70_000, ngrams=2)
    assert sorted(terms.values()) == [69_999, 70_000]


def test_a_class_that_is_learned_out_of_turn_has_room():
    model, text = MultinomialNB(), " ".join(f"w{index}" for index in range(2000))
    model.learn_many(["x"] * 11 + [text] * 2, [*range(11), 0, 11], [0] * 11 + [1, 1])
    statistics = model.engine.statistics
    assert statistics.state["pairs"] <= len(statistics.arrays.counts)
    assert model.class_counts == {0: 1, 11: 1}


UNDER_A_CAP = """
import resource, streamnb

resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
model = streamnb.AdaptiveNB()
model.learn_many([{"x": label} for label in range(300)], range(300))
model.learn_one(" ".join(f"w{index}" for index in range(2**20)), 0)
print(streamnb.loads(model.copy().to_bytes()).learned)
"""


def test_a_text_of_8_mib_is_learned_and_saved_in_4_gib_of_addresses():
    done = subprocess.run([sys.executable, "-c", UNDER_A_CAP], capture_output=True, text=True)
    assert done.stdout == "301\n", done.stderr
