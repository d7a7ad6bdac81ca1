"""Raw rows: looking up or erasing one unit, and exporting an experiment."""

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from typing import Any

from flask import Response, request
from werkzeug.wrappers import Response as AnyResponse

from fanmill.app.data import export, units
from fanmill.app.data.export import ExportQuery
from fanmill.app.data.units import UnitQuery
from fanmill.app.operations.set_aside import erase_unit
from fanmill.app.parsing import convert
from fanmill.domain.errors import Invalid
from fanmill.web.api import download
from fanmill.web.dashboard.routing import Visit, blueprint, from_htmx, go_to, page, render


@page("GET", "/units")
def look_up(visit: Visit) -> Response:
    unit, first = request.args.get("unit", ""), request.args.get("experiment")
    try:
        found = units.look_up(visit, _query(unit)) if unit else None
    except Invalid as invalid:
        return render("unit.html", invalid.status, unit=unit, found=None, error=invalid)
    if found:
        found.enrolments.sort(key=lambda one: one.experiment != first)
    return render("unit.html", unit=unit, found=found)


@page("GET", "/units/erase", role="admin")
def ask_to_erase(visit: Visit) -> Response:
    found = units.look_up(visit, _query(request.args.get("unit", "")))
    return render("erase.html", found=found, in_dialog=from_htmx())


@page("POST", "/units/erase", role="admin")
def erase(visit: Visit) -> AnyResponse:
    # From the address, since a form would rewrite the line breaks in an id.
    erase_unit(visit, _query(request.args.get("unit", "")))
    return go_to(".look_up", done="erased")


@page("GET", "/experiments/<key>/export")
def export_rows(visit: Visit, key: str) -> Response:
    query = convert(request.args.to_dict(), ExportQuery, from_text=True)
    return download(export.export(visit, key, query))


@blueprint.after_request
def _for_excel(response: AnyResponse) -> AnyResponse:
    """Excel reads a CSV file as UTF-8 only if it begins with a byte order mark.

    The API's files have none, since most programs would read it into the first column's name.
    """
    if response.mimetype == "text/csv":
        response.response = _marked(response.response)
        response.headers.remove("Content-Length")
    return response


def _marked(chunks: Iterable[Any]) -> Iterator[bytes]:
    yield BOM_UTF8
    yield from chunks


def _query(unit: str) -> UnitQuery:
    return convert({"unit": unit}, UnitQuery)
