"""The top bar. The pages about the installation itself share one entry, and have a row of tabs."""

from collections.abc import Iterable

from flask import current_app

from fanmill.app.call import Call

# A page's name, which its template gives as its `section`, and its endpoint.
Link = tuple[str, str]

_EVERYDAY = (
    ("Experiments", ".experiments"),
    ("Record", ".show_record"),
    ("Metrics", ".shared_metrics"),
    ("Layers", ".layers"),
    ("Holdouts", ".holdouts"),
    ("Units", ".look_up"),
)
_FOR_ADMINS = (
    ("Keys", ".list_keys"),
    ("People", ".list_grants"),
    ("Teams", ".list_teams"),
    ("Defaults", ".show_defaults"),
)
_ACTIVITY = ("Activity", ".activity")
_ADMIN = "Admin"


def admin_tabs(call: Call, section: str) -> list[Link]:
    """The row of tabs, on the pages that have one."""
    tabs = _present((*_FOR_ADMINS, _ACTIVITY))
    return tabs if call.may_everywhere("admin") and section in dict(tabs) else []


def top_bar(call: Call, section: str) -> list[tuple[str, str, bool]]:
    """Each entry's name and endpoint, and whether it is the current one."""
    own = (_ADMIN, _FOR_ADMINS[0][1]) if call.may_everywhere("admin") else _ACTIVITY
    current = _ADMIN if admin_tabs(call, section) else section
    links = _present((*_EVERYDAY, own, ("API", ".reference")))
    return [(name, endpoint, name == current) for name, endpoint in links]


def _present(links: Iterable[Link]) -> list[Link]:
    return [link for link in links if f"dashboard{link[1]}" in current_app.view_functions]
