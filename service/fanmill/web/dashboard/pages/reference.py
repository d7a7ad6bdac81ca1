"""The OpenAPI document as a page."""

from decimal import Decimal
from typing import Any

from flask import Response, current_app
from markupsafe import Markup

from fanmill.web.dashboard.forms.fields import typed_json
from fanmill.web.dashboard.routing import Visit, page, render
from fanmill.web.operations.openapi import specification

Schema = dict[str, Any]

_LIMITS = {
    "minimum": "≥ {}",
    "exclusiveMinimum": "> {}",
    "maximum": "≤ {}",
    "exclusiveMaximum": "< {}",
    "maxLength": "up to {} characters",
    "minItems": "at least {} items",
    "maxItems": "up to {} items",
    "maxProperties": "up to {} entries",
}


@page("GET", "/reference")
def reference(visit: Visit) -> Response:
    spec = specification(current_app)
    groups: dict[str, list[tuple[str, str, Schema]]] = {}
    for path, methods in spec["paths"].items():
        for method, operation in methods.items():
            groups.setdefault(operation["tags"][0], []).append((method.upper(), path, operation))

    def resolve(part: Schema) -> Schema:
        if "$ref" not in part:
            return part
        kind, name = part["$ref"].split("/")[-2:]
        found: Schema = spec["components"][kind][name]
        return found

    helpers: dict[str, Any] = {"resolve": resolve, "type_of": type_of, "notes_on": notes_on}
    return render("reference.html", spec=spec, groups=groups, **helpers)


def type_of(schema: Schema) -> Markup:
    """A schema's type in a few words, with links to the named ones."""
    if "$ref" in schema:
        return Markup('<a href="#schema-{0}">{0}</a>').format(schema["$ref"].rpartition("/")[2])
    if "anyOf" in schema:
        return Markup(" | ").join(map(type_of, schema["anyOf"]))
    if "enum" in schema:
        return Markup(" | ").join(map(typed_json, schema["enum"]))
    if "prefixItems" in schema:
        return Markup("[{}]").format(Markup(", ").join(map(type_of, schema["prefixItems"])))
    for part, words in (("items", "list of ({})"), ("additionalProperties", "map of ({})")):
        if isinstance(inner := schema.get(part), dict):
            return Markup(words).format(type_of(inner))
    return Markup("{}").format(schema.get("format") or schema.get("type", "any JSON"))


def notes_on(schema: Schema) -> str:
    """A field's limits and its default."""
    notes = [
        words.format(_in_full(option[limit]))
        for option in schema.get("anyOf", [schema])
        for limit, words in _LIMITS.items()
        if limit in option and "prefixItems" not in option
    ]
    if not isinstance(default := schema.get("default"), dict | list | None):
        is_number = type(default) in (int, float)
        notes.append(f"default {_in_full(default) if is_number else typed_json(default)}")
    return "; ".join(notes)


def _in_full(number: float) -> str:
    """With every digit, and never an exponent."""
    return f"{Decimal(repr(number)).normalize():,f}".replace("-", "−")
