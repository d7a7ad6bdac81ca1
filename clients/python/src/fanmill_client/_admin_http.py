"""How `AdminClient` talks to the service: paths, queries, JSON bodies and pages."""

import json
import time
from collections.abc import Mapping
from contextlib import closing
from datetime import date
from decimal import Decimal
from typing import Any, BinaryIO, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from fanmill_client import _wire
from fanmill_client._endpoint import Endpoint
from fanmill_client._process import PerProcess
from fanmill_client._transport import MAX_ANSWER_BYTES, Answer, Transport, bad_answer, decode

T = TypeVar("T")

EXPERIMENTS = "/admin/experiments"


class _Page(msgspec.Struct):
    next_cursor: str | None


class AdminHttp:
    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        self._timeout = timeout
        self._transports = PerProcess(lambda: Transport(endpoint), Transport.close)

    def send(
        self,
        method: str,
        path: str,
        fields: object = None,
        *,
        if_match: str | None = None,
        patience: float = 0,
    ) -> Answer:
        """`patience` is added to the timeout, for a request whose work has no bound."""
        if if_match is not None and not (isinstance(if_match, str) and if_match.isprintable()):
            raise _wire.invalid("`if_match` must be an experiment's `etag`")
        body = b"" if fields is None else _encode(fields)
        deadline = time.monotonic() + self._timeout + patience
        return self._transports.get().request(
            method,
            path,
            body,
            deadline,
            1024 * MAX_ANSWER_BYTES,
            repeatable=method == "GET",
            if_match=if_match,
        )

    def call(self, method: str, path: str, kind: type[T], fields: object = None) -> T:
        return decode(self.send(method, path, fields).body, kind)

    def list_all(self, path: str, field: str, kind: type[list[T]], **filters: object) -> list[T]:
        """The items of every page. `field` names the list in each page."""
        items: list[T] = []
        cursor = None
        while True:
            body = self.send("GET", path + query(**filters, cursor=cursor)).body
            if (listed := decode(body, dict[str, msgspec.Raw]).get(field)) is None:
                raise bad_answer(f"it has no `{field}`")
            items += decode(bytes(listed), kind)
            if (cursor := decode(body, _Page).next_cursor) is None:
                return items

    def download(self, path: str, file: BinaryIO) -> None:
        with closing(self._transports.get().download(path, self._timeout)) as parts:
            for part in parts:
                file.write(part)

    def close(self) -> None:
        self._transports.get().close()


def given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def experiment_path(key: str, *rest: str) -> str:
    steps = (quote(step, safe="") for step in rest)
    # A slash in the key would name another route even when quoted.
    return "/".join([EXPERIMENTS, _wire.key("key", key), *steps])


def query(**parameters: object) -> str:
    texts = {name: _as_text(value) for name, value in given(**parameters).items()}
    return "?" + urlencode(texts, errors="backslashreplace") if texts else ""


def _as_text(value: object) -> object:
    if isinstance(value, bool):
        return "true" if value else "false"
    return value.isoformat() if isinstance(value, date) else value


def _encode(fields: object) -> bytes:
    try:
        plain = msgspec.to_builtins(fields, builtin_types=[Decimal], enc_hook=_builtin)
        # msgspec would write NaN as null, which switches a rule off instead of being refused.
        return json.dumps(plain, allow_nan=False, default=float).encode()
    except (TypeError, ValueError) as error:
        raise _wire.invalid(f"every value must be JSON: {error}") from None


def _builtin(value: object) -> object:
    plain = dict(value) if isinstance(value, Mapping) else _wire.scalar(value)
    if type(plain) is type(value):
        raise TypeError(f"this {type(value).__name__} is not")
    return plain
