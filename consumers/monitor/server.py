"""Runs the application on waitress, in threads beside the stream."""

import ipaddress
import logging
import socket
import threading
from typing import TYPE_CHECKING, Any

from waitress import wasyncore
from waitress.server import create_server

from streamnb.consumers.monitor.app import MAX_BODY_BYTES, App
from streamnb.consumers.monitor.guard import Guard
from streamnb.consumers.monitor.history import SAMPLE_SECONDS
from streamnb.consumers.monitor.options import TOKEN_VARIABLE, MonitorOptions
from streamnb.errors import StreamnbError

if TYPE_CHECKING:
    from streamnb.consumers import Daemon

log = logging.getLogger("streamnb")

MAX_CONNECTIONS = 256


class Server:
    """Listens from its making until `close`."""

    def __init__(self, daemon: "Daemon", options: MonitorOptions) -> None:
        token, listener = options.token(), _listen(*options.address())
        host, port = listener.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        guard = Guard(is_loopback(host), token)
        self._app = App(daemon, guard, options.stuck_seconds())
        self._channels: dict[int, Any] = {}
        self._server: Any = create_server(
            self._app,
            self._channels,
            sockets=[listener],
            ident="streamnb",
            # A thread for each, so that a probe never queues behind predictions.
            threads=MAX_CONNECTIONS,
            connection_limit=MAX_CONNECTIONS,
            channel_timeout=30,
            cleanup_interval=5,
            max_request_header_size=2**15,
            # A body somewhat over the limit is read, so that its sender gets to see the refusal.
            max_request_body_size=4 * MAX_BODY_BYTES,
            recv_bytes=2**16,
            asyncore_use_poll=True,
            log_socket_errors=False,
        )
        self._closing = threading.Event()
        self._threads = [
            threading.Thread(target=target, name="streamnb-http", daemon=True)
            for target in (self._server.run, self._sample)
        ]
        for thread in self._threads:
            thread.start()
        log.info("Serving on %s", self.url)
        if not (guard.loopback or token):
            log.warning(
                "Off loopback, the page and /predict are closed without %s.", TOKEN_VARIABLE
            )

    def _sample(self) -> None:
        while not self._closing.wait(SAMPLE_SECONDS):
            self._app.sample()

    def close(self) -> None:
        self._closing.set()
        self._server.task_dispatcher.shutdown(timeout=2)
        # Sockets belong to the server's thread, whose loop ends when it has none.
        self._server.trigger.pull_trigger(lambda: wasyncore.close_all(self._channels))
        for thread in self._threads:
            thread.join()


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise StreamnbError(f"--http cannot listen on {host}:{port}: {reason}") from None


class _IntoOurLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log.warning("HTTP server: %s", self.format(record))


logging.getLogger("waitress").addHandler(_IntoOurLog(logging.WARNING))
logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # It warns of every queued request.
