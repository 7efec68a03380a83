import gc
import json
import pickle
import struct
import weakref
import zlib

import pytest

from streamnb import MultinomialNB, load, loads
from streamnb.errors import ModelFileError
from streamnb.models.catalog import MODELS
from streamnb.persistence import model_file
from tests.support.generated import suited, trained
from tests.support.paths import FORMAT_1


@pytest.fixture
def model():
    return trained(MultinomialNB(), suited(MultinomialNB, 30))


def test_labels_and_the_streams_header_keep_their_types(tmp_path):
    labels = ["1", 2, 2.5, False, ("a", 1), "退款"]
    model = trained(MultinomialNB(prior={2: 0.5}), [("x", label) for label in labels])
    model.stream_header["offsets"] = {"events": {"0": 12}}
    model.save(tmp_path / "m.snb")
    opened = load(tmp_path / "m.snb")
    assert list(map(repr, opened.classes_)) == list(map(repr, labels))
    assert (opened.stream_header, opened.prior) == (model.stream_header, {2: 0.5})
    assert [path.name for path in tmp_path.iterdir()] == ["m.snb"]


def test_any_damage_is_noticed(model):
    data = model.to_bytes()
    for at in range(0, len(data), 7):
        for damaged in data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]:
            with pytest.raises(ModelFileError):
                loads(damaged)


def test_a_pickle_is_not_opened(model):
    with pytest.raises(ModelFileError, match="not a streamnb model"):
        loads(pickle.dumps(model))


def test_a_newer_format_asks_for_an_upgrade(model):
    body = b"STREAMNB" + struct.pack("<I", 99) + model.to_bytes()[12:-4]
    with pytest.raises(ModelFileError, match=r"format 99.*upgrade"):
        loads(body + struct.pack("<I", zlib.crc32(body)))


@pytest.mark.parametrize("column", ["labels", "fields", "row_sizes", "text_sizes"])
def test_a_well_formed_file_with_wrong_indices_is_refused(model, column):
    snapshot = model.snapshot()
    getattr(snapshot.terms, column)[0] = 999
    data = b"".join(model_file.encode(model_file.Contents(model.name, {}, {}, snapshot)))
    with pytest.raises(ModelFileError, match="disagree"):
        loads(data)


def test_a_failed_save_leaves_the_old_file(model, tmp_path):
    model.save(tmp_path / "m.snb")
    model.learn_one("x", frozenset("a"))
    with pytest.raises(ModelFileError, match="cannot be saved"):
        model.save(tmp_path / "m.snb")
    assert load(tmp_path / "m.snb").learned == 30


def test_settings_cannot_drift_from_the_statistics(model):
    with pytest.raises(AttributeError, match="fixed"):
        model.alpha = 2


@pytest.mark.parametrize("name", sorted(MODELS))
def test_format_1_still_opens_and_learns(name):
    """The files, and what they answered when they were written, are never to be regenerated."""
    folder = FORMAT_1
    then, model = json.loads((folder / "answers.json").read_bytes()), load(folder / f"{name}.snb")
    expected = then["models"][name]
    assert (model.class_counts, model.n_terms) == (expected["classes"], expected["terms"])
    assert model.stream_header == then["notes"]
    for x, answer in zip(then["messages"], expected["answers"], strict=True):
        assert model.predict_proba_one(x) == pytest.approx(answer, abs=1e-9)
        model.learn_one(x, "c0")


@pytest.mark.parametrize("model", MODELS.values())
def test_a_checkpoints_copy_is_freed_without_the_garbage_collector(model):
    """The daemon collects rarely, so a cycle here would keep a model for every checkpoint."""
    original = trained(model(), suited(model, 30))
    gc.disable()
    try:
        twin = original.copy(original.spare())
        twin.to_bytes()
        statistics = weakref.ref(twin.engine.statistics)
        del twin
        assert statistics() is None
    finally:
        gc.enable()
