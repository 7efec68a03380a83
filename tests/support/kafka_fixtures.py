"""A pytest plugin: one real broker for the session, fresh topics on it, and clients."""

import os
from contextlib import closing

import pytest

from streamnb.consumers.kafka.connection import ConnectionOptions
from tests.support.broker import Broker, Cluster, missing_tools
from tests.support.kafka import CLIENTS, in_process, new_name


def _require_tools():
    if reason := missing_tools():
        (pytest.fail if os.environ.get("CI", "").lower() in ("true", "1") else pytest.skip)(reason)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Three brokers with stock settings, for one module, whose tests may kill them."""
    _require_tools()
    with Cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture(scope="session")
def new_broker(tmp_path_factory):
    """Makes a `Broker` that has not started, for tests that restart or reconfigure one."""
    _require_tools()
    return lambda **settings: Broker(tmp_path_factory.mktemp("kafka"), **settings)


@pytest.fixture(scope="session")
def broker(new_broker):
    with new_broker() as running:
        yield running


@pytest.fixture
def topic():
    """A topic name that nothing has used; add a suffix for more."""
    return new_name()


@pytest.fixture(params=["memory", *CLIENTS])
def connection(request):
    """Each backend in turn. A test picks some with `parametrize(..., indirect=True)`."""
    if request.param == "memory":
        return in_process()
    return ConnectionOptions(request.getfixturevalue("broker").bootstrap, request.param)


@pytest.fixture
def client(connection):
    with closing(connection.connect()) as connected:
        yield connected


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def small_steps(monkeypatch):
    """About twenty messages a commit."""
    monkeypatch.setattr("streamnb.consumers.kafka.feed.BATCH_BYTES", 7000)
