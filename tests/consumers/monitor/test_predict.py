import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numba
import pytest

from streamnb import MultinomialNB
from streamnb.consumers.monitor import budget
from streamnb.consumers.monitor.app import MAX_BODY_BYTES, MAX_MESSAGES
from streamnb.consumers.monitor.predictor import compile_explaining
from streamnb.consumers.options.model import DEFAULT_MODEL
from streamnb.errors import Interrupted
from streamnb.kernels.scoring.attribution import attribute
from streamnb.models.catalog import MODELS
from tests.support.kafka import eventually, tickets

LATE = {"id": "x", "text": "My parcel is days late, and my invoice is wrong"}


def test_an_answer_is_what_the_stream_would_publish(serve, tmp_path):
    (tmp_path / "map.json").write_text('{"billing": "money"}')
    served = serve(
        model=DEFAULT_MODEL,
        positive="billing",
        threshold=0.001,
        min_confidence=0.9,
        passthrough=["user.name"],
        explain=True,
        label_map=tmp_path / "map.json",
    )
    served.feed(tickets(200))
    message = LATE | {"user": {"name": "Ada"}}
    answer = served.ask("/predict", message).json
    served.feed([message])
    assert answer | {"topic": "in", "partition": 0, "offset": 200} == served.published()[-1]
    assert (answer["prediction"], answer["user.name"], answer["learned"]) == ("money", "Ada", 200)


def test_predicting_leaves_no_trace_in_the_model(serve):
    served = serve(model=DEFAULT_MODEL)
    served.feed(tickets(120))
    model = served.daemon.learner.model
    before = model.to_bytes()
    wrong = [LATE | {"label": label, "extra": "novel"} for label in ("new", "account", [])] * 100
    answers = served.ask("/predict?explain", wrong).json
    assert answers == [answers[0]] * 300 and "error" not in answers[0]
    assert model.to_bytes() == before
    assert "new" not in model.engine.statistics.labels
    assert served.daemon.status().messages == len(served.published()) == 120


def test_a_message_asked_about_does_not_wait_for_a_label(serve):
    served = serve(labels_topic="labels", default_label="other")
    served.feed([{"id": 1, "text": "hello"}])
    assert served.ask("/predict", LATE).json["prediction"] is None
    assert served.daemon.learner.join.index.counts == (1, 0)
    eventually(lambda: served.metrics()["streamnb_waiting_messages"] == 1)


def test_explanations_come_on_request_and_add_up(serve):
    served = serve()
    served.feed(tickets(100))
    why = served.ask("/predict?explain=true", LATE).json["explanation"]
    assert sum(why["contributions"].values()) == pytest.approx(why["log_odds"])
    for path in ("/predict", "/predict?explain=false"):
        assert "explanation" not in served.ask(path, LATE).json


@pytest.mark.parametrize("name", MODELS)
def test_explaining_compiles_away_from_the_streams_model(name):
    compile_explaining(MODELS[name])
    tables = numba.typeof(MODELS[name]().engine.statistics.box)
    assert tables in [signature[0] for signature in attribute.signatures]


def test_bad_requests_are_refused_by_name(serve):
    served = serve()
    served.feed(tickets(50))
    for body, status, reason in [
        (b"", 400, "send a JSON object"),
        (b"{nope", 400, "send a JSON object"),
        (b'{"text": "\xff"}', 400, "send a JSON object"),
        (b"7", 400, "not an object"),
        (b"[" * 100_000, 400, "nested"),
        (b'{"a":' * 40 + b"1" + b"}" * 40, 400, "nested"),
        ([LATE] * (MAX_MESSAGES + 1), 413, "1,000 messages"),
        ({"text": "a" * MAX_BODY_BYTES}, 413, "1,048,576 bytes"),
    ]:
        answer = served.ask("/predict", body)
        assert answer.status == status and reason in answer.json["error"]
    assert served.ask("/predict", b"", Content_Length=str(2**40)).status == 413
    assert served.ask("/predict").headers["Allow"] == "POST"
    assert served.ask("/elsewhere").status == 404

    assert served.ask("/predict", []).json == []
    mixed = served.ask("/predict?explain", [7, LATE | {"id": 1}, None, LATE | {"id": 3}]).json
    assert [answer.get("id") for answer in mixed] == [None, 1, None, 3]
    assert mixed[0] == mixed[2] == {"error": "not an object of fields"}


def test_the_model_is_followed_when_it_is_replaced(serve):
    failures = [Interrupted("an outage")]

    def decode(value):
        if b"outage" in value and failures:
            raise failures.pop()
        return json.loads(value)

    served = serve(decode=decode)
    served.feed(tickets(30))
    first = served.daemon.learner.model
    assert served.ask("/predict", LATE).json["learned"] == 30
    served.feed([{"text": "outage", "label": "technical"}])
    assert served.daemon.learner.model is not first
    assert served.ask("/predict", LATE).json["learned"] == 31


def test_no_answer_sees_half_an_update(serve):
    """Each answer is the one that a model of its age gives, and a list has one age."""
    served, messages, over = serve(), tickets(3000), threading.Event()

    def keep_asking():
        answers = []
        while not over.is_set():
            answers.append(served.ask("/predict", [LATE] * 20).json)
        return answers

    served.feed(messages[:100])
    with ThreadPoolExecutor(3) as pool:
        asking = [pool.submit(keep_asking) for _ in range(3)]
        try:
            for first in range(100, 3000, 100):
                served.feed(messages[first : first + 100])
        finally:
            over.set()
    lists = list(itertools.chain.from_iterable(each.result() for each in asking))
    assert all(answers == [answers[0]] * 20 for answers in lists)
    assert len({answers[0]["learned"] for answers in lists}) > 3
    model = MultinomialNB()
    for answer in sorted((answers[0] for answers in lists), key=lambda answer: answer["learned"]):
        for message in messages[model.learned : answer["learned"]]:
            model.learn_one(message["text"], message["label"])
        assert answer["proba"] == pytest.approx(model.predict_proba_one(LATE["text"]), rel=1e-9)


@pytest.mark.parametrize(
    ("behind", "share"), [(True, budget.SHARE_WHEN_BEHIND), (False, budget.SHARE_WHEN_CAUGHT_UP)]
)
def test_requests_get_only_their_share_of_the_time(monkeypatch, behind, share):
    clock = SimpleNamespace(now=1000.0, used=0.0)
    clock.monotonic, clock.thread_time = lambda: clock.now, lambda: clock.used
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(budget, "time", clock)
    turns = budget.Budget(lambda: behind)
    for _ in range(200):
        with turns.turn():
            clock.now, clock.used = clock.now + 0.01, clock.used + 0.01
    assert clock.used / (clock.now - 1000) == pytest.approx(share, rel=0.05)


def test_a_crowd_is_turned_away_and_probes_still_answer(serve, monkeypatch):
    monkeypatch.setattr(budget, "MAX_WAIT_SECONDS", 1)
    served, crowd = serve(), 50
    served.feed(tickets(10))
    with ThreadPoolExecutor(crowd) as pool:
        with served.daemon.learner.model.lock:
            asking = [pool.submit(served.ask, "/predict", LATE) for _ in range(crowd)]
            assert served.ask("/healthz").status == 200
            eventually(lambda: sum(each.done() for each in asking) == crowd - 1)
            assert served.metrics()["streamnb_http_predict_requests_total", "503"] == crowd - 1
        assert sorted(each.result().status for each in asking) == [200] + [503] * (crowd - 1)
