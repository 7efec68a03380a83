"""Requests, responses and refusals, as the routes see them whichever server carries them."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import NamedTuple

import msgspec

MAX_BODY_BYTES = 2**20


class Request(NamedTuple):
    """An HTTP request. Its `body` is None if it is over MAX_BODY_BYTES."""

    method: str
    path: str
    query: str
    headers: Mapping[str, str]
    body: bytes | None


class Response(NamedTuple):
    """An HTTP response, whose `kind` is its content type."""

    body: bytes
    kind: str = "application/json"
    status: HTTPStatus = HTTPStatus.OK
    headers: Mapping[str, str] = {}


class Refusal(Exception):
    """Ends a request with an error status, and the reason as JSON."""

    def __init__(self, status: HTTPStatus, reason: str, headers: Mapping[str, str] = {}) -> None:
        body = msgspec.json.encode({"error": reason})
        self.response = Response(body, status=status, headers=headers)


def unavailable(reason: str) -> Refusal:
    """Return a refusal that asks the client to try again in a second."""
    return Refusal(HTTPStatus.SERVICE_UNAVAILABLE, reason, {"Retry-After": "1"})
