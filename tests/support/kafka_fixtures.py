"""A pytest plugin: one real broker for the session, and fresh topics on it."""

import os
import uuid

import pytest

from tests.support.broker import Broker, Cluster, missing_tools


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
    return f"t{uuid.uuid4().hex[:10]}"
