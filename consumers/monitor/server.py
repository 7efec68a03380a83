"""Serves the routes with waitress, in threads beside the stream."""

import ipaddress
import logging
import socket
import threading
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from waitress.server import create_server

from streamnb.consumers.monitor.app import MAX_BODY_BYTES, App, Monitored
from streamnb.consumers.monitor.guard import Guard
from streamnb.consumers.monitor.history import SAMPLE_SECONDS
from streamnb.consumers.monitor.options import TOKEN_VARIABLE, MonitorOptions
from streamnb.errors import StreamnbError
from streamnb.support.log import log

MAX_CONNECTIONS = 256
IDLE_SECONDS = 30


class _Listener(socket.socket):
    """A listening socket that can stop waitress, which ends only at an exit in its own thread."""

    def __init__(self, host: str, port: int) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__(fileno=socket.create_server((host, port), family=family).detach())
        except (OSError, TypeError) as error:
            reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
            raise StreamnbError(f"--http cannot listen on {host}:{port}: {reason}") from None
        self.stopping = threading.Event()
        self.clients: WeakSet[socket.socket] = WeakSet()
        self._lock = threading.Lock()

    def accept(self) -> tuple[socket.socket, Any]:
        with self._lock:
            if self.stopping.is_set():
                raise SystemExit
            client, address = super().accept()
            self.clients.add(client)
            return client, address

    def stop(self) -> None:
        """End the clients' input, so that waitress has room for one more, and then be that one."""
        with self._lock:
            self.stopping.set()
        for client in self.clients:
            with suppress(OSError):
                client.shutdown(socket.SHUT_RD)
        with socket.socket(self.family) as knock:
            knock.settimeout(1)
            knock.connect_ex(self.getsockname())


class Server:
    """Listens from its making until `close`."""

    def __init__(self, daemon: Monitored, options: MonitorOptions) -> None:
        token, self._listener = options.token(), _Listener(*options.address())
        host, port = self._listener.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        guard = Guard(is_loopback(host), token)
        self._app = App(daemon, guard, options.stuck_seconds())
        self._server = create_server(
            self._app,
            sockets=[self._listener],
            ident="streamnb",
            threads=MAX_CONNECTIONS,  # So that a probe never queues behind predictions.
            connection_limit=MAX_CONNECTIONS,
            channel_timeout=IDLE_SECONDS,
            cleanup_interval=IDLE_SECONDS // 6,
            max_request_header_size=2**15,
            # A body somewhat over the limit is read, so that its sender gets to see the refusal.
            max_request_body_size=4 * MAX_BODY_BYTES,
            recv_bytes=2**16,
            asyncore_use_poll=True,
            log_socket_errors=False,
        )
        self._threads = [
            threading.Thread(target=target, name="streamnb-http", daemon=True)
            for target in (self._server.run, self._sample)
        ]
        for thread in self._threads:
            thread.start()
        log.info("Serving on %s", self.url)
        if not (guard.loopback or token):
            log.warning(f"Off loopback, the page and /predict are closed without {TOKEN_VARIABLE}.")

    def _sample(self) -> None:
        while not self._listener.stopping.wait(SAMPLE_SECONDS):
            self._app.sample()

    def close(self) -> None:
        """Free the sockets and the threads. A route that is stuck is left after five seconds."""
        self._listener.stop()
        for thread in self._threads:
            thread.join()
        self._server.close()
        for client in self._listener.clients:
            client.close()


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


class _IntoOurLog(logging.Handler):
    """Passes on waitress's warnings in the format of streamnb's own."""

    def emit(self, record: logging.LogRecord) -> None:
        log.warning("HTTP server: %s", self.format(record))


logging.getLogger("waitress").addHandler(_IntoOurLog(logging.WARNING))
logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # It warns of every queued request.
