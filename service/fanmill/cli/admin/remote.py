"""How commands reach a running service: its address, the key, its version, and failures."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from typing import Self, TypeVar
from urllib.parse import quote

import click
import httpx
import msgspec

from fanmill.app.settings import keys_file, stored_keys
from fanmill.cli.terminal import printable
from fanmill.domain.errors import Conflict, Invalid, Refusal, Unauthorized
from fanmill.domain.values import KEY_PATTERN

DEFAULT_URL = "http://127.0.0.1:8000"
# The variables that may hold a key for each role. The first is preferred.
KEY_VARIABLES = {
    "admin": ("FANMILL_ADMIN_KEY",),
    "client": ("FANMILL_CLIENT_KEY", "FANMILL_ADMIN_KEY"),
}
TIMEOUT = httpx.Timeout(60, connect=5)

Answer = TypeVar("Answer")
Query = Mapping[str, str | int | None]

url_option = click.option(
    "--url",
    envvar="FANMILL_URL",
    default=DEFAULT_URL,
    show_default=True,
    show_envvar=True,
    metavar="URL",
    help="The service's address.",
)


class Problem(msgspec.Struct, frozen=True):
    status: int
    code: str
    detail: str


class _Health(msgspec.Struct, frozen=True):
    status: str
    # Releases before 0.3.0 send none.
    version: str = ""


class Refused(Refusal):
    """The service's own refusal, with the `status` and `code` that it gave."""

    def __init__(self, detail: str, *, status: int, code: str) -> None:
        super().__init__(printable(detail), code=code)
        self.status = status


class Unreachable(Refusal):
    """No answer came, or the answer was not Fanmill's."""

    status = 503
    code = "unreachable"


def experiment_path(key: str, *rest: str) -> str:
    """The admin route of an experiment, such as `experiment_path(key, "status")`."""
    if not re.match(KEY_PATTERN, key):
        raise Invalid(
            f"{key!r} cannot be an experiment's key, which is made of A-Z a-z 0-9 . _ - "
            "and starts with a letter or digit."
        )
    return "/".join(("/admin/experiments", key, *(quote(part, safe="") for part in rest)))


class Remote:
    """A connection to the service with a key for `role`. Use it in a `with` block."""

    def __init__(self, url: str, *, role: str = "admin") -> None:
        address = _address(url)
        # The address is shown in messages, so its password is removed.
        self.url = str(address.copy_with(userinfo=b"")).rstrip("/")
        key, self._key_source = _key(role)
        self._version_checked = False
        headers = {b"X-API-Key": key.encode()}
        try:
            self._client = httpx.Client(base_url=address, headers=headers, timeout=TIMEOUT)
        except (ImportError, OSError, ValueError, httpx.InvalidURL) as error:
            raise Invalid(
                f"Check ALL_PROXY, HTTP_PROXY, HTTPS_PROXY and SSL_CERT_FILE: {error}"
            ) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._client.close()

    def get(self, path: str, answer: type[Answer], *, query: Query | None = None) -> Answer:
        return self.send("GET", path, answer, query=query)

    def send(
        self,
        method: str,
        path: str,
        answer: type[Answer],
        *,
        body: object = None,
        query: Query | None = None,
    ) -> Answer:
        """Send `body` as JSON, and decode the reply as `answer`: `object` takes any, or none."""
        with self.stream(method, path, body=body, query=query) as response:
            return self._decoded(response, answer)

    @contextmanager
    def stream(
        self, method: str, path: str, *, body: object = None, query: Query | None = None
    ) -> Iterator[httpx.Response]:
        """A successful response, still unread. A query's None values are left out."""
        try:
            if not self._version_checked:
                self._check_version()
            with self._client.stream(
                method,
                path,
                content=None if body is None else msgspec.json.encode(body),
                headers=None if body is None else {"Content-Type": "application/json"},
                params={name: value for name, value in (query or {}).items() if value is not None},
            ) as response:
                if not response.is_success:
                    raise self._refusal(response)
                yield response
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise Unreachable(
                f"Cannot reach {self.url} ({error}). "
                "Start the service with `fanmill serve`, or give its address with --url."
            ) from error
        except httpx.RequestError as error:
            raise Unreachable(f"The answer from {self.url} broke off ({error}).") from error

    def _check_version(self) -> None:
        """Refuse a service of another release, before anything is sent that it could misread."""
        response = self._client.get("/healthz")
        if not response.is_success:
            raise self._refusal(response)
        ours, theirs = version("fanmill"), self._decoded(response, _Health).version
        # Patch releases share one API.
        if ours.split(".")[:2] != theirs.split(".")[:2]:
            raise Conflict(
                printable(
                    f"This command is Fanmill {ours}, but {self.url} runs "
                    f"{theirs or '0.2.0 or older'}. Use the `fanmill` command of the service's "
                    "release, or upgrade the older of the two. Nothing was changed."
                )
            )
        self._version_checked = True

    def _decoded(self, response: httpx.Response, answer: type[Answer]) -> Answer:
        try:
            return msgspec.json.decode(response.read() or b"null", type=answer)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise Unreachable(
                f"{self.url} did not answer as this version of Fanmill does ({error}). Check --url."
            ) from error

    def _refusal(self, response: httpx.Response) -> Refusal:
        try:
            problem = msgspec.json.decode(response.read(), type=Problem)
        except (msgspec.DecodeError, UnicodeDecodeError):
            moved = f" to {response.headers['location']}" if response.has_redirect_location else ""
            return Unreachable(
                printable(
                    f"{self.url} answered {response.status_code} {response.reason_phrase}{moved}, "
                    "which is not one of Fanmill's answers. Check --url."
                )
            )
        detail = problem.detail
        if response.status_code in (401, 403):
            detail = f"{self.url} refused the key from {self._key_source}: {detail}"
        return Refused(detail, status=response.status_code, code=problem.code)


def _address(url: str) -> httpx.URL:
    wrong = Invalid(f"--url must be an address such as {DEFAULT_URL}, not {url!r}.")
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL as error:
        raise wrong from error
    if address.scheme not in ("http", "https") or not address.host or (address.port or 0) > 65535:
        raise wrong
    return address


def _key(role: str) -> tuple[str, str]:
    """The key, and where it came from."""
    names = KEY_VARIABLES[role]
    found = [(key, name) for name in names if (key := os.environ.get(name, "").strip())]
    if not found:
        file = keys_file(os.environ)
        found = [(stored, str(file)) for stored in map(stored_keys(file).get, names) if stored]
    if not found:
        raise Unauthorized(
            f"No {role} key in {', '.join(names)} or {file}. Set {names[0]}, "
            "or set FANMILL_DATA_DIR to the data directory of `fanmill serve`."
        )
    key, source = found[0]
    if not key.isprintable():
        raise Unauthorized(f"The key from {source} holds a control character. Copy it again.")
    return key, source
