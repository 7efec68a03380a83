import base64
import logging
import socket

import pytest

from streamnb.consumers.monitor.options import MonitorOptions
from streamnb.consumers.monitor.server import is_loopback
from streamnb.errors import SettingsError

TOKEN = "s3cret-tökén"
PRIVATE = [("/", None), ("/status", None), ("/fields", None), ("/predict", {"text": "hi"})]
PUBLIC = ["/metrics", "/healthz", "/readyz"]


@pytest.fixture
def off_loopback(monkeypatch):
    """The server still listens on loopback, but takes it for another address."""
    monkeypatch.setattr("streamnb.consumers.monitor.server.is_loopback", lambda _: False)


def private_statuses(served, **headers):
    return {served.ask(path, body, **headers).status for path, body in PRIVATE}


def basic(credentials):
    return "Basic " + base64.b64encode(credentials.encode()).decode()


def test_addresses_are_on_loopback_unless_a_host_is_given():
    for given in (8080, "8080", ":8080"):
        assert MonitorOptions(http=given).address() == ("127.0.0.1", 8080)
    assert MonitorOptions(http="0.0.0.0:80").address() == ("0.0.0.0", 80)
    assert MonitorOptions(http="[::1]:80").address() == ("::1", 80)
    for given in ("", "localhost", "70000", "::1:80", "http://localhost:80", "-1"):
        with pytest.raises(SettingsError, match="--http takes"):
            MonitorOptions(http=given)
    assert all(map(is_loopback, ["127.0.0.1", "127.8.8.8", "::1"]))
    assert not any(map(is_loopback, ["0.0.0.0", "::", "192.0.2.1"]))


def test_off_loopback_without_a_token_only_metrics_and_probes_are_open(serve, off_loopback, caplog):
    served = serve()
    for offered in ("", "Bearer ", basic(":"), "Bearer None"):
        assert private_statuses(served, Authorization=offered) == {403}
    assert {served.ask(path, Host="worker.example").status for path in PUBLIC} == {200}
    assert "closed without STREAMNB_HTTP_TOKEN" in caplog.text


def test_off_loopback_the_token_opens_the_rest(serve, off_loopback, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("STREAMNB_HTTP_TOKEN", TOKEN)
    served = serve()
    for wrong in ("", "Bearer s3cret", f"Bearer {TOKEN}x", basic(f"{TOKEN}:"), "Basic é", TOKEN):
        assert private_statuses(served, Authorization=wrong.encode()) == {401}
    assert served.ask("/").headers["WWW-Authenticate"].startswith("Basic")
    for right in (f"Bearer {TOKEN}", basic(f"anyone:{TOKEN}")):
        assert private_statuses(served, Authorization=right.encode(), Host="a.example") == {200}
    assert {served.ask(path).status for path in PUBLIC} == {200}
    assert "s3cret" not in caplog.text + served.ask("/metrics").text


def test_a_token_is_asked_for_on_loopback_too_once_there_is_one(serve, tmp_path):
    (tmp_path / "token").write_text("abc\r\n", encoding="utf-8-sig")
    served = serve(http_token_file=tmp_path / "token")
    assert private_statuses(served) == {401}
    assert private_statuses(served, Authorization="Bearer abc", Host="proxy.example") == {200}


def test_loopback_refuses_other_names_and_other_sites(serve):
    served = serve()
    assert served.url.startswith("http://127.0.0.1:")
    for host in ("localhost:1", "LOCALHOST", "127.0.0.1:1", "[::1]:1"):
        assert private_statuses(served, Host=host) == {200}
    for host in ("other.example", "localhost.other.example", "127.0.0.1.example"):
        assert private_statuses(served, Host=host) == {403}
        assert served.ask("/metrics", Host=host).status == 403
    for malformed in ("[", ""):  # Some versions of waitress refuse these themselves.
        assert private_statuses(served, Host=malformed) <= {400, 403}
        assert served.ask("/metrics", Host=malformed).status in (400, 403)
    for headers, status in [
        ({"Origin": served.url}, 200),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec_Fetch_Site": "same-site"}, 403),
        ({"Sec_Fetch_Site": "same-origin", "Origin": "https://proxy.example"}, 200),
    ]:
        assert served.ask("/predict", {}, **headers).status == status


def test_set_up_mistakes_stop_the_command(streamnb, tmp_path):
    run = ("run", "--bootstrap", "memory://none", "--topic", "in", "--state", tmp_path / "state")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = streamnb(*run, "--http", taken.getsockname()[1])
    assert done.status == 1 and done.err.endswith("Address already in use\n")
    (tmp_path / "token").write_text("\n")
    done = streamnb(*run, "--http", "0", "--http-token-file", tmp_path / "token")
    assert done.status == 2 and "token is empty" in done.err
    assert streamnb(*run, "--stuck-after", "5s").status == 2
