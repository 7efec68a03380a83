"""What a route answers with: a response, or a refusal."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import NamedTuple

import msgspec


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
