"""Changes of fields in sentences, with the words and units of the dashboard's forms."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import zip_longest
from typing import Any

from fanmill.app.wording import listed, named
from fanmill.policies import Fixed
from fanmill.web.dashboard.display.words import POLICIES, spelt
from fanmill.web.dashboard.forms import overrides
from fanmill.web.dashboard.forms.controls import Prose
from fanmill.web.dashboard.forms.fields import rest_of, said, said_time, typed_json
from fanmill.web.dashboard.forms.settings import BY_PATH

_PARTS = {
    "min": "lowest value",
    "max": "highest value",
    "default": "default value",
    "over": "threshold",
}
MOST_QUOTED = 300
MOST_LISTED = 100


def changed(field: str, before: Any, after: Any, *, is_rate: bool) -> Iterator[str]:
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
            yield from changed(f"stop.{name}", before.get(name), after.get(name), is_rate=is_rate)
    elif field == "policy" and before["type"] == after["type"] == "fixed" and after["weights"]:
        keys = after["weights"]
        old, new = (_split(Fixed(weights=p["weights"]).weights_of(keys)) for p in (before, after))
        yield f"The weights went from {old} to {new}."
    elif field in ("arms", "metrics"):
        yield from _items_changed(field, before, after)
    elif field == "reward" or (field == "policy" and before["type"] == after["type"]):
        yield from parts_changed(f"the {field}", before, after)
    else:
        if isinstance(BY_PATH.get(field), Prose):
            old, new = (_value(field, text, is_rate=is_rate) for text in _excerpts(before, after))
        else:
            old, new = _excerpts(*(_value(field, one, is_rate=is_rate) for one in (before, after)))
        went = "was written anew" if old == new else f"went from {named(old)} to {named(new)}"
        yield f"{_label(field)} {went}."


def _items_changed(field: str, before: list[Any], after: list[Any]) -> Iterator[str]:
    """Arms or metrics: which there are, and what differs in those that stay."""
    if _keys(before) != _keys(after):
        old, new = (listed(_keys(one), most=MOST_LISTED) or "none" for one in (before, after))
        yield f"The {field} went from {old} to {new}."
    earlier = {item["key"]: item for item in before}
    for item in after:
        key, was = item["key"], earlier.get(item["key"], item)
        if field == "metrics":
            yield from parts_changed(f"the metric {key}", was, item)
            continue
        old, new = _excerpts(typed_json(was["payload"]), typed_json(item["payload"]))
        if old != new:
            yield f"The payload of {named(key)} went from {named(old)} to {named(new)}."


def default_changed(field: str, before: Any, after: Any) -> Iterator[str]:
    """A default is kept as it was written: a part of a table, a shared metric's name, or None."""
    if not all(isinstance(one, dict | None) for one in (before, after)):
        old, new = _excerpts(_part(field, before), _part(field, after))
        yield f"The default {spelt(field).lower()} went from {old} to {new}."
    elif field == "currencies":
        old_rates, new_rates = before or {}, after or {}
        for name in old_rates | new_rates:
            old, new = (_part(name, rates.get(name)) for rates in (old_rates, new_rates))
            if old != new:
                yield f"The rate of {name} went from {old} to {new}."
    else:
        what = "stop rules" if field == "stop" else field
        yield from parts_changed(f"the default {what}", before or {}, after or {})


def setting(field: str, value: Any) -> str:
    return f"{_label(field)}: {_excerpts(_value(field, value, is_rate=False), '')[0]}."


def parts_changed(what: str, before: dict[str, Any], after: dict[str, Any]) -> Iterator[str]:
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
    if known := BY_PATH.get(field):
        return known.label
    return "Confidence" if field == "delta" else spelt(field)


def _value(field: str, value: Any, *, is_rate: bool) -> str:
    if known := BY_PATH.get(field):
        return known.say(value, is_rate=is_rate)
    match field:
        case "delta":
            return f"{said(rest_of(value), percent=True)}%"
        case "layer" if value:
            return f"{said(value['share'], percent=True)}% of {value['key']}"
        case "policy":
            return POLICIES.get(value["type"], (value["type"],))[0]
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
