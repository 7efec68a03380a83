import http.client
import json
from contextlib import closing
from types import SimpleNamespace


def ask(url, path, body=None, method=None, **headers):
    if not isinstance(body, bytes | None):
        body = json.dumps(body).encode()
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    with closing(http.client.HTTPConnection(url.removeprefix("http://"))) as connection:
        connection.request(method or ("GET" if body is None else "POST"), path, body, headers)
        response = connection.getresponse()
        text = response.read().decode()
    is_json = text and response.headers["Content-Type"] == "application/json"
    return SimpleNamespace(
        status=response.status,
        headers=response.headers,
        text=text,
        json=json.loads(text) if is_json else None,
    )
