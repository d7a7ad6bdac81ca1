"""HTTP with a total deadline, over kept-alive connections. Every failure is a `FanmillError`."""

import time
from collections import deque
from collections.abc import Generator
from contextlib import closing, suppress
from email.utils import parsedate_to_datetime
from typing import Protocol, TypeVar

import httpcore
import msgspec

from fanmill_client._endpoint import Endpoint
from fanmill_client._errors import (
    DeadlineExceeded,
    FanmillError,
    FieldError,
    Invalid,
    Unavailable,
    error_for,
)
from fanmill_client._network import DeadlineBackend, Resolver

T = TypeVar("T")

MAX_ANSWER_BYTES = 1 << 20
_MAX_IDLE_CONNECTIONS = 64
# Below the minute or so after which load balancers forget a connection without closing it.
_KEEPALIVE_SECONDS = 30.0
# A stray header must not hold rewards back until their windows have closed.
_MAX_RETRY_AFTER_SECONDS = 300.0

_BROKEN = (httpcore.NetworkError, httpcore.ProtocolError, OSError)


class Requester(Protocol):
    """The methods that a client needs of its transport. A fake client supplies its own."""

    def post(
        self, path: str, body: bytes, deadline: float, max_bytes: int = MAX_ANSWER_BYTES
    ) -> bytes: ...

    def get(self, path: str, seconds: float) -> bytes: ...

    def close(self) -> None: ...


class Answer(msgspec.Struct, frozen=True):
    body: bytes
    headers: list[tuple[bytes, bytes]]

    @property
    def etag(self) -> str | None:
        tags = (value.decode("latin-1") for name, value in self.headers if name.lower() == b"etag")
        return next(tags, None)


class _Failure(msgspec.Struct):
    """The body of an error, in the API's form or in OFREP's."""

    code: str | None = None
    detail: str | None = None
    errors: list[FieldError] | None = None
    error_code: str | None = msgspec.field(name="errorCode", default=None)
    error_details: str | None = msgspec.field(name="errorDetails", default=None)


class _Connection(httpcore.HTTPConnection):
    def __init__(self, endpoint: Endpoint, resolver: Resolver) -> None:
        self.backend = DeadlineBackend(resolver)
        super().__init__(
            endpoint.origin,
            ssl_context=endpoint.ssl_context(),
            keepalive_expiry=_KEEPALIVE_SECONDS,
            network_backend=self.backend,
        )


class Transport:
    """A request has a connection to itself, so no caller ever waits for another."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._resolver = Resolver(endpoint.host)
        self._idle: deque[_Connection] = deque()
        self._closed = False

    def post(
        self, path: str, body: bytes, deadline: float, max_bytes: int = MAX_ANSWER_BYTES
    ) -> bytes:
        return self.request("POST", path, body, deadline, max_bytes, repeatable=True).body

    def get(self, path: str, seconds: float) -> bytes:
        deadline = time.monotonic() + seconds
        return self.request("GET", path, b"", deadline, MAX_ANSWER_BYTES, repeatable=True).body

    def request(
        self,
        method: str,
        path: str,
        body: bytes,
        deadline: float,
        max_bytes: int,
        *,
        repeatable: bool,
        if_match: str | None = None,
    ) -> Answer:
        """Send a request, and give its answer if that is a 2xx.

        A server may close an idle connection just as it is used again. A `repeatable` request is
        then sent once more; any other request takes a new connection from the start.
        """
        request = self._build(method, path, body)
        if if_match is not None:
            request.headers.append((b"If-Match", if_match.encode()))
        try:
            kept = self._take_idle() if repeatable else None
            if kept is not None:
                with suppress(*_BROKEN):
                    return self._exchange(kept, request, deadline, max_bytes)
            fresh = _Connection(self._endpoint, self._resolver)
            return self._exchange(fresh, request, deadline, max_bytes)
        except (httpcore.TimeoutException, *_BROKEN) as error:
            raise self._explain(error) from error

    def download(self, path: str, patience: float) -> Generator[bytes, None, None]:
        """A body of any length, in parts that each come within `patience` seconds."""
        with closing(_Connection(self._endpoint, self._resolver)) as connection:
            try:
                connection.backend.deadline = time.monotonic() + patience
                response = connection.handle_request(self._build("GET", path, b""))
                with closing(response):
                    if response.status != 200:
                        raise _error_from(response, _read(response, MAX_ANSWER_BYTES))
                    for part in response.iter_stream():
                        yield part
                        connection.backend.deadline = time.monotonic() + patience
            except (httpcore.TimeoutException, *_BROKEN) as error:
                raise self._explain(error) from error

    def close(self) -> None:
        """Takes no lock and sends nothing, so a forked child may close what it inherited."""
        self._closed = True
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _build(self, method: str, path: str, body: bytes) -> httpcore.Request:
        headers = [*self._endpoint.headers, (b"Content-Length", b"%d" % len(body))]
        return httpcore.Request(method, self._endpoint.locate(path), headers=headers, content=body)

    def _take_idle(self) -> _Connection | None:
        with suppress(IndexError):
            while (connection := self._idle.pop()).has_expired():
                connection.close()
            return connection
        return None

    def _exchange(
        self, connection: _Connection, request: httpcore.Request, deadline: float, max_bytes: int
    ) -> Answer:
        connection.backend.deadline = deadline
        try:
            with closing(connection.handle_request(request)) as response:
                body = _read(response, max_bytes)
        except BaseException:
            connection.close()
            raise
        if connection.is_available() and len(self._idle) < _MAX_IDLE_CONNECTIONS:
            self._idle.append(connection)
            if self._closed:
                self.close()
        else:
            connection.close()
        if not 200 <= response.status < 300:
            raise _error_from(response, body)
        return Answer(body, response.headers)

    def _explain(self, error: Exception) -> Unavailable:
        url, cause = self._endpoint.url, str(error)[:200]
        if isinstance(error, httpcore.TimeoutException):
            detail = f"{url} did not answer in time ({cause or 'timed out'})"
            return DeadlineExceeded(detail, code="timeout")
        if isinstance(error, httpcore.ProtocolError):
            return Unavailable(f"{url} gave no valid HTTP answer ({cause})", code="bad_answer")
        return Unavailable(f"cannot reach {url} ({cause})", code="unreachable")


def decode(body: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise bad_answer(str(error)) from error


def bad_answer(why: str) -> Unavailable:
    return Unavailable(f"the answer is not one of Fanmill's: {why}", code="bad_answer")


def _read(response: httpcore.Response, max_bytes: int) -> bytes:
    parts, size = [], 0
    for part in response.iter_stream():
        size += len(part)
        if size > max_bytes:
            raise bad_answer(f"it is longer than {max_bytes:,} bytes")
        parts.append(part)
    return b"".join(parts)


def _error_from(response: httpcore.Response, body: bytes) -> FanmillError:
    status = response.status
    try:
        failure = decode(body, _Failure)
    except Unavailable:
        failure = _Failure()
    code, detail = failure.code or failure.error_code, failure.detail or failure.error_details
    error: FanmillError
    if code and detail:
        error = error_for(status, code, detail, failure.errors or ())
    elif status == 413:
        error = Invalid("a proxy found the request too large", code="too_large", status=status)
    else:
        # Even a 404 is no refusal unless it is Fanmill's: proxies send them during a deployment.
        detail = f"HTTP {status} from something other than Fanmill's API: {body[:80]!r}"
        error = Unavailable(detail, code="bad_answer", status=status)
    if isinstance(error, Unavailable):
        error.retry_after = _retry_after(response)
    return error


def _retry_after(response: httpcore.Response) -> float | None:
    for name, value in response.headers:
        if name.lower() == b"retry-after":
            with suppress(ValueError, OverflowError):
                if value.isdigit():
                    seconds = float(value)
                else:
                    seconds = parsedate_to_datetime(value.decode()).timestamp() - time.time()
                return min(max(seconds, 0.0), _MAX_RETRY_AFTER_SECONDS)
    return None
