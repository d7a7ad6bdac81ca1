"""Reading the answers of a service that may be newer than this command."""

from contextlib import suppress
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

import msgspec
from msgspec import Struct, ValidationError, structs


def tolerantly(value: Any, kind: Any) -> Any:
    """Like `msgspec.convert`, but new fields are dropped, and new values are kept as they came."""
    try:
        return msgspec.convert(value, kind)
    except ValidationError:
        origin, members = get_origin(kind), get_args(kind)
        if origin is Literal and isinstance(value, str):
            return value
        if origin in (list, tuple) and isinstance(value, list):
            return origin(tolerantly(item, members[0]) for item in value)
        if origin in (Union, UnionType):
            return _member(value, members)
        if _is_struct(kind) and isinstance(value, dict):
            return _struct(value, kind)
        raise


def _is_struct(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Struct)


def _member(value: Any, members: tuple[Any, ...]) -> Any:
    for member in members:
        with suppress(ValidationError):
            return tolerantly(value, member)
    if isinstance(value, dict) and all(map(_is_struct, members)):
        # One of a new kind, such as a new policy.
        return value
    raise ValidationError("A value has an unexpected type")


def _struct(value: dict[str, Any], kind: type[Struct]) -> Struct:
    config = kind.__struct_config__
    if config.tag_field and value.get(config.tag_field) != config.tag:
        raise ValidationError(f"Expected the {config.tag_field} {config.tag}")
    known = {}
    for field in structs.fields(kind):
        if field.encode_name in value:
            known[field.name] = tolerantly(value[field.encode_name], field.type)
        elif field.required:
            raise ValidationError(f"Object missing required field `{field.encode_name}`")
    return kind(**known)
