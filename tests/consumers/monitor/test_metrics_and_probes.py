import math
import re
import threading
import time

import pytest

from streamnb.consumers.daemon.lone.state import StateFolder
from streamnb.consumers.monitor.metrics import MAX_CLASS_LABELS
from streamnb.consumers.monitor.status import Status
from tests.support.broker import free_port
from tests.support.kafka import eventually, put, tickets
from tests.support.paths import ROOT
from tests.support.web import ask

BY_CLASS = "streamnb_class_predictions_total"


def classes_in(metrics):
    return {key[1]: value for key, value in metrics.items() if key[0] == BY_CLASS}


def test_metrics_agree_with_what_was_published(serve):
    served = serve()
    assert math.isnan(served.metrics()["streamnb_accuracy_ratio"])
    messages = tickets(300)
    served.feed([*messages, *[{"text": "my parcel"}] * 100, b"not json"])
    eventually(lambda: served.metrics()["streamnb_model_learned_messages"] == 300)
    metrics, predicted = served.metrics(), [each["prediction"] for each in served.published()]
    right = sum(message["label"] == predicted[message["id"]] for message in messages)
    expected = {
        "streamnb_messages_total": 401,
        "streamnb_predicted_total": 400,
        "streamnb_rejected_total": 1,
        "streamnb_drifts_total": 0,
        "streamnb_lag_messages": 0,
        "streamnb_accuracy_ratio": right / 300,
        "streamnb_label_coverage_ratio": 0.75,
        "streamnb_model_terms": served.daemon.learner.model.n_terms,
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)
    assert classes_in(metrics) == {name: predicted.count(name) for name in predicted[1:]}
    assert metrics["streamnb_model_bytes"] > 0 and metrics["streamnb_messages_per_second"] > 0
    assert 0 < metrics["streamnb_checkpoint_age_seconds"] < 600


def test_class_labels_stay_text_and_are_bounded(serve):
    served, awkward = serve(), 'a"} 1\nforged_total{x="\\ 类'
    names = [awkward, *(f"c{number}" for number in range(MAX_CLASS_LABELS + 20))]
    served.feed([{"text": f"w{n} " * 9, "label": name} for n, name in enumerate(names)] * 2)
    classes = classes_in(served.metrics())
    assert awkward in classes and classes[""] >= 20
    assert len(classes) == MAX_CLASS_LABELS + 1 and sum(classes.values()) == 2 * len(names) - 1
    mix = served.ask("/status").json["classes"]
    assert mix[-1]["name"] is None and sum(row["total"] for row in mix) == sum(classes.values())


def test_every_metric_is_in_the_manual(serve):
    served = serve()
    served.ask("/predict", {})
    names = set(re.findall(r"# TYPE (streamnb\w+)", served.ask("/metrics").text))
    manual = (ROOT / "docs" / "monitoring.md").read_text()
    assert set(re.findall(r"`(streamnb_\w+)", manual)) == {n for n in names if "created" not in n}


def test_probes_fail_while_the_loop_is_stuck(serve):
    free = threading.Event()
    served = serve(stuck_after="1s", observers=[lambda *_: free.wait(60)])
    assert served.ask("/healthz").text == served.ask("/readyz").text == "ok\n"
    put(served.client, "in", tickets(5))
    try:
        eventually(lambda: served.ask("/healthz").status == 503)
        assert "stuck" in served.ask("/readyz").text
    finally:
        free.set()
    eventually(lambda: served.ask("/healthz").status == served.ask("/readyz").status == 200)


def test_many_rejects_fail_readiness_alone(serve):
    served = serve()
    served.feed(tickets(100))
    served.feed([b"not json"] * 200)
    assert served.ask("/readyz").text == "67% of the latest messages were rejected\n"
    assert (served.ask("/readyz").status, served.ask("/healthz").status) == (503, 200)
    served.feed(tickets(300))
    assert served.ask("/readyz", method="HEAD").status == 200


def test_while_restoring_it_is_alive_but_not_ready(serve, monkeypatch):
    seen, load = {}, StateFolder.load

    def look_first(state):
        url = f"http://127.0.0.1:{port}"
        seen.update({path: ask(url, path).status for path in ("/healthz", "/readyz", "/")})
        seen.update(predict=ask(url, "/predict", {}).status, status=ask(url, "/status").json)
        return load(state)

    monkeypatch.setattr(StateFolder, "load", look_first)
    port = free_port()
    serve(http=port)
    assert seen.pop("status")["problem"] == "starting"
    assert seen == {"/healthz": 200, "/readyz": 503, "/": 200, "predict": 503}


def test_an_outage_or_a_long_restore_is_no_reason_to_restart():
    status = Status(ready=False, interruptions=3, last_turn=time.time() - 120)
    assert status.why_unhealthy(60) is None
    assert status.why_unready(60) == "going back to the last commit"
    assert "stuck for 120 seconds" in status.why_unhealthy(10)
