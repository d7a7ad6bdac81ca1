"""Laying one person's edits over something that a colleague has changed meanwhile.

The form sends, as `was.<field>`, a digest of what each field held when it was drawn. A field that
was not edited takes the present value. The fields are found by walking the form's struct, so a new
one needs no line here.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, Generic, TypeVar

from msgspec import DecodeError, Struct, json, structs

from fanmill.app.management.versions import digest
from fanmill.web.dashboard.forms import fields
from fanmill.web.dashboard.forms.conflicts import changed_to, clash
from fanmill.web.dashboard.forms.controls import Group, Plain
from fanmill.web.dashboard.forms.experiment_form import ExperimentForm
from fanmill.web.dashboard.forms.fields import Form
from fanmill.web.dashboard.forms.settings import BY_PATH
from fanmill.web.dashboard.forms.submission import WrongFields

AnyForm = TypeVar("AnyForm", bound=Struct)
# By the name of the field.
Digests = Mapping[str, str]

# The parts that are lists of rows, each with the cell that names a row.
_LISTS = {"arms": "key", "metrics": "key", "currencies": "code"}
# The estimate's own fields, and the form's notes of how it was drawn, are no part of an experiment.
_ASIDES = ("plan", "copied", "offered")
_REMOVED = "someone has removed this. Remove it too, or save again to bring it back."


class _Field(Struct, frozen=True):
    """Controls that mean something only together, such as a number and its unit."""

    cells: dict[str, Any]
    is_blank: bool = False

    @property
    def digest(self) -> str:
        # The page fills in the zone of a blank start time, and that is no edit.
        return "" if self.is_blank else digest([fields.lines(str(v)) for v in self.cells.values()])


def as_drawn(form: Struct) -> dict[str, str]:
    """What the form is to send back as `was`, by field."""
    was: dict[str, str] = {}
    for name, part in _parts(form).items():
        if name in _LISTS:
            rows = _by_name(name, part)
            was[name] = fields.typed_json({key: _digests("", row) for key, row in rows.items()})
        else:
            was |= _digests(name, part)
    return was


class FormMerge(Generic[AnyForm]):
    """`form` holds the edits in what was `sent`, which reads as `typed`, over the `present` form.

    Where both people changed a field, the edit stays, and `clashes` says what to show under it.
    """

    def __init__(self, sent: Form, typed: AnyForm, present: AnyForm) -> None:
        self.clashes: dict[str, str] = {}
        was = as_drawn(present)
        was |= {name: sent[f"was.{name}"] for name in was if f"was.{name}" in sent}
        parts = {
            name: self._rows(name, mine, getattr(present, name), was[name])
            if name in _LISTS
            else self._part(name, mine, getattr(present, name), was)
            for name, mine in _parts(typed).items()
        }
        self.form = structs.replace(typed, **parts)

    def refuse_clashes(self) -> None:
        if self.clashes:
            raise WrongFields(self.clashes)

    def _part(self, name: str, mine: Any, theirs: Any, was: Digests, *, row: str = "") -> Any:
        present = _fields(name, theirs)
        cells: dict[str, Any] = {}
        for field, typed in _fields(name, mine).items():
            stored = present[field]
            if typed.digest == was.get(field):
                cells |= stored.cells
                continue
            cells |= typed.cells
            if stored.digest not in (was.get(field), typed.digest):
                self.clashes[_control(row + field)] = self._clash(row + field, stored)
        if isinstance(mine, Group):
            return Group(mine.settings, cells)
        return structs.replace(mine, **cells) if isinstance(mine, Struct) else cells[name]

    def _rows(
        self, name: str, typed: Iterable[Struct], present: Iterable[Struct], drawn: str
    ) -> tuple[Struct, ...]:
        mine, theirs = _by_name(name, typed), _by_name(name, present)
        was: dict[str, Digests] = {}
        with suppress(DecodeError):
            was = json.decode(drawn, type=dict[str, dict[str, str]])
        removed = was.keys() - mine.keys()
        removed |= {k for k in mine.keys() - theirs.keys() if _digests("", mine[k]) == was.get(k)}
        is_reordered = [k for k in mine if k in was] != [k for k in was if k in mine]
        orders = (mine, theirs) if is_reordered else (theirs, mine)
        rows: list[Struct] = []
        for key in _interleaved(*([k for k in one if k not in removed] for one in orders)):
            path = f"{name}[{len(rows)}]."
            if key in mine and key in theirs:
                rows.append(self._part("", mine[key], theirs[key], was.get(key, {}), row=path))
            else:
                rows.append(mine[key] if key in mine else theirs[key])
                if key in was:
                    self.clashes[path + _LISTS[name]] = _REMOVED
        return tuple(rows)

    def _clash(self, field: str, stored: _Field) -> str:
        first, *unit = stored.cells.values()
        text = " ".join((first if isinstance(first, str) else ", ".join(first), *unit))
        return changed_to(f"“{text}”" if first else "empty")


class Merge(FormMerge[ExperimentForm]):
    """For the form of an `experiment`."""

    def __init__(self, sent: Form, present: ExperimentForm, experiment: Plain) -> None:
        self._experiment = experiment
        typed = ExperimentForm.read(sent)
        super().__init__(sent, typed, present)
        copied = present.copied if typed.copied.type else typed.copied
        self.form = structs.replace(self.form, copied=copied, offered=present.offered)

    def _clash(self, field: str, stored: _Field) -> str:
        if field in BY_PATH:
            return clash(BY_PATH[field], self._experiment)
        return super()._clash(field, stored)


def _parts(form: Struct) -> dict[str, Any]:
    return {name: part for name, part in structs.asdict(form).items() if name not in _ASIDES}


def _fields(name: str, part: Any) -> dict[str, _Field]:
    """The fields of a part of the form, under the names that the page knows them by."""
    if isinstance(part, Group):
        return {
            one.path: _Field({c: part.texts[c] for c in one.controls}, one.is_blank(part.texts))
            for one in part.settings
        }
    if not isinstance(part, Struct):
        return {name: _Field({name: part})}
    prefix = "" if name in ("", "basics") else f"{name}."
    found: dict[str, _Field] = {}
    for cell, text in structs.asdict(part).items():
        field = prefix + re.sub(r"_unit\Z", "_seconds", cell)
        found.setdefault(field, _Field({})).cells[cell] = text
    return found


def _digests(name: str, part: Any) -> dict[str, str]:
    return {field: one.digest for field, one in _fields(name, part).items()}


def _by_name(part: str, rows: Iterable[Struct]) -> dict[str, Struct]:
    """Rows that were given the same name are numbered."""
    seen = Counter[str]()
    found = {}
    for row in rows:
        name = getattr(row, _LISTS[part]).strip() or getattr(row, "event", "").strip()
        seen[name] += 1
        found[f"{seen[name]}:{name}"] = row
    return found


def _interleaved(first: Iterable[str], second: Iterable[str]) -> list[str]:
    """A row that only `second` has follows the same row as there. If it led, it still does."""
    order, place = list(first), 0
    for key in second:
        if key not in order:
            order.insert(place, key)
        place = order.index(key) + 1
    return order


def _control(field: str) -> str:
    """The path under which the form shows a field's fault."""
    field = re.sub(r"\.(?:source|name)_(\d)\Z", r".covariates[\1].event", field)
    field = re.sub(r"\.days_(\d)\Z", r".covariates[\1].days", field)
    return {"segments": "segments[0]"}.get(field, field.replace(".margin", ".guardrail.margin"))
