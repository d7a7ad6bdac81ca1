"""Notes in a field's `Annotated` that say how users write the field, and whether it may change.

A field with no note is written as it is stored, and may change at any time.
"""

from typing import Any, TypeVar, get_type_hints

from msgspec import Struct

Note = TypeVar("Note")


class Written(Struct, frozen=True):
    """The type that users write, and what a spec that leaves the field out means.

    Each is the stored field's own unless given.

    Limits go here and not on the stored type, so that a tighter limit never makes a stored
    experiment unreadable.
    """

    kind: Any = None
    default: Any = ...


class FixedBecause(Struct, frozen=True):
    """The field cannot change once the experiment has started."""

    reason: str
    cure: str = "Restart the experiment with it, or create a new one."


class Sticky(Struct, frozen=True):
    """The field keeps its value when a file for `fanmill apply` leaves it out."""


def notes(struct: type[Struct], kind: type[Note]) -> dict[str, Note]:
    """The struct's notes of one kind, by field."""
    return {
        name: note
        for name, hint in get_type_hints(struct, include_extras=True).items()
        for note in getattr(hint, "__metadata__", ())
        if isinstance(note, kind)
    }
