"""An arm: one variant of an experiment."""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from fanmill.domain.checks import wrong
from fanmill.domain.values import MAX_PAYLOAD_BYTES, Input

ARM_KEY_PATTERN = r"^(?!\.+$)[^/\x00-\x1f\x7f-\x9f\u2028\u2029]+$(?!\n)"
ArmKey = Annotated[str, Meta(min_length=1, max_length=100, pattern=ARM_KEY_PATTERN)]

# A body may nest 32 deep, and an experiment wraps each payload in three levels.
MAX_PAYLOAD_DEPTH = 29

# Typed OpenFeature providers tell integers from other numbers.
_JSON_TYPES = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}


class Arm(Input, frozen=True):
    key: ArmKey
    """The arm's name, which `/choose` answers with. An experiment never uses one twice."""
    payload: Any = None
    """Any JSON of up to 64 KiB, which is served with the key."""

    def __post_init__(self) -> None:
        if _nests_beyond(self.payload, MAX_PAYLOAD_DEPTH):
            raise wrong("payload", f"it nests too deep: the limit is {MAX_PAYLOAD_DEPTH} levels.")
        if len(msgspec.json.encode(self.payload)) > MAX_PAYLOAD_BYTES:
            raise wrong("payload", "it is too large: the limit is 64 KiB of JSON.")


def as_arm(arm: Arm | str) -> Arm:
    return Arm(arm) if isinstance(arm, str) else arm


def payload_type(arms: Sequence[Arm]) -> str | None:
    """The JSON type that all the payloads share. A flag's value is then its arm's payload."""
    types = {type(arm.payload) for arm in arms}
    if types == {int, float}:
        return _JSON_TYPES[float]
    return _JSON_TYPES.get(types.pop()) if len(types) == 1 else None


def _nests_beyond(value: Any, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(_nests_beyond(child, depth - 1) for child in children)
