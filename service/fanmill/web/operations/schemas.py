"""JSON Schemas for the structs that validate requests and those that make up answers."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, get_args, get_type_hints

import msgspec
from msgspec import Struct, inspect, structs

from fanmill.domain.field_docs import field_docs

Schema = dict[str, Any]

_PLACE = "#/components/schemas/"


class Schemas:
    """A struct that travels both ways gets two schemas, `Arm` and `ArmInput`.

    A request may leave out what has a default, and may hold nothing unknown. An answer has every
    field, and may gain more.
    """

    def __init__(self, *, requests: Iterable[Any], answers: Iterable[Any]) -> None:
        self.answers, components = _generate(answers)
        for struct, name in _struct_names(self.answers):
            _as_answer(components[name], struct)
        sent, inputs = _generate(requests)
        names = {name: f"{name}Input" if name in components else name for name in inputs}
        self.requests: dict[Any, Schema] = {k: _renamed(one, names) for k, one in sent.items()}
        components |= {
            names[name]: _renamed(schema, names) | {"title": names[name]}
            for name, schema in inputs.items()
        }
        self.components = dict(sorted(components.items()))

    def resolved(self, schema: Schema) -> Schema:
        """The schema that a `$ref` points to."""
        return self.components[schema["$ref"].removeprefix(_PLACE)]


def _generate(kinds: Iterable[Any]) -> tuple[dict[Any, Schema], dict[str, Schema]]:
    """A schema for each type and for each struct within them, and the components they refer to."""
    given = list(kinds)
    every = list(dict.fromkeys([*given, *_structs_in(inspect.multi_type_info(given), set())]))
    schemas, components = msgspec.json.schema_components(every, ref_template=_PLACE + "{name}")
    by_type = dict(zip(every, schemas, strict=True))
    for struct, name in _struct_names(by_type):
        if tag_field := struct.__struct_config__.tag_field:
            components[name]["properties"][tag_field]["description"] = "Says which kind this is."
        for field in structs.fields(struct):
            schema = components[name]["properties"][field.encode_name]
            if text := field_docs(struct).get(field.name):
                schema["description"] = text
            kind = get_type_hints(struct)[field.name]
            if datetime in (kind, *get_args(kind)):
                # msgspec gives this format only to a time that is declared to have a zone.
                for option in schema.get("anyOf", [schema]):
                    if option.get("type") == "string":
                        option["format"] = "date-time"
    return by_type, components


def _structs_in(node: object, seen: set[int]) -> Iterator[Any]:
    if id(node) in seen:
        return
    seen.add(id(node))
    if isinstance(node, inspect.StructType):
        yield node.cls
    if isinstance(node, inspect.Type | inspect.Field | tuple):
        for child in node if isinstance(node, tuple) else structs.astuple(node):
            yield from _structs_in(child, seen)


def _struct_names(schemas: dict[Any, Schema]) -> Iterator[tuple[type[Struct], str]]:
    for kind, schema in schemas.items():
        if isinstance(kind, type) and issubclass(kind, Struct):
            yield kind, schema["$ref"].removeprefix(_PLACE)


def _as_answer(schema: Schema, struct: type[Struct]) -> None:
    schema.pop("additionalProperties", None)
    if not struct.__struct_config__.omit_defaults:
        unset = {f.encode_name for f in structs.fields(struct) if f.default is msgspec.UNSET}
        schema["required"] = [name for name in schema["properties"] if name not in unset]
    for field in schema["properties"].values():
        field.pop("default", None)


def _renamed(schema: Any, names: dict[str, str]) -> Any:
    if isinstance(schema, dict):
        return {key: _renamed(value, names) for key, value in schema.items()}
    if isinstance(schema, list):
        return [_renamed(value, names) for value in schema]
    if isinstance(schema, str) and schema.startswith(_PLACE):
        return _PLACE + names[schema.removeprefix(_PLACE)]
    return schema
