"""A file with a right checksum is refused or gives a sound model, and no honest one is refused."""

import functools
import math
import tracemalloc

import numpy as np
import pytest
import zstandard

from streamnb import AdaptiveNB, CategoricalNB, MultinomialNB, loads
from streamnb.errors import ModelFileError
from tests.support.generated import suited, trained
from tests.support.histories import files_of_a_life
from tests.support.mutations import assert_sound, drifting, framed, opened, sealed, try_seed

BOMB_BYTES = 2**28
DEEP = functools.reduce(lambda inner, _: [inner], range(600), [])


def test_random_changes_are_refused_or_harmless():
    refused = [try_seed(seed) for seed in range(400)]
    assert 0.2 < np.mean(refused) < 0.8


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_files_written_after_extreme_but_legal_calls_open_whole(first):
    for seed in range(first, first + 20):
        for data in files_of_a_life(seed):
            model, columns = loads(data), opened(data)[1]
            assert model.learned == columns["messages"].sum()
            assert model.n_terms == len(columns["terms.fields"])


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("progress.age", math.inf),
        ("progress.age", 2.0**53),
        ("progress.classes", 2.5),
        ("progress.evicted", None),
        ("progress.block_errors", [math.nan]),
        ("progress.tuning.steps", -1),
        ("progress.tuning.held", 0.5),
        ("progress.standby.errors", -9.0),
        ("labels", ["x", "y", "z"]),  # The standby has others.
        ("settings.stop_words", "words.txt"),
        ("settings.keep_pos", [1]),
        ("notes", []),
        ("notes.deep", DEEP),
        ("model", ["adaptive"]),
    ],
)
def test_a_wrong_value_in_the_header_is_refused(place, value):
    header, columns = opened(drifting())
    *path, key = place.split(".")
    functools.reduce(dict.get, path, header)[key] = value
    with pytest.raises(ModelFileError):
        loads(sealed(header, columns))


@pytest.mark.parametrize("entry", [["退款", -1, None], ["退款", "9", None], ["退款", 9, 1]])
def test_a_word_that_jieba_would_not_take_is_refused(entry):
    header, columns = opened(MultinomialNB(tokenizer="jieba").to_bytes())
    header["settings"]["user_dict"] = [entry]
    with pytest.raises(ModelFileError):
        loads(sealed(header, columns))


@pytest.mark.parametrize("label", [None, math.nan, {}, [None], DEEP])
def test_a_label_that_could_not_have_been_saved_is_refused(label):
    header, columns = opened(trained(MultinomialNB(), [("a", "y")]).to_bytes())
    with pytest.raises(ModelFileError):
        loads(sealed(header | {"labels": [label]}, columns))


def test_a_standby_has_no_standby():
    header, columns = opened(drifting())
    with pytest.raises(ModelFileError, match="standby"):
        loads(sealed(header | {"standby": drifting()}, columns))


@pytest.mark.parametrize("name", ["fields.blend.weight", "fields.blend.squares", "held"])
def test_tuning_that_overflowed_is_cleared(name):
    header, columns = opened(drifting())
    columns[name] = columns[name].astype("<f8")
    columns[name][-1 if name == "held" else 0] = math.nan
    model = loads(sealed(header, columns))
    assert not np.isnan(opened(model.to_bytes())[1][name]).any()
    assert_sound(model, loads(drifting()))


@functools.cache
def bomb():
    """Return a frame of a few kilobytes that holds BOMB_BYTES zeros."""
    stream = zstandard.ZstdCompressor(level=1).compressobj(BOMB_BYTES)
    return b"".join([*(stream.compress(bytes(2**20)) for _ in range(256)), stream.flush()])


def test_a_small_file_is_refused_before_it_takes_much_memory():
    header, columns = opened(trained(AdaptiveNB(), suited(AdaptiveNB, 5)).to_bytes())
    for_each_term = ("fields", "text_sizes", "row_sizes", "stamps", "missed")
    empty = {name: column[:0] for name, column in columns.items() if name.startswith("terms.")}
    agreeing = columns | empty | {f"terms.{name}": bomb() for name in for_each_term}
    files = [sealed(header, columns | {name: bomb()}) for name in columns]
    files += [sealed(header, agreeing), framed(bomb())]
    files.append(sealed(header | {"standby": framed(bomb())}, columns))
    tracemalloc.start()
    try:
        for data in files:
            with pytest.raises(ModelFileError):
                loads(data)
        assert tracemalloc.get_traced_memory()[1] < BOMB_BYTES / 50
    finally:
        tracemalloc.stop()


def test_a_model_that_compresses_extremely_well_opens():
    model = CategoricalNB()
    model.learn_many(np.tile(np.arange(300), (300, 1)).T, [0] * 300)
    model.learn_many([{"ids": list(range(10**6, 10**6 + 100_000))}], [0])
    assert loads(model.to_bytes()).n_terms == model.n_terms == 190_000


def test_the_longest_terms_open():
    model = MultinomialNB(ngrams=8, combine=5)
    model.learn_one(" ".join(letter * 128 for letter in "abcdefghij"), "y")
    assert loads(model.to_bytes()).n_terms == model.n_terms


def test_notes_that_could_not_be_opened_are_not_saved():
    model = MultinomialNB()
    model.stream_header["padding"] = bytes(2**25)
    with pytest.raises(ModelFileError, match="cannot be saved"):
        model.to_bytes()
