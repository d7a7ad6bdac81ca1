"""The client for scripts that create, steer and read experiments."""

import json
import ssl
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal
from typing import Any, BinaryIO, Literal, TypeVar
from urllib.parse import quote, urlencode

import msgspec
from msgspec import UNSET, UnsetType

from fanmill_client import _wire
from fanmill_client._endpoint import Endpoint, positive
from fanmill_client._process import PerProcess
from fanmill_client._transport import MAX_ANSWER_BYTES, Answer, Transport, decode
from fanmill_client._values import Unit
from fanmill_client.results import (
    ApiKey,
    Arm,
    Erasure,
    Event,
    EventName,
    Experiment,
    HistoryPoint,
    Layer,
    LayerReport,
    NewApiKey,
    Reanalysis,
    Report,
    UnitReport,
)

T = TypeVar("T")
_Self = TypeVar("_Self", bound="AdminClient")
_Fields = Mapping[str, Any]
_Audience = _Fields | Sequence[_Fields]
_Time = datetime | float | str

_EXPERIMENTS = "/admin/experiments"
_KEYS = "/admin/keys"
_POLL_SECONDS = 0.3


class _Page(msgspec.Struct):
    next_cursor: str | None
    experiments: list[Experiment] = []
    events: list[Event] = []
    history: list[HistoryPoint] = []
    analyses: list[Reanalysis] = []
    event_names: list[EventName] = []
    layers: list[LayerReport] = []
    keys: list[ApiKey] = []


class AdminClient:
    """Every failure is raised, as a `FanmillError`. A viewer's key is enough for reading.

    Give a change an experiment's `etag` as `if_match`, and it raises `Conflict` with the code
    `stale` if the experiment has changed since.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float = 30.0,
        ssl_context: ssl.SSLContext | None = None,
    ) -> None:
        """The defaults are `FANMILL_URL` and `FANMILL_ADMIN_KEY`; `timeout` is for each request."""
        endpoint = Endpoint(url, api_key, key_variable="FANMILL_ADMIN_KEY", ssl_context=ssl_context)
        self._timeout = positive("timeout", timeout)
        self._transports = PerProcess(lambda: Transport(endpoint), Transport.close)

    def create(
        self,
        key: str,
        arms: Sequence[str | Arm | _Fields],
        *,
        description: str | None = None,
        policy: _Fields | None = None,
        reward: _Fields | None = None,
        metrics: Sequence[_Fields] | None = None,
        segments: Sequence[str] | None = None,
        delta: float | None = None,
        stop: _Fields | None = None,
        traffic: float | None = None,
        steer_early: bool | None = None,
        overrides: Mapping[str, str] | None = None,
        draft: bool | None = None,
        start_at: _Time | None = None,
        holdout: str | None = None,
        audience: _Audience | None = None,
        layer: Layer | _Fields | None = None,
        tags: Sequence[str] | None = None,
        hypothesis: str | None = None,
        learning: str | None = None,
    ) -> Experiment:
        """The first arm is the control, and the fields are the API's.

        It runs at once, unless it is a `draft` or has a `start_at`.
        """
        fields = _given(
            key=key,
            arms=arms,
            description=description,
            policy=policy,
            reward=reward,
            metrics=metrics,
            segments=segments,
            delta=delta,
            stop=stop,
            traffic=traffic,
            steer_early=steer_early,
            overrides=overrides,
            draft=draft,
            start_at=start_at,
            holdout=holdout,
            audience=audience,
            layer=layer,
            tags=tags,
            hypothesis=hypothesis,
            learning=learning,
        )
        return self._experiment("POST", _EXPERIMENTS, fields)

    def experiments(
        self,
        *,
        state: str | None = None,
        drafts: bool = False,
        q: str | None = None,
        tag: str | None = None,
        since: date | str | None = None,
        holdout: str | None = None,
        layer: str | None = None,
    ) -> list[Experiment]:
        """Those that pass every filter, oldest first. Drafts are left out unless asked for.

        Each word of `q` must be in the key, an arm's key, a tag or a note. `since` keeps those
        that started then or later.
        """
        filters = _given(state=state, q=q, tag=tag, since=since, holdout=holdout, layer=layer)
        pages = self._pages(_EXPERIMENTS, drafts=drafts, **filters)
        return [experiment for page in pages for experiment in page.experiments]

    def export_experiments(
        self,
        file: BinaryIO,
        *,
        state: str | None = None,
        drafts: bool = False,
        q: str | None = None,
        tag: str | None = None,
        since: date | str | None = None,
        holdout: str | None = None,
        layer: str | None = None,
    ) -> None:
        """Stream that list into a binary file as CSV, with each winner, lift and interval."""
        filters = _given(state=state, q=q, tag=tag, since=since, holdout=holdout, layer=layer)
        self._download(_EXPERIMENTS + _query(format="csv", drafts=drafts, **filters), file)

    def layers(self) -> list[LayerReport]:
        return [one for page in self._pages("/admin/layers") for one in page.layers]

    def get(self, key: str) -> Experiment:
        return self._experiment("GET", _path(key))

    def update(
        self,
        key: str,
        *,
        description: str | None = None,
        traffic: float | None = None,
        stop: _Fields | None = None,
        weights: Mapping[str, float] | None = None,
        steer_early: bool | None = None,
        overrides: Mapping[str, str] | None = None,
        start_at: _Time | UnsetType | None = UNSET,
        audience: _Audience | UnsetType | None = UNSET,
        tags: Sequence[str] | None = None,
        hypothesis: str | None = None,
        learning: str | None = None,
        new_key: str | None = None,
        arms: Sequence[str | Arm | _Fields] | None = None,
        policy: _Fields | None = None,
        reward: _Fields | None = None,
        metrics: Sequence[_Fields] | None = None,
        segments: Sequence[str] | None = None,
        delta: float | None = None,
        holdout: str | UnsetType | None = UNSET,
        layer: Layer | _Fields | UnsetType | None = UNSET,
        if_match: str | None = None,
    ) -> Experiment:
        """What is left out stays as it is. The fields from `new_key` to `layer` are for a draft.

        None clears `start_at`, `audience`, `holdout` or `layer`, and switches off a rule in `stop`.
        """
        fields = _given(
            description=description,
            traffic=traffic,
            stop=stop,
            weights=weights,
            steer_early=steer_early,
            overrides=overrides,
            tags=tags,
            hypothesis=hypothesis,
            learning=learning,
            key=new_key,
            arms=arms,
            policy=policy,
            reward=reward,
            metrics=metrics,
            segments=segments,
            delta=delta,
        )
        clearable = {"start_at": start_at, "audience": audience, "holdout": holdout, "layer": layer}
        fields |= {name: value for name, value in clearable.items() if value is not UNSET}
        return self._experiment("PATCH", _path(key), fields, if_match=if_match)

    def start(self, key: str, *, if_match: str | None = None) -> Experiment:
        """Start a draft: now, or at its `start_at` if that is still to come."""
        return self._experiment("POST", _path(key, "start"), if_match=if_match)

    def pause(self, key: str, *, if_match: str | None = None) -> Experiment:
        return self._experiment("POST", _path(key, "pause"), if_match=if_match)

    def resume(self, key: str, *, if_match: str | None = None) -> Experiment:
        return self._experiment("POST", _path(key, "resume"), if_match=if_match)

    def conclude(
        self, key: str, winner: str, *, note: str | None = None, if_match: str | None = None
    ) -> Experiment:
        """Serve `winner` from now on, which signs it off if it was proposed.

        With the control, this is the kill switch.
        """
        fields = _given(winner=winner, note=note)
        return self._experiment("POST", _path(key, "conclude"), fields, if_match=if_match)

    def archive(self, key: str, *, if_match: str | None = None) -> Experiment:
        return self._experiment("POST", _path(key, "archive"), if_match=if_match)

    def restart(
        self, key: str, run: int, *, if_match: str | None = None, **changes: Any
    ) -> Experiment:
        """Archive the present `run` and begin the next, with changes to any field of `create`."""
        fields = {"run": run, **changes}
        return self._experiment("POST", _path(key, "restart"), fields, if_match=if_match)

    def delete(self, key: str, *, if_match: str | None = None) -> None:
        """Delete a draft, or an archived experiment with all its data."""
        self._send("DELETE", _path(key), if_match=if_match)

    def add_arm(
        self,
        key: str,
        arm: str,
        *,
        payload: Any = None,
        weight: float | None = None,
        if_match: str | None = None,
    ) -> Experiment:
        """Under a fixed policy, an arm with no `weight` gets the mean of the others'."""
        fields = _given(key=arm, payload=payload, weight=weight)
        return self._experiment("POST", _path(key, "arms"), fields, if_match=if_match)

    def remove_arm(self, key: str, arm: str, *, if_match: str | None = None) -> Experiment:
        return self._experiment(
            "DELETE", _path(key, "arms", _wire.text("arm", arm)), if_match=if_match
        )

    def status(self, key: str, *, segment: str | None = None) -> Report:
        """The report, broken down by one of the experiment's `segments` if asked."""
        return self._call("GET", _path(key, "status") + _query(segment=segment), Report)

    def reanalyse(
        self,
        key: str,
        *,
        reward: _Fields | None = None,
        metrics: Sequence[_Fields] | None = None,
        segments: Sequence[str] | None = None,
        exclude: Sequence[tuple[_Time, _Time]] = (),
        wait: bool = True,
    ) -> Reanalysis:
        """Work the report out again. `exclude` holds (from, to) pairs of times with their zones.

        It waits for the end, however long that takes, unless `wait` is off.
        """
        spans = [{"from": start, "to": end} for start, end in exclude]
        fields = _given(reward=reward, metrics=metrics, segments=segments, exclude=spans)
        found = decode(self._send("POST", _path(key, "analyses"), fields).body, Reanalysis)
        while wait and found.state == "running":
            time.sleep(_POLL_SECONDS)
            found = self.reanalysis(key, found.id)
        return found

    def reanalysis(self, key: str, id: int) -> Reanalysis:
        return self._call("GET", _path(key, "analyses", str(id)), Reanalysis)

    def reanalyses(self, key: str) -> list[Reanalysis]:
        """Newest first."""
        return [one for page in self._pages(_path(key, "analyses")) for one in page.analyses]

    def event_names(self) -> list[EventName]:
        return [one for page in self._pages("/admin/event-names") for one in page.event_names]

    def history(self, key: str) -> list[HistoryPoint]:
        return [point for page in self._pages(_path(key, "history")) for point in page.history]

    def events(self, key: str) -> list[Event]:
        return [event for page in self._pages(_path(key, "events")) for event in page.events]

    def export(
        self,
        key: str,
        file: BinaryIO,
        *,
        format: Literal["csv", "jsonl"] = "csv",
        rows: Literal["decisions", "rewards", "events"] = "decisions",
    ) -> None:
        """Stream an export into a binary file. One that breaks off raises `Unavailable`.

        It may take any time, so long as no pause in it exceeds `timeout`.
        """
        self._download(_path(key, "export") + _query(format=format, rows=rows), file)

    def look_up_unit(self, unit: Unit) -> UnitReport:
        return self._call("GET", _unit_path(unit), UnitReport)

    def erase_unit(self, unit: Unit) -> Erasure:
        """Erase all that identifies a unit. Its outcomes stay, so no report changes."""
        return self._call("DELETE", _unit_path(unit), Erasure)

    def create_key(
        self,
        name: str,
        role: str,
        *,
        experiments: Sequence[str] | None = None,
        events: Sequence[str] | None = None,
    ) -> NewApiKey:
        """`experiments` limits it to patterns such as `home-*`. `events` are for a browser key."""
        fields = _given(name=name, role=role, experiments=experiments, events=events)
        return decode(self._send("POST", _KEYS, fields).body, NewApiKey)

    def api_keys(self) -> list[ApiKey]:
        """Oldest first, with the revoked ones."""
        return [one for page in self._pages(_KEYS) for one in page.keys]

    def revoke_key(self, name: str) -> ApiKey:
        return self._call("DELETE", f"{_KEYS}/{_wire.key('name', name)}", ApiKey)

    def close(self) -> None:
        self._transports.get().close()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _download(self, path: str, file: BinaryIO) -> None:
        with closing(self._transports.get().download(path, self._timeout)) as parts:
            for part in parts:
                file.write(part)

    def _pages(self, path: str, **query: object) -> Iterator[_Page]:
        cursor = None
        while True:
            page = self._call("GET", path + _query(**query, cursor=cursor), _Page)
            yield page
            if (cursor := page.next_cursor) is None:
                return

    def _call(self, method: str, path: str, kind: type[T]) -> T:
        return decode(self._send(method, path).body, kind)

    def _experiment(
        self, method: str, path: str, fields: object = None, *, if_match: str | None = None
    ) -> Experiment:
        answer = self._send(method, path, fields, if_match=if_match)
        experiment = decode(answer.body, Experiment)
        vars(experiment)["etag"] = answer.etag
        return experiment

    def _send(
        self, method: str, path: str, fields: object = None, *, if_match: str | None = None
    ) -> Answer:
        if if_match is not None and not (isinstance(if_match, str) and if_match.isprintable()):
            raise _wire.invalid("`if_match` must be an experiment's `etag`")
        body = b"" if fields is None else _encode(fields)
        deadline = time.monotonic() + self._timeout
        return self._transports.get().request(
            method,
            path,
            body,
            deadline,
            1024 * MAX_ANSWER_BYTES,
            repeatable=method == "GET",
            if_match=if_match,
        )


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _path(key: str, *rest: str) -> str:
    steps = (quote(step, safe="") for step in rest)
    # A slash in the key would name another route even when quoted.
    return "/".join([_EXPERIMENTS, _wire.key("key", key), *steps])


def _unit_path(unit: Unit) -> str:
    return "/admin/units" + _query(unit=_wire.identifier("unit", unit))


def _query(**parameters: object) -> str:
    given = {
        name: value.isoformat() if isinstance(value, date) else value
        for name, value in _given(**parameters).items()
    }
    given |= {name: json.dumps(value) for name, value in given.items() if isinstance(value, bool)}
    return "?" + urlencode(given, errors="backslashreplace") if given else ""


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
