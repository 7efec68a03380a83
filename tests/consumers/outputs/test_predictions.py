"""Predictions as JSON."""

import json

from streamnb import MultinomialNB
from streamnb.consumers.options.stream import StreamOptions
from streamnb.consumers.outputs.predictions import predictions as as_json
from streamnb.consumers.pipeline.learner import Learner
from tests.support.streams import feed


def test_every_prediction_of_a_large_batch_is_its_own():
    ids = [None, 'a\n"b', 7, {"k": [1.5]}]
    messages = [
        {"id": ids[n % 4], "n": n, "text": f"w{n % 7}", "label": f"c\n{n % 7}"} for n in range(5000)
    ]
    learner = Learner(MultinomialNB(), StreamOptions(passthrough=["n"]))
    predictions, _ = feed(learner, messages)
    assert [(p.get("id"), p["n"]) for p in predictions] == [(m["id"], m["n"]) for m in messages]
    assert "id" not in predictions[0]
    assert [len(p["proba"]) for p in predictions[:8]] == [0, 0, 2, 3, 4, 5, 5, 5]
    for prediction, message in zip(predictions[20:], messages[20:], strict=True):
        best = next(iter(prediction["proba"].items()))
        assert best == (message["label"], prediction["confidence"])
        assert sorted(prediction["proba"].values())[::-1] == list(prediction["proba"].values())


def test_predictions_hold_no_control_characters():
    text = "\x9b31m\x1b[0m é"
    _, (outcome,) = feed(Learner(MultinomialNB()), [{"id": text, "text": "a", "label": text}] * 2)
    line = as_json(outcome)[1].decode()
    assert line.isprintable()
    assert json.loads(line)["id"] == json.loads(line)["prediction"] == text
