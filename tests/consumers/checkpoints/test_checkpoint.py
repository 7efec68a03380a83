"""A checkpoint as a model file."""

import pickle
from pathlib import Path

import pytest

from streamnb import MultinomialNB, load, loads
from streamnb.consumers.checkpoints.checkpoint import (
    DEFAULT_KEY,
    Checkpoint,
    Recovery,
    Roles,
    Rollbacks,
)
from streamnb.consumers.pipeline.learner import Learner
from streamnb.consumers.stream.offsets import Partition
from streamnb.errors import ModelFileError


def knowing(label):
    model = MultinomialNB()
    model.learn_one("some words", label)
    return model


def at(offset, **models):
    return Checkpoint(
        {DEFAULT_KEY: knowing(f"At {offset}"), **models},
        Roles(False, "queue", "id", "ts"),
        {Partition("t", 0): offset},
        {"t": "its id"},
        latest_time=offset * 10.0,
    )


def facts(checkpoint):
    return vars(checkpoint) | {"models": {k: m.class_counts for k, m in checkpoint.models.items()}}


def test_every_part_and_every_model_comes_back_from_the_file():
    saved = at(5, other=knowing("b"), third=knowing("c"))
    saved.rollbacks = Rollbacks([({"t": {"0": 1}}, {"t": {"0": 2}})], [(10.0, 20.0)], "latest")
    saved.recovery = Recovery(
        state="s", group="g", number=3, marks=["m"], publish_from={}, learning_options={"a": 1}
    )
    assert facts(Checkpoint.of(loads(saved.to_bytes()))) == facts(saved)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model,
        lambda model: model.copy(),
        lambda model: model.adjusted(max_terms=10),
        lambda model: pickle.loads(pickle.dumps(model)),
    ],
)
def test_a_model_that_is_changed_in_python_keeps_its_offsets_and_its_rule_for_labels(change):
    """Without the offsets, `run --load` would learn the whole topic a second time."""
    model = change(loads(at(5).to_bytes())).merge(knowing("at 5"))
    opened = Checkpoint.of(loads(model.to_bytes()))
    assert (opened.offsets, opened.model.class_counts) == ({("t", 0): 5}, {"At 5": 2})


def test_a_model_that_a_stream_has_fed_is_saved_with_its_rule_for_labels():
    fed = Learner(knowing("Spam")).model
    assert loads(fed.to_bytes()).merge(knowing("spam")).class_counts == {"Spam": 2}


def test_a_file_of_format_1_is_a_checkpoint():
    folder = Path(__file__).parents[2] / "fixtures" / "format-1"
    assert Checkpoint.of(load(folder / "adaptive.snb")).offsets == {("tickets", 0): 60}


@pytest.mark.parametrize(
    "header",
    [
        {"offsets": []},
        {"offsets": {"t": {"first": 1}}},
        {"clock": "noon"},
        {"daemon": {"state": "s"}},
        {"rolled_back_offsets": [[{}]]},
        {"models": {"other": b"junk"}},
    ],
)
def test_a_damaged_header_is_named(header):
    with pytest.raises(ModelFileError, match=r"^m\.snb is (damaged|not a streamnb model)"):
        Checkpoint.of(loads(knowing("a").to_bytes(header)), "m.snb")


def test_a_rollback_keeps_the_place_and_gives_up_the_labels_since():
    back = at(9).rolled_back_to(at(5))
    assert (back.offsets, back.model.class_counts) == ({("t", 0): 9}, {"At 5": 1})
    assert [n for n in range(12) if back.rollbacks.undid(("t", 0, n), 0)] == [5, 6, 7, 8]
    back.rollbacks.extend({Partition("t", 0): 11})
    assert [n for n in range(12) if back.rollbacks.undid(("t", 0, n), 0)] == [*range(5, 11)]
    assert [back.rollbacks.undid(None, time) for time in (50, 51, 90, 91)] == [0, 1, 1, 0]
