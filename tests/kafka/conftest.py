from contextlib import closing

import pytest

from streamnb.consumers.kafka.connection import ConnectionOptions
from tests.kafka.helpers import CLIENTS, in_process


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
