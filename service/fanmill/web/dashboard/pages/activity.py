"""The audit trail of the whole installation: keys, people, erasures, deletions and defaults."""

from flask import Response, request

from fanmill.app.parsing import convert
from fanmill.app.reports import report
from fanmill.app.reports.report import Page
from fanmill.web.dashboard.pages.experiments import EVENTS_A_PAGE
from fanmill.web.dashboard.routing import Visit, page, render


@page("GET", "/activity")
def activity(visit: Visit) -> Response:
    # Someone who is limited to some experiments sees no event of the installation.
    everything = "all" in request.args or visit.is_scoped
    asked = {"limit": EVENTS_A_PAGE, "cursor": request.args.get("cursor")}
    log = report.list_events(
        visit,
        None,
        convert(asked, Page, from_text=True),
        newest_first=True,
        installation_only=not everything,
    )
    readable = visit.readable(visit.service.catalog.refresh())
    rewards = {one.key: one.definition.reward for one in readable}
    return render("activity.html", log=log, everything=everything, rewards=rewards)
