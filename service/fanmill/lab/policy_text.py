"""Policies as they are written on a command line: `successive_elimination:rule=phased`."""

from typing import get_args

import msgspec

from fanmill.domain.errors import Invalid
from fanmill.policies import AnyPolicy

_TYPES = {kind.__struct_config__.tag: kind for kind in get_args(AnyPolicy)}


def parse_policy(text: str) -> AnyPolicy:
    """`NAME[:FIELD=VALUE,…]`. A fixed policy's weights are written `weights.ARM=VALUE`."""
    name, _, settings = (part.strip() for part in text.partition(":"))
    if name not in _TYPES:
        raise Invalid(f"there is no policy {name!r}: use one of {', '.join(_TYPES)}")
    known = _TYPES[name].__struct_fields__
    fields: dict[str, object] = {"type": name}
    weights: dict[str, float | str] = {}
    for setting in filter(str.strip, settings.split(",")):
        field, equals, value = (part.strip() for part in setting.partition("="))
        field, _, arm = field.partition(".")
        if not equals or field not in known or (field == "weights") != bool(arm):
            forms = ("weights.ARM" if field == "weights" else field for field in known)
            raise Invalid(
                f"policy {text!r}: cannot read {setting.strip()!r}; "
                f"write {' or '.join(f'{form}=VALUE' for form in forms)}"
            )
        if arm:
            weights[arm] = _number(value)
        fields[field] = weights if arm else _number(value)
    try:
        policy: AnyPolicy = msgspec.convert(fields, AnyPolicy, strict=False)
    except msgspec.ValidationError as error:
        raise Invalid(f"policy {text!r}: {error}") from error
    return policy


def name_policy(policy: AnyPolicy) -> str:
    """The shortest text that `parse_policy` reads as this policy."""
    settings = []
    for field in msgspec.structs.fields(policy):
        value = getattr(policy, field.name)
        if isinstance(value, dict):
            settings += [f"{field.name}.{arm}={weight:.15g}" for arm, weight in value.items()]
        elif value != field.default:
            shown = value if isinstance(value, str) else f"{value:.15g}"
            settings.append(f"{field.name}={shown}")
    name = str(policy.__struct_config__.tag)
    return f"{name}:{','.join(settings)}" if settings else name


def _number(text: str) -> float | str:
    """People write `.5`, which JSON's grammar lacks."""
    try:
        return float(text)
    except ValueError:
        return text
