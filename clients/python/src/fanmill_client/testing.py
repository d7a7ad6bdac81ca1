"""Clients for your own tests. They need no server, and keep what your code sent them.

They are the real clients over a pretend service, so they check keys, units and types alike.
"""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, get_args
from urllib.parse import unquote

import msgspec
from msgspec import Struct

from fanmill_client import _wire
from fanmill_client._async_client import AsyncClient
from fanmill_client._client import BaseClient, Client
from fanmill_client._errors import Invalid, NotFound, Refused
from fanmill_client._session import Options
from fanmill_client._values import Unit

__all__ = ["AsyncFakeClient", "FakeClient", "SentChoose", "SentReward"]

_Why = Literal[
    "no_id", "not_started", "holdout", "audience", "layer", "traffic", "ended", "crawler"
]


class SentChoose(Struct, frozen=True, kw_only=True):
    """One call of `choose`, or one item of `choose_many`."""

    experiment: str
    unit: str
    attributes: dict[str, Any] = {}
    force: str | None = None
    preview: bool = False
    ticket: str | None = None


class SentReward(Struct, frozen=True, kw_only=True):
    """One call of `reward`, which sets `experiment`, or of `track`, which sets `event`.

    `at` is in Unix seconds, and is None unless the caller gave it.
    """

    experiment: str | None = None
    event: str | None = None
    unit: str
    value: float | None = None
    currency: str | None = None
    at: float | None = None


class _Given(NamedTuple):
    arm: str
    payload: Any
    why: _Why | None = None


class _PretendService:
    def __init__(self) -> None:
        self.arms: dict[tuple[str, str | None], _Given] = {}
        self.chooses: list[SentChoose] = []
        self.rewards: list[SentReward] = []
        self.aliases: list[tuple[str, str]] = []
        self._owners: dict[str, str] = {}
        self._tickets: dict[tuple[str, str, str], _Given] = {}
        self._seen: dict[tuple[object, ...], SentReward] = {}

    def post(self, path: str, body: bytes, deadline: float, max_bytes: int = 0) -> bytes:
        request = msgspec.json.decode(body)
        if path == "/alias":
            answer = request | {"joined": self._join(request["unit"], request["alias"])}
        elif path == "/choose":
            answer = self._choose(request)
        elif path == "/choose/batch":
            answer = {"results": [self._choose_item(item) for item in request["requests"]]}
        elif path == "/reward/batch":
            answer = {"results": [self._reward(item) for item in request["requests"]]}
        else:
            answer = self._evaluate(unquote(path.rpartition("/")[2]), request["context"])
        return msgspec.json.encode(answer)

    def get(self, path: str, seconds: float) -> bytes:
        raise NotFound("the fake client caches nothing", code="not_found", status=404)

    def close(self) -> None:
        pass

    def _choose(self, request: dict[str, Any]) -> dict[str, Any]:
        sent = msgspec.convert(request, SentChoose)
        self.chooses.append(sent)
        given = self._given(sent) if sent.ticket is None else self._shown(sent, sent.ticket)
        answer: dict[str, Any] = {"experiment": sent.experiment, "unit": sent.unit}
        if sent.force is not None:
            payload = given.payload if given and given.arm == sent.force else None
            return answer | {"arm": sent.force, "payload": payload, "reason": "forced"}
        if given is None:
            raise NotFound("the fake client was given no arm", code="not_found", status=404)
        answer |= {"arm": given.arm, "payload": given.payload}
        if sent.preview:
            return answer | {"reason": "preview", "ticket": self._issue(sent, given)}
        return answer | {"reason": "not_enrolled" if given.why else "assigned", "why": given.why}

    def _join(self, unit: str, alias: str) -> bool:
        self.aliases.append((unit, alias))
        if unit != alias:
            self._owners.setdefault(unit, alias)
        return alias in self._ids(unit)

    def _ids(self, unit: str | None) -> list[str | None]:
        ids = [unit]
        for known in ids:
            ids += {new for pair in self._owners.items() if known in pair for new in pair} - {*ids}
        return ids

    def _given(self, sent: SentChoose) -> _Given | None:
        keys = [(sent.experiment, unit) for unit in (*self._ids(sent.unit), None)]
        return next((self.arms[key] for key in keys if key in self.arms), None)

    def _issue(self, sent: SentChoose, given: _Given) -> str | None:
        if given.why:
            return None
        ticket = f"ticket-{len(self._tickets) + 1}"
        self._tickets[sent.experiment, sent.unit, ticket] = given
        return ticket

    def _shown(self, sent: SentChoose, ticket: str) -> _Given:
        if given := self._tickets.get((sent.experiment, sent.unit, ticket)):
            return given
        detail = "`ticket` is not from a preview of this experiment for this `unit`"
        raise Invalid(detail, code="wrong_ticket", status=422)

    def _choose_item(self, request: dict[str, Any]) -> dict[str, Any]:
        try:
            return self._choose(request)
        except Refused as error:
            return {"error": _wire.Problem(error.status or 422, error.code, error.detail)}

    def _evaluate(self, key: str, context: dict[str, Any]) -> dict[str, Any]:
        unit = context.pop("targetingKey")
        choice = self._choose({"experiment": key, "unit": unit, "attributes": context})
        return {
            "key": key,
            "value": choice["arm"] if choice["payload"] is None else choice["payload"],
            "variant": choice["arm"],
            "reason": "STATIC" if choice["why"] else "SPLIT",
            "metadata": {name: choice[name] for name in ("reason", "why") if choice[name]},
        }

    def _reward(self, request: dict[str, Any]) -> dict[str, Any]:
        if "sent_at" in request:
            # The client's own stamp differs in every run, so no test could compare it.
            del request["at"]
        sent = msgspec.convert(request, SentReward)
        identity = (sent.experiment, sent.event, sent.unit, request["idempotency_key"])
        first = self._seen.setdefault(identity, sent)
        if first is sent:
            self.rewards.append(sent)
        values = {1 if one.value is None else one.value for one in (first, sent)}
        differs = len(values) > 1 or len({first.currency, sent.currency} - {None}) > 1
        return {"results": [{"status": "conflict"}] if differs else []}


class _Fake(BaseClient):
    def __init__(self, arms: Mapping[str, str] | None = None, *, strict: bool = False) -> None:
        """`arms` gives the arm that everyone gets, by experiment. Other experiments fall back."""
        service = self._service = _PretendService()
        options = Options(timeout=60, strict=strict, synchronous=True, queue_size=100_000)
        self._attach(lambda: service, options)
        for experiment, arm in (arms or {}).items():
            self.assign(experiment, arm)

    def assign(
        self,
        experiment: str,
        arm: str,
        *,
        payload: Any = None,
        unit: Unit | None = None,
        why: _Why | None = None,
    ) -> None:
        """From now on give this arm to everyone or, with `unit`, to that unit and its aliases.

        With `why`, those units are `not_enrolled` for that cause, so `arm` should be the control.
        """
        if why is not None and why not in get_args(_Why):
            raise _wire.invalid(f"`why` must be one of {', '.join(get_args(_Why))}, not {why!r}")
        who = None if unit is None else _wire.identifier("unit", unit)
        self._service.arms[experiment, who] = _Given(arm, msgspec.to_builtins(payload), why)

    @property
    def chooses(self) -> list[SentChoose]:
        return self._service.chooses

    @property
    def rewards(self) -> list[SentReward]:
        return self._service.rewards

    @property
    def aliases(self) -> list[tuple[str, str]]:
        return self._service.aliases


class FakeClient(_Fake, Client):
    """A `Client` that gives the arms that you set."""


class AsyncFakeClient(_Fake, AsyncClient):
    """An `AsyncClient` that gives the arms that you set."""
