"""The HTTP server's limits, and how it closes."""

import select
import socket
import threading
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from types import SimpleNamespace

import psutil
import pytest

from streamnb.consumers.monitor import server
from streamnb.consumers.monitor.app import MAX_BODY_BYTES
from streamnb.consumers.monitor.options import MonitorOptions
from streamnb.consumers.monitor.status import Status
from tests.support.kafka import eventually
from tests.support.web import ask

PROBE = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"


@pytest.fixture(autouse=True)
def no_token_and_no_sampling(monkeypatch):
    monkeypatch.delenv("STREAMNB_HTTP_TOKEN", raising=False)
    monkeypatch.setattr(server, "SAMPLE_SECONDS", 600)


def start(status=Status):
    """Serve a daemon that has no model yet."""
    return server.Server(SimpleNamespace(status=status, learner=None), MonitorOptions("0"))


def address_of(served):
    return "127.0.0.1", int(served.url.rpartition(":")[2])


def connect(served, sent=b""):
    client = socket.create_connection(address_of(served), timeout=30)
    client.sendall(sent)
    return client


def is_closed(client):
    try:
        return client.recv(1) == b""
    except ConnectionResetError:
        return True


def server_threads():
    return [
        thread
        for thread in threading.enumerate()
        if thread.name.startswith(("streamnb-http", "waitress"))
    ]


def test_stopping_the_daemon_stops_its_server(serve):
    served = serve()
    with connect(served) as idle:
        served.ask("/healthz")
        served.daemon.stop()
        assert is_closed(idle)
    eventually(lambda: not server_threads())


def test_closing_frees_the_port_the_connections_and_the_threads():
    files = psutil.Process().num_fds()
    served = start()
    with connect(served) as idle, connect(served, PROBE[:20]) as halfway:
        assert ask(served.url, "/healthz").status == 200
        assert server_threads()
        served.close()
        eventually(lambda: not server_threads())
        assert is_closed(idle) and is_closed(halfway)
    assert psutil.Process().num_fds() <= files
    socket.create_server(address_of(served)).close()


def test_closing_lets_a_request_under_way_be_answered(caplog):
    asked = threading.Event()
    served = start(lambda: asked.set() or time.sleep(0.2) or Status())
    with connect(served, PROBE) as client:
        asked.wait(60)
        served.close()
        assert client.recv(99).startswith(b"HTTP/1.1 200")
    assert not [record for record in caplog.records if record.levelname != "INFO"]


def test_a_server_that_is_full_makes_clients_wait_and_still_closes(monkeypatch):
    monkeypatch.setattr(server, "MAX_CONNECTIONS", 5)
    served = start()
    with ExitStack() as stack:
        clients = [stack.enter_context(connect(served, PROBE)) for _ in range(6)]
        assert clients[0].recv(99).startswith(b"HTTP/1.1 200")
        assert not select.select(clients[-1:], [], [], 0.3)[0]
        stack.callback(served.close)
    eventually(lambda: not server_threads())


def test_an_idle_connection_is_closed(monkeypatch):
    monkeypatch.setattr(server, "IDLE_SECONDS", 1)
    with closing(start()) as served, connect(served, PROBE[:20]) as client:
        assert is_closed(client)


def test_one_connection_serves_bodies_in_chunks_and_those_too_large():
    with closing(start()) as served, closing(HTTPConnection(*address_of(served))) as client:
        for body, status in [
            (iter([b"{", b"}"]), 503),
            (iter([b" " * MAX_BODY_BYTES] * 2), 413),
            (b"{}".ljust(MAX_BODY_BYTES), 503),
            (b"{}".ljust(MAX_BODY_BYTES + 1), 413),
            (b" " * 3 * MAX_BODY_BYTES, 413),
        ]:
            client.request("POST", "/predict", body)
            with client.getresponse() as response:
                assert response.read() and (response.status, response.will_close) == (status, False)


def test_a_client_that_has_finished_sending_is_answered():
    """A probe such as `printf ... | nc` shuts its half of the connection at once."""
    served = start(lambda: time.sleep(0.1) or Status())
    with closing(served), connect(served, PROBE) as client:
        client.shutdown(socket.SHUT_WR)
        assert client.recv(9999).startswith(b"HTTP/1.1 200")


def test_a_route_that_fails_is_logged_and_the_server_goes_on(caplog):
    with closing(start(lambda: 1 / 0)) as served:
        assert ask(served.url, "/healthz").status == 500
        assert ask(served.url, "/").status == 200
    assert "ZeroDivisionError" in caplog.text
