"""Bodies that stall, trickle, break off or are garbled, sent to a real server on every route."""

import json
import re
import shutil
import socket
import time
from contextlib import ExitStack, suppress

import pytest

from testbed.api import ADMIN_KEY
from testbed.processes import Server, wait_for

IMPATIENT = """
import sys
from fanmill.web import bodies, server
bodies.BODY_SECONDS = 1.5
server.main(sys.argv[1], 1)
"""
CHUNKED = "Transfer-Encoding: chunked"
CHOOSE = json.dumps({"experiment": "test", "unit": "u"}).encode()
# The fast path, the long way to the same view, and each other kind of route that reads a body.
READERS = [
    ("POST /choose", ""),
    ("POST /reward", "Origin: https://shop.example\r\n"),
    ("POST /ofrep/v1/evaluate/flags", ""),
    ("POST /admin/experiments", ""),
    ("POST /sign-in", "Content-Type: application/x-www-form-urlencoded\r\n"),
]
# These answer without reading it.
IGNORERS = {"GET /healthz": 200, "POST /nowhere": 404}


@pytest.fixture(scope="module")
def server(tmp_path_factory, sqlite_template):
    folder = tmp_path_factory.mktemp("impatient")
    database = shutil.copy(sqlite_template, folder)
    running = Server(folder, database_url=f"sqlite:///{database}")
    running.command[1:] = ["-c", IMPATIENT, f"127.0.0.1:{running.port}"]
    try:
        running.start().api.create()
        yield running
        assert "Traceback" not in running.log.read_text()
    finally:
        running.remove()


@pytest.fixture
def send(server):
    with ExitStack() as stack:

        def sent(line, headers, body=b""):
            connection = socket.create_connection(("127.0.0.1", server.port), timeout=30)
            head = f"{line} HTTP/1.1\r\nHost: x\r\nX-API-Key: {ADMIN_KEY}\r\n{headers}\r\n\r\n"
            stack.enter_context(connection).sendall(head.encode() + body)
            return connection

        yield sent


def until_closed(connection):
    received = b""
    with suppress(ConnectionResetError):
        while part := connection.recv(65536):
            received += part
    return received


def statuses(connection):
    return [int(found) for found in re.findall(rb"HTTP/1.1 (\d+) ", until_closed(connection))]


def test_a_body_that_stalls_or_trickles_is_cut_off_and_others_are_served(server, send):
    routes = [(*reader, 408) for reader in READERS]
    routes += [(line, "", status) for line, status in IGNORERS.items()]
    framings = [("Content-Length: 100000", b"{"), (CHUNKED, b"fffff\r\n{")]
    stalled, trickling = (
        {
            send(line, headers + framing, start): status
            for line, headers, status in routes
            for framing, start in framings
        }
        for _ in range(2)
    )
    assert server.api.choose("meanwhile")["reason"] == "assigned"

    def all_cut_off():
        cut = 0
        for connection in trickling:
            try:
                connection.send(b" ")
            except ConnectionError:
                cut += 1
        return cut == len(trickling)

    wait_for(all_cut_off, 30)
    for connection, status in (stalled | trickling).items():
        assert statuses(connection) == [status]


@pytest.mark.parametrize(
    "body", [b"zz\r\n{}\r\n0\r\n\r\n", b"2\r\n{}XX0\r\n\r\n", b"2\r\n{}\r\n0\r\nno colon\r\n\r\n"]
)
def test_a_malformed_chunk_is_a_400_and_ends_the_connection(send, body):
    for line, headers in READERS:
        answer = until_closed(send(line, headers + CHUNKED, body))
        assert re.findall(rb"HTTP/1.1 (\d+) ", answer) == [b"400"], line
        assert b"chunks is malformed" in answer
    for line, status in IGNORERS.items():
        assert statuses(send(line, CHUNKED, body)) == [status]


@pytest.mark.parametrize(
    ("framing", "start"), [("Content-Length: 500", b""), (CHUNKED, b"1f4\r\n")]
)
def test_a_body_that_breaks_off_is_not_taken_for_a_whole_one(send, framing, start):
    for line, headers in READERS:
        connection = send(line, headers + framing, start + CHOOSE)
        connection.shutdown(socket.SHUT_WR)
        assert statuses(connection) == [400], line


def test_a_body_in_parts_is_taken_and_its_connection_goes_on(send):
    connection = send("POST /choose", CHUNKED)
    for part in (CHOOSE[:10], CHOOSE[10:], b""):
        time.sleep(0.02)
        connection.sendall(b"%x\r\n%b\r\n" % (len(part), part))
    connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n")
    assert statuses(connection) == [200, 200]
