"""Serves the routes with Tornado's HTTP/1 server, in threads beside the stream."""

import asyncio
import ipaddress
import logging
import socket
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from email.utils import formatdate
from typing import Any
from urllib.parse import unquote

from tornado import httputil
from tornado.http1connection import HTTP1ConnectionParameters, HTTP1ServerConnection
from tornado.iostream import IOStream

from streamnb.consumers.monitor.app import App, Monitored
from streamnb.consumers.monitor.exchange import MAX_BODY_BYTES, Request, Response
from streamnb.consumers.monitor.guard import Guard
from streamnb.consumers.monitor.history import SAMPLE_SECONDS
from streamnb.consumers.monitor.options import TOKEN_VARIABLE, MonitorOptions
from streamnb.errors import StreamnbError
from streamnb.support.log import log
from streamnb.support.threads import Helpers

MAX_CONNECTIONS = 256
IDLE_SECONDS = 30
_CLOSE_SECONDS = 2


class Server(httputil.HTTPServerConnectionDelegate):
    """Listens from its making until `close`. One thread has the sockets, and others the routes."""

    def __init__(self, daemon: Monitored, options: MonitorOptions) -> None:
        token, listener = options.token(), _listen(*options.address())
        host, port = listener.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        guard = Guard(is_loopback(host), token)
        self._app = App(daemon, guard, options.stuck_seconds())
        # A thread for each, so that a probe never queues behind predictions.
        self._workers = Helpers("http", MAX_CONNECTIONS)
        self._connections: set[Any] = set()
        self._answering: set[asyncio.Future[Response]] = set()
        self._closing: Future[None] = Future()
        self._thread = threading.Thread(
            target=asyncio.run, args=[self._serve(listener)], name="streamnb-http", daemon=True
        )
        self._thread.start()
        log.info("Serving on %s", self.url)
        if not (guard.loopback or token):
            log.warning(
                "Off loopback, the page and /predict are closed without %s.", TOKEN_VARIABLE
            )

    def close(self) -> None:
        """Give the requests under way a moment to end, and free the sockets and the threads."""
        self._closing.set_result(None)
        self._thread.join()

    async def _serve(self, listener: socket.socket) -> None:
        closing = asyncio.wrap_future(self._closing)
        with listener:
            accepting: asyncio.Future[Any] = asyncio.create_task(self._accept(listener))
            while not (await asyncio.wait([closing], timeout=SAMPLE_SECONDS))[0]:
                self._app.sample()
            accepting.cancel()
            await asyncio.wait([accepting, *self._answering], timeout=_CLOSE_SECONDS)
        for connection in list(self._connections):
            await connection.close()
        self._workers.shutdown(wait=not self._answering)

    async def _accept(self, listener: socket.socket) -> None:
        """Accept connections up to the limit. Any more wait in the listener's backlog."""
        listener.setblocking(False)
        limits = HTTP1ConnectionParameters(
            max_header_size=2**15,
            header_timeout=IDLE_SECONDS,
            max_body_size=sys.maxsize,  # Tornado's own refusal would be a 400.
            body_timeout=IDLE_SECONDS,
        )
        while True:
            # A request is still answered if its client has gone, so those are counted too.
            while max(len(self._connections), len(self._answering)) < MAX_CONNECTIONS:
                try:
                    client, _ = await asyncio.get_running_loop().sock_accept(listener)
                except OSError:  # The process may be out of file descriptors.
                    break
                stream = IOStream(client, max_buffer_size=MAX_BODY_BYTES)
                stream.set_nodelay(True)
                connection = HTTP1ServerConnection(stream, limits)
                self._connections.add(connection)
                connection.start_serving(self)
            await asyncio.sleep(0.05)

    def start_request(self, server_conn: object, request_conn: Any) -> "_Exchange":
        return _Exchange(request_conn, self._answer)

    def on_close(self, server_conn: object) -> None:
        self._connections.discard(server_conn)

    def _answer(self, request: Request) -> asyncio.Future[Response]:
        answer = asyncio.wrap_future(self._workers.submit(self._app.answer, request))
        self._answering.add(answer)
        answer.add_done_callback(self._answering.discard)
        return answer


class _Exchange(httputil.HTTPMessageDelegate):
    """Gathers one request, and writes its response."""

    def __init__(self, connection: Any, answer: Callable[[Request], asyncio.Future[Response]]):
        self._connection, self._answer, self._body = connection, answer, bytearray()

    def headers_received(self, start_line: Any, headers: Any) -> Awaitable[Any] | None:
        path, _, query = start_line.path.partition("?")
        path = "/" + unquote(path).lstrip("/")
        self._request = Request(start_line.method, path, query, headers, None)
        # A body somewhat over the limit is read, so that its sender gets to see the refusal.
        length = headers.get("Content-Length", "")
        return (
            self._respond() if length.isdecimal() and float(length) > 4 * MAX_BODY_BYTES else None
        )

    def data_received(self, chunk: bytes) -> None:
        if len(self._body) <= MAX_BODY_BYTES:
            self._body += chunk

    def finish(self) -> None:
        self._respond(bytes(self._body) if len(self._body) <= MAX_BODY_BYTES else None)

    def _respond(self, body: bytes | None = None) -> Awaitable[Response]:
        answer = self._answer(self._request._replace(body=body))
        answer.add_done_callback(lambda _: self._write(answer.result()))
        return answer

    def _write(self, response: Response) -> None:
        body, kind, status, own_headers = response
        headers = {
            "Content-Type": kind,
            "Content-Length": str(len(body)),
            "Cache-Control": "no-store",
            "X-Content-Type-Options": "nosniff",
            "Date": formatdate(usegmt=True),
            "Server": "streamnb",
        }
        written = self._connection.write_headers(
            httputil.ResponseStartLine("HTTP/1.1", status, status.phrase),
            httputil.HTTPHeaders(headers | dict(own_headers)),
            None if self._request.method == "HEAD" else body,
        )
        self._connection.finish()
        unread = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._connection.close)
        written.add_done_callback(lambda _: unread.cancel())


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=1024)
    except (OSError, TypeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise StreamnbError(f"--http cannot listen on {host}:{port}: {reason}") from None


class _IntoOurLog(logging.Handler):
    """Passes on Tornado's warnings in the format of streamnb's own."""

    def emit(self, record: logging.LogRecord) -> None:
        log.warning("HTTP server: %s", self.format(record))


logging.getLogger("tornado").addHandler(_IntoOurLog(logging.WARNING))
