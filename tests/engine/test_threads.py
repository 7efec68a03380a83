"""A large batch is shared among threads, with the results that one would give."""

import subprocess
import sys
import threading
from unittest import mock

import numpy as np
import pytest
from scipy import sparse

import streamnb
from streamnb.engine import bulk
from tests.support.generated import ALL_MODELS, suited, trained


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr("streamnb.inputs.batches._PIECE_ROWS", 100)
    monkeypatch.setattr("streamnb.inputs.matrices._PIECE_VALUES", 500)
    monkeypatch.setattr("streamnb.engine.bulk._cores", lambda: 4)


@pytest.mark.parametrize(
    ("model_class", "settings"),
    [*((model, {}) for model in ALL_MODELS), (streamnb.BernoulliNB, {"alpha": 0})],
)
def test_answers_are_those_of_single_messages(model_class, settings):
    pairs = suited(model_class, 4000, classes=9)
    # Loading leaves a model with sums to work out at its first prediction.
    model = streamnb.loads(trained(model_class(**settings), pairs[:500]).to_bytes())
    before, rows = model.to_bytes(), [x for x, _ in pairs]
    with mock.patch.object(bulk, "start_new_thread", wraps=bulk.start_new_thread) as spy:
        table, best = model.predict_proba_many(rows), model.predict_many(rows)
    assert spy.call_count > 2
    classes = model.classes_
    assert table.tolist() == [list(map(model.predict_proba_one(x).get, classes)) for x in rows]
    assert best.tolist() == list(map(model.predict_one, rows))
    assert model.to_bytes() == before


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("ignore", [[], ["3"]])
def test_a_matrix_gives_what_its_slices_do(form, ignore):
    rng = np.random.default_rng(0)
    matrix, model = form(rng.poisson(0.7, (2000, 12))), streamnb.MultinomialNB(ignore=ignore)
    model.learn_many(matrix, rng.integers(5, size=2000))
    slices = [model.predict_proba_many(matrix[at : at + 20]) for at in range(0, 2000, 20)]
    assert np.array_equal(model.predict_proba_many(matrix), np.vstack(slices))


@pytest.mark.parametrize("model_class", ALL_MODELS)
@pytest.mark.parametrize("ignore", [[], ["3"]])
def test_a_matrix_teaches_what_its_slices_do(model_class, ignore):
    rng = np.random.default_rng(0)
    matrix, labels = rng.poisson(0.7, (2000, 12)), rng.integers(5, size=2000)
    whole, sliced = model_class(ignore=ignore), model_class(ignore=ignore)
    whole.learn_many(matrix, labels)
    for at in range(0, 2000, 20):
        sliced.learn_many(matrix[at : at + 20], labels[at : at + 20])
    assert whole.to_bytes() == sliced.to_bytes()


def test_the_first_bad_row_is_named():
    model, rows = trained(streamnb.MultinomialNB(), [("a", 0), ("b", 1)]), [{"a": 1}] * 3000
    rows[1299] = rows[1300] = rows[2900] = {"a": -1}
    with pytest.raises(ValueError, match="row 1299: 'a' is -1"):
        model.predict_many(rows)
    assert model.predict_many(rows[:1200]).tolist() == [0] * 1200


def test_a_users_tokenizer_stays_on_their_thread():
    threads = set()

    def split(text):
        threads.add(threading.get_ident())
        return text.split()

    model = trained(streamnb.MultinomialNB(tokenizer=split), [("a", 0), ("b", 1)])
    assert model.predict_many(["b"] * 3000).tolist() == [1] * 3000
    assert threads == {threading.get_ident()}


OUTLIVES_MAIN = """
import sys, threading, streamnb, streamnb.engine.bulk
from streamnb.consumers import Daemon
from tests.support.kafka import in_process, put, tickets

def work():
    threading.main_thread().join()
    streamnb.engine.bulk._cores = lambda: 2
    connection, messages = in_process(), tickets(9000)
    put(connection.connect(), "in", messages)
    settings = {"model": "multinomial", "until_end": True}
    Daemon(connection, topic="in", output="out", state=sys.argv[1], **settings).run()
    model = streamnb.load(f"{sys.argv[1]}/model.snb")
    print(model.learned, len(model.predict_many([message["text"] for message in messages])))

threading.Thread(target=work).start()
"""


def test_a_thread_can_go_on_after_the_main_one_has_ended(tmp_path, pytestconfig):
    command = [sys.executable, "-c", OUTLIVES_MAIN, tmp_path]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.stdout == "9000 9000\n", done.stderr
