"""The events that a browser key's experiments measure, and that it must list to send."""

from fanmill.app.call import Call
from fanmill.domain.access import Scope, covers


def named_events(call: Call, scope: Scope) -> dict[str, list[str]]:
    """By event, the drafts and live experiments in the scope that measure it.

    An event that has the key of an experiment in the scope is left out, since it needs no listing.
    """
    own = [one for one in call.readable(call.service.catalog.view) if covers(scope, one.key)]
    keys = {one.key for one in own}
    found: dict[str, list[str]] = {}
    for one in own:
        events = set() if one.ended else {metric.event for metric in one.definition.all_metrics}
        for event in events - keys:
            found.setdefault(event, []).append(one.key)
    return dict(sorted(found.items()))
