"""Refusing a form that was drawn before someone else's change, and showing that change.

A form's `seen` is a digest of what it relies on, and `since` is when its page was asked for.
"""

from collections.abc import Mapping

from flask import request

from fanmill.app.management.versions import Conditional
from fanmill.app.reports import report
from fanmill.app.reports.report import Page
from fanmill.domain.errors import Conflict
from fanmill.domain.values import to_datetime
from fanmill.storage.state.audit import Event
from fanmill.web.dashboard.forms.controls import Plain, Setting, has_rate
from fanmill.web.dashboard.routing import Visit

MOST_EVENTS = 8


class Overtaken(Conflict):
    """`events` are those since the form was drawn, and `fields` what to say under which fields."""

    def __init__(self, visit: Visit, key: str, fields: Mapping[str, str] | None = None) -> None:
        super().__init__(
            "The experiment changed after you opened this, so nothing was done."
            " See what changed, and then decide again."
        )
        self.fields = fields or {}
        self.events = _events_since(visit, key)


def only_at(visit: Visit, version: str) -> Conditional:
    """A call that raises Stale unless the experiment is in this version."""
    return Conditional(visit.service, visit.caller, lambda present: present == version)


def clash(setting: Setting, experiment: Plain) -> str:
    """What to say under a setting that a colleague has changed too."""
    return changed_to(setting.say(setting.value_in(experiment), is_rate=has_rate(experiment)))


def changed_to(present: str) -> str:
    return f"someone has changed this to {present}. Save again to replace it."


def _events_since(visit: Visit, key: str) -> list[Event]:
    since = request.form.get("since", 0, type=lambda millis: int(millis[:14]))
    latest = report.list_events(visit, key, Page(limit=MOST_EVENTS), newest_first=True).events
    return [event for event in latest if event.at >= to_datetime(max(since, 0))]
