"""A conclusion's exceptions as rows, each of a segment's value and the arm that it gets."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from fanmill.app.reports.overview import Detail
from fanmill.web.dashboard.forms import fields
from fanmill.web.dashboard.forms.fields import Form
from fanmill.web.dashboard.forms.submission import Compound, Entry


class Exempted(Struct, frozen=True, kw_only=True):
    value: str = ""
    arm: str = ""


class ExceptionRows(Struct, frozen=True, kw_only=True):
    """`present` are the exceptions that are proposed or served, by `attribute`."""

    attribute: str
    present: Mapping[str, str]
    rows: Sequence[Exempted]
    blank: Exempted = Exempted()

    @property
    def was(self) -> str:
        return fields.typed_json(_rows(self.present))


def offered(detail: Detail, sent: Form) -> ExceptionRows | None:
    """The rows as they were edited, or else as they now are. None if there can be no exception."""
    experiment, proposal = detail.experiment, detail.report.proposal
    if not experiment.exception_attribute or detail.report.is_holdout:
        return None
    present = proposal.exceptions if proposal else experiment.exceptions
    typed = _typed(sent)
    is_edited = "was.exceptions" in sent and fields.typed_json(typed) != sent["was.exceptions"]
    rows = typed if is_edited else _rows(present)
    return ExceptionRows(attribute=experiment.exception_attribute, present=present, rows=rows)


def entries(sent: Form) -> Compound:
    """The API's `exceptions`. A form that did not offer them leaves them out."""
    if "was.exceptions" not in sent:
        return Compound(Entry(), {})
    arms: dict[str, Entry] = {}
    faults = {}
    for number, row in enumerate(_typed(sent)):
        at_value = f"exceptions[{number}].value"
        if row.value in arms or not row.value:
            faults[at_value] = "this is listed twice." if row.value else "expected a value."
        arm = fields.required(fields.text(row.arm), "choose the arm that it gets.")
        arms.setdefault(row.value, arm.at(f"exceptions[{number}].arm", at_value))
    return Compound(arms or Entry({}), faults)


def _typed(sent: Form) -> list[Exempted]:
    rows = fields.read_rows(Exempted, sent, "exceptions.")
    return [Exempted(value=row.value.strip(), arm=row.arm) for row in rows if row != Exempted()]


def _rows(exceptions: Mapping[str, str]) -> list[Exempted]:
    return [Exempted(value=value, arm=arm) for value, arm in exceptions.items()]
