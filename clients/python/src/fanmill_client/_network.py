"""Sockets that obey one deadline for a whole request.

An HTTP library's timeouts apply to each socket operation and not at all to DNS, so a server that
trickles bytes could hold a caller for ever. Here every operation gets only the time that is left.
"""

import ipaddress
import socket
import ssl
import threading
import time
from collections.abc import Iterable
from typing import Any

import httpcore

# Small enough to go out in one `send`, whose timeout would otherwise start afresh for each part.
_WRITE_BYTES = 4096
# All of a read is parsed before the deadline is checked again, and tiny chunks are slow to parse.
_READ_BYTES = 4096
_REFRESH_SECONDS = 0.05
# A socket refuses a timeout much longer than this many seconds.
_LONGEST_WAIT_SECONDS = 1e6


def time_left(deadline: float) -> float:
    seconds = deadline - time.monotonic()
    if seconds <= 0:
        raise httpcore.TimeoutException
    return min(seconds, _LONGEST_WAIT_SECONDS)


class Resolver:
    """Looks one host up in a thread, since `getaddrinfo` cannot be interrupted.

    A look-up that outlasts its caller still serves the next one, and the last addresses known
    stand in while DNS is slow or down.
    """

    def __init__(self, host: str) -> None:
        self._host = host
        self._lock = threading.Lock()
        self._finished: threading.Event | None = None
        self._failure = ""
        self._addresses: list[str] = []
        self.last_reached: str | None = None

    def addresses(self, deadline: float) -> list[str]:
        try:
            return [str(ipaddress.ip_address(self._host))]
        except ValueError:
            finished = self._refresh()
        patience = time_left(deadline)
        if self._addresses:
            patience = min(patience / 4, _REFRESH_SECONDS)
        in_time = finished.wait(patience)
        if self._addresses:
            return sorted(self._addresses, key=lambda address: address != self.last_reached)
        if in_time:
            raise httpcore.ConnectError(f"cannot resolve {self._host}: {self._failure}")
        raise httpcore.ConnectTimeout(f"still resolving {self._host}")

    def _refresh(self) -> threading.Event:
        with self._lock:
            if self._finished is not None and not self._finished.is_set():
                return self._finished
            finished = self._finished = threading.Event()
        try:
            threading.Thread(
                target=self._look_up, args=(finished,), name="fanmill-dns", daemon=True
            ).start()
        except RuntimeError:
            # No thread can start while the interpreter exits, which is when the last flush runs.
            self._look_up(finished)
        return finished

    def _look_up(self, finished: threading.Event) -> None:
        try:
            found = socket.getaddrinfo(self._host, None, type=socket.SOCK_STREAM)
            self._addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
        except (OSError, UnicodeError) as error:
            self._failure = str(error)
        finally:
            finished.set()


class DeadlineBackend(httpcore.NetworkBackend):
    """The network under one connection. Whoever holds the connection sets `deadline`."""

    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self.deadline = 0.0

    def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> httpcore.NetworkStream:
        *others, last = self._resolver.addresses(self.deadline)
        for address in others:
            try:
                # An address that swallows packets must leave time for the next one.
                return self._connect(address, port, time_left(self.deadline) / 2)
            except (httpcore.ConnectError, httpcore.ConnectTimeout):
                continue
        return self._connect(last, port, time_left(self.deadline))

    def _connect(self, address: str, port: int, seconds: float) -> httpcore.NetworkStream:
        stream = httpcore.SyncBackend().connect_tcp(address, port, seconds)
        self._resolver.last_reached = address
        return _DeadlineStream(stream, self)


class _DeadlineStream(httpcore.NetworkStream):
    def __init__(self, stream: httpcore.NetworkStream, backend: DeadlineBackend) -> None:
        self._stream = stream
        self._backend = backend

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self._stream.read(min(max_bytes, _READ_BYTES), time_left(self._backend.deadline))

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        for start in range(0, len(buffer), _WRITE_BYTES):
            part = buffer[start : start + _WRITE_BYTES]
            self._stream.write(part, time_left(self._backend.deadline))

    def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> httpcore.NetworkStream:
        try:
            # Python applies a socket's timeout to the handshake as a whole.
            seconds = time_left(self._backend.deadline)
            self._stream = self._stream.start_tls(ssl_context, server_hostname, seconds)
        except BaseException:
            self.close()
            raise
        return self

    def close(self) -> None:
        self._stream.close()

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)
