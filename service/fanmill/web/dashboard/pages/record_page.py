"""The Record page: how a period's tests ended, and what the winners add up to."""

from datetime import date, timedelta

from flask import Response, request

from fanmill.app.management.shared import read_shared
from fanmill.app.parsing import convert
from fanmill.app.reports.summary import SummaryQuery, summary
from fanmill.domain.errors import Invalid
from fanmill.domain.values import to_datetime
from fanmill.web.dashboard.pages.effect_chart import lay_out
from fanmill.web.dashboard.pages.experiments import filter_choices
from fanmill.web.dashboard.routing import Visit, page, render


@page("GET", "/record")
def show_record(visit: Visit) -> Response:
    asked = {
        name: text for name in SummaryQuery.__struct_fields__ if (text := request.args.get(name))
    }
    periods = _periods(to_datetime(visit.service.clock.now()).date())
    shown = {"asked": asked, "periods": periods, **filter_choices(visit)}
    try:
        found = summary(visit, convert(asked, SummaryQuery, from_text=True))
    except Invalid as invalid:
        return render("record.html", invalid.status, error=invalid, summary=None, **shown)
    shared = visit.service.database.run(read_shared).metrics
    return render("record.html", summary=found, laid=lay_out(found.effects), shared=shared, **shown)


def _periods(today: date) -> dict[str, tuple[str | None, str | None]]:
    """The first and last day of each period that is one click away."""
    last_quarters_end = _quarters_start(today) - timedelta(days=1)
    return {
        "All time": (None, None),
        "This year": (str(today.replace(month=1, day=1)), None),
        "Last quarter": (str(_quarters_start(last_quarters_end)), str(last_quarters_end)),
        "This quarter": (str(_quarters_start(today)), None),
    }


def _quarters_start(day: date) -> date:
    return day.replace(month=day.month - (day.month - 1) % 3, day=1)
