"""Exits with 0 if the daemon in this container answers /healthz, on the port of STREAMNB_HTTP."""

import os
import sys
from http.client import HTTPConnection, HTTPException

host, _, port = os.environ["STREAMNB_HTTP"].rpartition(":")
host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(host, host)
try:
    connection = HTTPConnection(f"{host}:{port}", timeout=4)
    connection.request("GET", "/healthz", headers={"Host": "localhost"})
    response = connection.getresponse()
except (OSError, HTTPException) as error:
    sys.exit(f"no answer on port {port}: {error}")
print(response.read().decode(), end="")
sys.exit(response.status != 200)
