"""The Defaults page: the currencies' rates."""

from collections.abc import Sequence

from flask import Response, request
from msgspec import Struct, structs
from werkzeug.wrappers import Response as AnyResponse

from fanmill.app.management import defaults
from fanmill.app.management.defaults import Defaults
from fanmill.domain.errors import Invalid
from fanmill.web.dashboard.forms import fields
from fanmill.web.dashboard.forms.submission import Compound, Entry, Submission
from fanmill.web.dashboard.routing import Visit, go_to, page, render


class RateFields(Struct, frozen=True, kw_only=True):
    code: str = ""
    rate: str = ""


@page("GET", "/defaults")
def show_defaults(visit: Visit) -> Response:
    rates = defaults.read(visit).currencies
    return _page([RateFields(code=code, rate=f"{rate:.15g}") for code, rate in rates.items()])


@page("POST", "/defaults", role="admin")
def save_defaults(visit: Visit) -> AnyResponse:
    typed = fields.read_rows(RateFields, request.form, "currencies.")
    rows = [row for row in typed if (row.code + row.rate).strip()]
    try:
        rates = Submission({"currencies": _rates(rows)}).checked(Defaults).currencies
    except Invalid as invalid:
        return _page(rows, invalid)
    defaults.replace(visit, structs.replace(defaults.read(visit), currencies=rates))
    return go_to(".show_defaults", done="saved")


def _rates(rows: Sequence[RateFields]) -> Compound:
    rates: dict[str, Entry] = {}
    faults = {}
    for number, row in enumerate(rows):
        code, at_code = row.code.strip().upper(), f"currencies[{number}].code"
        rate = fields.required(fields.number(row.rate)).at(f"currencies[{number}].rate", at_code)
        if not (len(code) == 3 and code.isascii() and code.isalpha()):
            faults[at_code] = "expected a code of three letters, such as EUR."
        elif rates.setdefault(code, rate) is not rate:
            faults[at_code] = f"{code} is listed twice."
    return Compound(rates, faults)


def _page(rows: list[RateFields], error: Invalid | None = None) -> Response:
    status = error.status if error else 200
    return render("defaults.html", status, rates=rows, blank=RateFields(), error=error)
