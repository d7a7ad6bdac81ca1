"""From a form's controls to a request's body, and from its refusal back to the controls.

A form only converts units. It builds the body with an `Entry` in place of each value, and the
domain checks that body as it would one from the API.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar

from msgspec import UNSET, Struct, structs

from fanmill.app.parsing import convert
from fanmill.domain.errors import FieldError, Invalid, Refusal

T = TypeVar("T")


class Entry(Struct, frozen=True):
    """What one control holds, as the API takes it."""

    value: Any = UNSET
    """UNSET leaves the field out of the body."""
    fault: str = ""
    """Why the text could not be converted. `value` is then the text itself."""
    say: Callable[[float], str] = "{:,.15g}".format
    """Writes one of the field's limits in the control's unit."""
    instead: str = ""
    """Replaces the domain's message, where no change of unit would make that fit the control."""
    control: str = ""
    """The control's path, where that differs from the field's."""
    name_control: str = ""
    """In a table with names of the user's choosing: the control that holds this entry's name."""

    def at(self, control: str, name_control: str = "") -> Self:
        return structs.replace(self, control=control, name_control=name_control)


class Compound(Struct, frozen=True):
    """A part of a body that is made from several controls, with their `faults` by control."""

    part: Any
    faults: Mapping[str, str]


class WrongFields(Invalid):
    """`fields` says what to show under which control. `unplaced` are errors that have none."""

    def __init__(self, fields: Mapping[str, str], unplaced: tuple[str, ...] = ()) -> None:
        marked = (FieldError(*pair).sentence for pair in fields.items())
        super().__init__(" ".join((*marked, *unplaced)))
        self.fields, self.unplaced = fields, unplaced


class Submission:
    """`body` is the plain body, with no empty control in it, and no empty table or list.

    Leaving a `with` block raises WrongFields for the form's own faults, together with the fields
    that a refusal inside the block names.
    """

    def __init__(self, entries: Mapping[str, Any]) -> None:
        self._faults: dict[str, str] = {}
        self._entries: dict[str, Entry] = {}
        # An error about a whole table goes under its first control, and a list's under its last.
        self._stand_ins: dict[str, Entry] = {}
        self.body: dict[str, Any] = self._table(entries, "")

    def checked(self, kind: type[T]) -> T:
        with self:
            return convert(self.body, kind)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, raised: BaseException | None, trace: object) -> None:
        errors = raised.errors if isinstance(raised, Refusal) else ()
        if not (errors or (raised is None and self._faults)):
            return
        fields, unplaced = dict(self._faults), []
        for error in errors:
            if entry := self._stand_ins.get(error.path) or self._entry_around(error.path):
                control = (error.in_name and entry.name_control) or entry.control
                fields.setdefault(control, entry.instead or error.in_form(entry.say))
            else:
                unplaced.append(error.sentence)
        raise WrongFields(fields, tuple(unplaced)) from None

    def _entry_around(self, path: str) -> Entry | None:
        """`tags[2]` lies within the one control of `tags`."""
        while path and path not in self._entries:
            path = re.sub(r"[.[]?[^.[]*\Z", "", path, count=1)
        return self._entries.get(path)

    def _plain(self, node: Any, path: str) -> Any:
        match node:
            case Entry():
                entry = self._entries[path] = node.at(node.control or path, node.name_control)
                self._stand_ins[path] = entry
                if entry.fault:
                    self._faults.setdefault(entry.control, entry.fault)
                return entry.value
            case Compound():
                self._faults |= node.faults
                return self._plain(node.part, path)
            case dict():
                return self._table(node, path) or UNSET
            case list():
                items = [self._plain(item, f"{path}[{n}]") for n, item in enumerate(node)]
                self._stand_in(path, f"{path}[{len(node) - 1}]")
                return [{} if item is UNSET else item for item in items] or UNSET
        return node

    def _table(self, entries: Mapping[str, Any], path: str) -> dict[str, Any]:
        table = {}
        for name, node in entries.items():
            inner = f"{path}.{name}" if path else name
            if (value := self._plain(node, inner)) is not UNSET:
                table[name] = value
            self._stand_in(path, inner)
        return table

    def _stand_in(self, path: str, inner: str) -> None:
        if path and inner in self._stand_ins:
            self._stand_ins.setdefault(path, self._stand_ins[inner])
