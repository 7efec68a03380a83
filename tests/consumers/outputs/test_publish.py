"""Predictions and dead letters as records, however large and whenever they are encoded."""

import hashlib
import time
from unittest import mock

import pytest

from streamnb.consumers.kafka.topics import format_time
from streamnb.consumers.outputs.publish import Publisher
from tests.support.kafka import (
    BAD_VALUES,
    LateLabels,
    daemon,
    objects_of,
    on,
    put,
    records_of,
    rejects_in,
    tickets,
)


@pytest.mark.parametrize("job", ["inline", "late labels", "publish from", "explain"])
def test_predictions_encoded_while_the_kernel_runs_are_the_same(
    connection, client, topic, tmp_path, monkeypatch, job
):
    settings = {"model": "adaptive", "passthrough": ["text"], "explain": job == "explain"}
    # A real broker interleaves partitions differently from one run to the next.
    size = 3 if connection.bootstrap.startswith("memory:") else 1
    if job == "late labels":
        settings |= LateLabels(300).put(client, topic, size)
    else:
        messages, start = (
            [*tickets(100), *BAD_VALUES, *tickets(200, 100), *BAD_VALUES],
            int(time.time()) - 900,
        )
        times = [(start + n) * 1000 for n in range(len(messages))]
        put(client, topic, messages, size, times=times)
        settings["publish_from"] = format_time(start + 30) if job == "publish from" else None
    whole, parts = f"{topic}-whole", f"{topic}-parts"
    daemon(connection, topic, tmp_path / "whole", output=whole, **settings).run()
    monkeypatch.setattr("streamnb.consumers.pipeline.running._FOLLOWED_STEPS", 7)
    with mock.patch.object(
        Publisher, "prepare", autospec=True, side_effect=Publisher.prepare
    ) as spy:
        daemon(connection, topic, tmp_path / "parts", output=parts, **settings).run()
    assert spy.call_count > 10 or job == "explain"  # Explanations keep a batch whole.
    assert records_of(client, parts) == records_of(client, whole)
    assert len(records_of(client, parts)) == (270 if job == "publish from" else 300)


def test_oversize_messages_stop_nothing(connection, client, topic, state):
    huge = b"\x01" * 900_000  # Six times as long once it is escaped.
    echoed = {"id": 100, "text": "long", "body": "x" * 600_000}
    put(client, topic, [*tickets(5), huge])
    put(client, topic, [echoed | {"body": "", "id": "x" * 600_000}])
    daemon(connection, topic, state, dead_letter=f"{topic}-dead", passthrough=["body"]).run()
    (dead,) = objects_of(client, f"{topic}-dead")
    assert (dead["size"], dead["sha256"]) == (len(huge), hashlib.sha256(huge).hexdigest())
    assert huge.startswith(dead["value"].encode())
    assert len(objects_of(client, f"{topic}-out")) == 6
    assert rejects_in(state) == []


@on("kafka-python")
def test_a_prediction_too_large_to_send_is_trimmed(connection, client, topic, state):
    put(client, topic, [*tickets(50), {"text": "parcel", "body": "x" * 1_020_000}])
    daemon(connection, topic, state, passthrough=["body"]).run()
    last = objects_of(client, f"{topic}-out")[-1]
    assert (last["trimmed"], last["offset"], last["prediction"]) == (True, 50, "shipping")
