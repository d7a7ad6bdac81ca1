"""Plain values as JSON text. Documents with a version go through `domain.documents`."""

from typing import Any, TypeVar

import msgspec

T = TypeVar("T")


def dump(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def load(document: str, kind: type[T]) -> T:
    return msgspec.json.decode(document, type=kind)
