from contextlib import ExitStack, closing
from functools import partial

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.kafka import daemon, eventually, in_process, objects_of, put, running
from tests.support.web import ask


class Served:
    """A daemon with --http on an in-process topic."""

    def __init__(self, stack, state, **settings):
        connection = in_process()
        self.client = stack.enter_context(closing(connection.connect()))
        for topic in filter(None, ("in", settings.get("labels_topic"))):
            put(self.client, topic, [])
        self.daemon = daemon(connection, "in", state, until_end=False, **{"http": 0} | settings)
        stack.enter_context(running(self.daemon))
        self.url = self.daemon.url
        self.ask = partial(ask, self.url)

    def feed(self, messages, topic="in"):
        expected = self.daemon.status().messages + len(messages)
        put(self.client, topic, messages)
        eventually(lambda: self.daemon.status().messages == expected)

    def published(self):
        return objects_of(self.client, "in-out")

    def metrics(self):
        return {
            (sample.name, *sample.labels.values()) if sample.labels else sample.name: sample.value
            for family in text_string_to_metric_families(self.ask("/metrics").text)
            for sample in family.samples
        }


@pytest.fixture
def serve(tmp_path, monkeypatch):
    monkeypatch.delenv("STREAMNB_HTTP_TOKEN", raising=False)
    monkeypatch.setattr("streamnb.consumers.daemon.worker.POLL_SECONDS", 0.02)
    with ExitStack() as stack:
        yield lambda **settings: Served(stack, tmp_path / "state", **settings)
