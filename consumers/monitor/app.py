"""The routes: what each path answers."""

import base64
import hashlib
import re
import time
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from importlib import resources
from typing import Any, NamedTuple, Protocol
from urllib.parse import parse_qs
from wsgiref.types import StartResponse, WSGIEnvironment

import msgspec
from prometheus_client.exposition import choose_encoder

from streamnb.consumers.formats.json import decode_json
from streamnb.consumers.monitor.budget import Budget
from streamnb.consumers.monitor.exchange import Refusal, Response, unavailable
from streamnb.consumers.monitor.guard import Guard
from streamnb.consumers.monitor.history import StatusHistory
from streamnb.consumers.monitor.metrics import PrometheusMetrics
from streamnb.consumers.monitor.predictor import Predictor, compile_explaining
from streamnb.consumers.monitor.status import Status
from streamnb.consumers.pipeline.learner import Learner
from streamnb.support.packing import MAX_DEPTH

MAX_BODY_BYTES = 2**20
MAX_MESSAGES = 1000
_FIELDS_SHOWN = 30
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class Monitored(Protocol):
    """What the routes ask of a daemon. Any thread may ask."""

    @property
    def options(self) -> Any: ...

    @property
    def learner(self) -> Learner | None: ...

    def status(self) -> Status: ...


class Route(NamedTuple):
    """How one path is answered, and whether that needs the token."""

    answer: Callable[[WSGIEnvironment], Response]
    private: bool = True
    methods: tuple[str, ...] = ("GET", "HEAD")


class App:
    """A WSGI application that answers requests about one daemon, on any number of threads."""

    def __init__(self, daemon: Monitored, guard: Guard, stuck_after: float) -> None:
        self._daemon, self._guard, self._stuck_after = daemon, guard, stuck_after
        self._history = StatusHistory()
        self._metrics = PrometheusMetrics(daemon.status)
        self._budget = Budget(lambda: daemon.status().lag > 0)
        self._predictor: Predictor | None = None
        page = _page()
        self._routes = {
            "/": Route(lambda _: page),
            "/status": Route(self._status),
            "/fields": Route(self._fields),
            "/predict": Route(self._predict, methods=("POST",)),
            "/metrics": Route(self._scrape, private=False),
            "/healthz": Route(partial(self._probe, Status.why_unhealthy), private=False),
            "/readyz": Route(partial(self._probe, Status.why_unready), private=False),
        }

    def __call__(self, request: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
        started = time.monotonic()
        try:
            response = self._route(request)
        except Refusal as refusal:
            response = refusal.response
        if request["PATH_INFO"] == "/predict":
            self._metrics.predict_requests.labels(response.status.value).inc()
            self._metrics.predict_seconds.observe(time.monotonic() - started)
        body, kind, status, own_headers = response
        headers = {
            "Content-Type": kind,
            "Content-Length": str(len(body)),
            **_HEADERS,
            **own_headers,
        }
        start_response(f"{status.value} {status.phrase}", list(headers.items()))
        return [] if request["REQUEST_METHOD"] == "HEAD" else [body]

    def sample(self) -> None:
        """Add the daemon's status to the history that the page draws."""
        self._history.add(self._daemon.status())
        predictor = self._predictor
        if predictor and predictor.stream is not self._daemon.learner:
            self._predictor = None  # Or it would keep a replaced model in memory.

    def _route(self, request: WSGIEnvironment) -> Response:
        route = self._routes.get(request["PATH_INFO"])
        if route is None:
            raise Refusal(HTTPStatus.NOT_FOUND, f"the paths are {', '.join(self._routes)}")
        self._guard.check(request, private=route.private)
        if request["REQUEST_METHOD"] not in route.methods:
            allowed = {"Allow": ", ".join(route.methods)}
            raise Refusal(HTTPStatus.METHOD_NOT_ALLOWED, f"use {route.methods[0]}", allowed)
        return route.answer(request)

    def _scrape(self, request: WSGIEnvironment) -> Response:
        encode, kind = choose_encoder(request.get("HTTP_ACCEPT", ""))
        return Response(encode(self._metrics.registry), kind)

    def _probe(self, why: Callable[[Status, float], str | None], _: WSGIEnvironment) -> Response:
        """Answer from the status alone, so that a stuck model cannot block a probe."""
        problem = why(self._daemon.status(), self._stuck_after)
        status = HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK
        return Response(f"{problem or 'ok'}\n".encode(), "text/plain; charset=utf-8", status)

    def _status(self, _: WSGIEnvironment) -> Response:
        status, learner = self._daemon.status(), self._daemon.learner
        facts = {name: value for name, value in vars(status).items() if name != "predictions"}
        facts |= {
            "topics": self._daemon.options.inputs,
            "model": learner and learner.model.name,
            "problem": status.why_unready(self._stuck_after),
            "checkpoint_age": status.checkpoint_age,
            "history": self._history.points(status),
            "classes": self._history.class_mix(status),
        }
        return Response(msgspec.json.encode(facts))

    def _fields(self, _: WSGIEnvironment) -> Response:
        with self._budget.turn():
            fields = sorted(self._learner().model.fields, key=lambda field: -field.terms)
        return Response(msgspec.json.encode([f._asdict() for f in fields[:_FIELDS_SHOWN]]))

    def _predict(self, request: WSGIEnvironment) -> Response:
        if int(request.get("CONTENT_LENGTH") or 0) > MAX_BODY_BYTES:
            raise _too_large(f"{MAX_BODY_BYTES:,} bytes")
        query = parse_qs(request["QUERY_STRING"], keep_blank_values=True)
        explain = query.get("explain", ["0"])[-1].lower() not in ("0", "false", "no")
        if explain:
            compile_explaining(type(self._learner().model))
        with self._budget.turn():
            asked = _decoded(request["wsgi.input"].read())
            many = isinstance(asked, list)
            if many and len(asked) > MAX_MESSAGES:
                raise _too_large(f"{MAX_MESSAGES:,} messages")
            stream, predictor = self._learner(), self._predictor
            if predictor is None or predictor.stream is not stream:
                predictor = self._predictor = Predictor(stream)
            answers, problems = predictor.predict(asked if many else [asked], explain)
        if many:
            return Response(b"[%s]" % b",".join(answers))
        if problems:
            raise Refusal(HTTPStatus.BAD_REQUEST, problems[0])
        return Response(answers[0])

    def _learner(self) -> Learner:
        if (learner := self._daemon.learner) is None:
            raise unavailable("the model is not restored yet")
        return learner


def _too_large(limit: str) -> Refusal:
    return Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"a request holds at most {limit}")


def _decoded(body: bytes) -> Any:
    try:
        return decode_json(body)
    except RecursionError:
        raise Refusal(HTTPStatus.BAD_REQUEST, f"nested more than {MAX_DEPTH} levels deep") from None
    except (ValueError, msgspec.DecodeError) as error:
        reason = f"send a JSON object or a list of them: {error}"
        raise Refusal(HTTPStatus.BAD_REQUEST, reason) from None


def _page() -> Response:
    """Return the page, under a policy that lets only its own script and style take effect."""
    html = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    policy = ["default-src 'none'", "connect-src 'self'", "img-src data:"]
    policy += ["base-uri 'none'", "form-action 'none'", "frame-ancestors 'none'"]
    for tag, code in re.findall(r"<(script|style)>(.*?)</\1>", html, re.DOTALL):
        digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
        policy.append(f"{tag}-src 'sha256-{digest}'")
    headers = {"Content-Security-Policy": "; ".join(policy)}
    return Response(html.encode(), "text/html; charset=utf-8", headers=headers)
