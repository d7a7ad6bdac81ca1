"""The Defaults page: what every new test gets, and the currencies' rates."""

from collections.abc import Sequence

from flask import Response, request
from msgspec import Struct
from werkzeug.wrappers import Response as AnyResponse

from fanmill.app.management import defaults, shared_metrics
from fanmill.app.management.defaults import Defaults
from fanmill.app.management.shared import holds_out
from fanmill.domain.errors import Invalid
from fanmill.web.dashboard.forms import fields
from fanmill.web.dashboard.forms.merging import FormMerge, as_drawn
from fanmill.web.dashboard.forms.shared_defaults_form import DefaultsForm
from fanmill.web.dashboard.forms.shared_metric_form import in_words
from fanmill.web.dashboard.forms.submission import Compound, Entry, Submission
from fanmill.web.dashboard.pages import layers_and_holdouts
from fanmill.web.dashboard.routing import Visit, go_to, page, render


class RateFields(Struct, frozen=True, kw_only=True):
    code: str = ""
    rate: str = ""


class RatesForm(Struct, frozen=True):
    currencies: tuple[RateFields, ...]


@page("GET", "/defaults")
def show_defaults(visit: Visit) -> Response:
    return _page(visit)


@page("POST", "/defaults/tests", role="admin")
def save_default_test(visit: Visit) -> AnyResponse:
    present, _ = _forms(defaults.read(visit))
    merge = FormMerge(request.form, DefaultsForm.read(request.form), present)
    form = merge.form
    try:
        merge.refuse_clashes()
        with Submission(form.entries()) as sent:
            defaults.replace(visit, defaults.partial_experiment(sent.checked(Defaults)))
    except Invalid as invalid:
        return _page(visit, form=form, error=invalid)
    return go_to(".show_defaults", done="saved")


@page("POST", "/defaults", role="admin")
def save_defaults(visit: Visit) -> AnyResponse:
    typed = fields.read_rows(RateFields, request.form, "currencies.")
    filled_in = tuple(row for row in typed if (row.code + row.rate).strip())
    _, present = _forms(defaults.read(visit))
    merge = FormMerge(request.form, RatesForm(filled_in), present)
    rows = merge.form.currencies
    try:
        merge.refuse_clashes()
        rates = Submission({"currencies": _rates(rows)}).checked(Defaults).currencies
    except Invalid as invalid:
        return _page(visit, rates=rows, error=invalid)
    usual = defaults.partial_experiment(defaults.read(visit))
    defaults.replace(visit, usual | {"currencies": rates})
    return go_to(".show_defaults", done="saved")


def _forms(stored: Defaults) -> tuple[DefaultsForm, RatesForm]:
    rates = (RateFields(code=code, rate=f"{rate:.15g}") for code, rate in stored.currencies.items())
    return DefaultsForm.of(defaults.partial_experiment(stored)), RatesForm(tuple(rates))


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


def _page(
    visit: Visit,
    *,
    form: DefaultsForm | None = None,
    rates: Sequence[RateFields] | None = None,
    error: Invalid | None = None,
) -> Response:
    """The `form` or the `rates` are what was typed into the one that was refused."""
    present, saved = _forms(defaults.read(visit))
    shown = form or present
    holdouts = {key: key for key in layers_and_holdouts.possible_holdouts(visit, but=None)}
    if shown.holdout and not visit.service.database.run(lambda c: holds_out(c, shown.holdout)):
        holdouts[shown.holdout] = f"{shown.holdout} (holds nobody out, so no test gets it)"
    return render(
        "defaults.html",
        error.status if error else 200,
        form=shown,
        form_error=error if form else None,
        was=as_drawn(present),
        rates_were=as_drawn(saved),
        rates=saved.currencies if rates is None else rates,
        error=None if form else error,
        blank=RateFields(),
        metrics=shared_metrics.list_metrics(visit).metrics,
        in_words=in_words,
        holdouts={"": "None", shown.holdout: shown.holdout or "None"} | holdouts,
    )
