"""The audit trail in sentences, with the words and units of the dashboard's forms."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import zip_longest
from typing import Any

from fanmill.app.reports.notices import notice
from fanmill.app.wording import listed, named
from fanmill.domain import audit
from fanmill.policies import Fixed
from fanmill.storage.state.audit import Event
from fanmill.web.dashboard.display.words import POLICIES, spelt
from fanmill.web.dashboard.forms import overrides
from fanmill.web.dashboard.forms.controls import Prose
from fanmill.web.dashboard.forms.fields import rest_of, said, said_time, typed_json
from fanmill.web.dashboard.forms.settings import BY_PATH

_PARTS = {"min": "lowest value", "max": "highest value", "default": "default value"}
MOST_QUOTED = 300


def happened(event: Event, *, is_rate: bool = False) -> str:
    """If the reward `is_rate`, amounts such as a tolerance are in percentage points."""
    match entry := event.entry:
        case audit.Created():
            return " ".join(_created(entry))
        case audit.Started():
            return "The draft was started."
        case audit.Changed():
            return " ".join(
                sentence
                for name, change in entry.fields.items()
                for sentence in _changed(name, change.before, change.after, is_rate=is_rate)
            )
        case audit.ArmAdded():
            weight = f", with a weight of {said(entry.weight)}" if entry.weight else ""
            return f"{named(entry.arm)} was added{weight}."
        case audit.ArmRemoved():
            return f"{named(entry.arm)} was removed."
        case audit.Released():
            return f"{named(entry.arm)} is no longer held back."
        case audit.ProposalWithdrawn():
            return f"The proposal of {named(entry.winner)} was withdrawn."
        case audit.Restarted():
            kept = f"Run {entry.run} began, and the one before is kept as {entry.archived_as}."
            return f"{kept} It differs in {_fields(entry.changes)}." if entry.changes else kept
        case audit.Reanalysed():
            changed = f", with changes to {_fields(entry.changes)}" if entry.changes else ""
            return f"Re-analysis {entry.id} was asked for{changed}."
        case audit.Purged():
            return "The raw decisions and rewards were dropped. The report stays."
    return notice(event) or f"{spelt(event.type)}."


def _created(entry: audit.Created) -> Iterator[str]:
    yield f"Created {'as a draft ' * ('draft' in entry.settings)}with {listed(entry.arms)}."
    for field, value in entry.settings.items():
        if field in ("audience", "start_at", "layer"):
            yield f"{_label(field)}: {_excerpts(_value(field, value, is_rate=False), '')[0]}."
    if "holdout" in entry.settings:
        yield from _changed("holdout", None, entry.settings["holdout"], is_rate=False)
    yield from overrides.changes({}, entry.settings.get("overrides", {}))


def _fields(names: Iterable[str]) -> str:
    return listed([f"`{name}`" for name in names], most=10)


def _changed(field: str, before: Any, after: Any, *, is_rate: bool) -> Iterator[str]:
    """Each difference in a sentence, in the words and units of the form that sets it."""
    if typed_json(before) == typed_json(after):
        return
    if field == "overrides":
        yield from overrides.changes(before, after)
    elif field == "holdout":
        # The holdout is not named, since the reader's key may not be for it.
        moved = "moved to another" if before else "put under a"
        yield f"It was {moved if after else 'taken out of its'} holdout."
    elif field == "stop":
        for name in before | after:
            yield from _changed(f"stop.{name}", before.get(name), after.get(name), is_rate=is_rate)
    elif field == "policy" and before["type"] == after["type"] == "fixed" and after["weights"]:
        keys = after["weights"]
        old, new = (_split(Fixed(weights=p["weights"]).weights_of(keys)) for p in (before, after))
        yield f"The weights went from {old} to {new}."
    elif field == "arms" and _keys(before) == _keys(after):
        for was, arm in zip(before, after, strict=True):
            old, new = _excerpts(typed_json(was["payload"]), typed_json(arm["payload"]))
            if old != new:
                yield f"The payload of {named(arm['key'])} went from {named(old)} to {named(new)}."
    elif field == "reward" or (field == "policy" and before["type"] == after["type"]):
        yield from _parts_changed(f"the {field}", before, after)
    elif field == "metrics" and _keys(before) == _keys(after):
        for was, metric in zip(before, after, strict=True):
            yield from _parts_changed(f"the metric {metric['key']}", was, metric)
    else:
        if isinstance(BY_PATH.get(field), Prose):
            old, new = (_value(field, text, is_rate=is_rate) for text in _excerpts(before, after))
        else:
            old, new = _excerpts(*(_value(field, one, is_rate=is_rate) for one in (before, after)))
        went = "was written anew" if old == new else f"went from {named(old)} to {named(new)}"
        yield f"{_label(field)} {went}."


def _parts_changed(what: str, before: dict[str, Any], after: dict[str, Any]) -> Iterator[str]:
    for name in before | after:
        if (was := before.get(name)) != (now := after.get(name)):
            part = _PARTS.get(name) or name.removesuffix("_seconds").replace("_", " ")
            yield f"The {part} of {what} went from {_part(name, was)} to {_part(name, now)}."


def _part(name: str, value: Any) -> str:
    match value:
        case None:
            return "none"
        case bool():
            return "on" if value else "off"
        case int() | float():
            return said_time(value) if name.endswith("_seconds") else said(value)
        case dict():
            return " ".join(f"{named(key)} {_part(key, one)}" for key, one in value.items())
        case list() | tuple():
            return listed([_part(name, one) for one in value], most=10) or "none"
    return named(str(value))


def _label(field: str) -> str:
    if setting := BY_PATH.get(field):
        return setting.label
    return "Confidence" if field == "delta" else spelt(field)


def _value(field: str, value: Any, *, is_rate: bool) -> str:
    if setting := BY_PATH.get(field):
        return setting.say(value, is_rate=is_rate)
    match field:
        case "delta":
            return f"{said(rest_of(value), percent=True)}%"
        case "layer" if value:
            return f"{said(value['share'], percent=True)}% of {value['key']}"
        case "policy":
            return POLICIES.get(value["type"], (value["type"],))[0]
        case "arms" | "metrics":
            return _part(field, _keys(value))
    return _part(field, value)


def _keys(items: Iterable[Mapping[str, Any]]) -> list[str]:
    return [item["key"] for item in items]


def _split(weights: dict[str, float]) -> str:
    return " / ".join(f"{named(key)} {said(weight)}" for key, weight in weights.items())


def _excerpts(*texts: str) -> list[str]:
    """Long texts are cut to the part around their first difference."""
    differing = (at for at, (old, new) in enumerate(zip_longest(*texts)) if old != new)
    start = max(next(differing, 0) - MOST_QUOTED // 2, 0)
    end = start + MOST_QUOTED
    return ["…" * (start > 0) + text[start:end] + "…" * (len(text) > end) for text in texts]
