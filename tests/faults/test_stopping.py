import json
import socket
from http.client import HTTPConnection, HTTPResponse

import pytest

from testbed.api import CLIENT_KEY
from testbed.faults.audit import Stored


@pytest.mark.drill
def test_sigterm_hangs_up_idle_connections_and_lets_requests_in_flight_finish(
    start_server, sqlite_url
):
    server = start_server(workers=1, database_url=sqlite_url)
    server.api.create()
    idle = HTTPConnection("127.0.0.1", server.port, timeout=60)
    idle.request("GET", "/healthz")
    idle.getresponse().read()
    body = json.dumps({"experiment": "test", "unit": "in flight"})
    head = f"POST /choose HTTP/1.1\r\nHost: fanmill.test\r\nX-API-Key: {CLIENT_KEY}\r\n"
    head += f"Expect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n"
    with idle.sock, socket.create_connection(("127.0.0.1", server.port), timeout=60) as busy:
        busy.sendall(head.encode())
        assert busy.recv(1024).startswith(b"HTTP/1.1 100")
        server.process.terminate()
        assert idle.sock.recv(1) == b""
        busy.sendall(body.encode())
        with HTTPResponse(busy) as response:
            response.begin()
            assert json.load(response)["reason"] == "assigned"
    assert server.process.wait(60) == 0
    assert list(Stored(sqlite_url).decisions) == [("test", "in flight")]
