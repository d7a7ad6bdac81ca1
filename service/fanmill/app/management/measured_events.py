"""Checking the events that a new run, a draft or a re-analysis is to measure."""

from collections.abc import Collection, Iterator

from fanmill.app.call import Call
from fanmill.domain.access import covers
from fanmill.domain.errors import FieldError, Forbidden
from fanmill.engine.design import Design, check_history, metrics_by_path

_REFUSAL = (
    "your team has not been given the event `{event}`, which may be another's. Ask an admin to"
    " list it in the `events` of your {holder} or to make it a shared metric, or name the event"
    " like your experiments."
)


def check_events(
    call: Call, design: Design, *, before: Design | None, shared_events: Collection[str] = ()
) -> None:
    """The caller must be allowed to measure the events, and the log must keep them long enough.

    Whoever measures an event can read its values for any unit that they enrol. So a team gets only
    the events that it was given: by a list, by an experiment of its own that measures them, or as
    `shared_events`, which are those of the shared metrics and of the installation's defaults.
    `before` is this experiment's present design, which the catalog may not have seen yet.
    """
    check_history(design, kept_days=call.service.settings.event_days)
    caller = call.caller
    if caller is None or not call.is_scoped:
        return
    # Looking at a team's tests gives no right to measure its events.
    role = call.author_role
    scope = caller.scope_as(role)
    readable = call.readable(call.service.catalog.view)
    own: list[Design] = [one.definition for one in readable if covers(scope, one.key)]
    own += [before] if before else []
    allowed = {
        *shared_events,
        *(event for permit in caller.permits if permit.includes(role) for event in permit.events),
        *(event for one in own for _, event in _events(one)),
    }
    refused = [
        FieldError(path, _REFUSAL.format(event=event, holder="team" if caller.is_person else "key"))
        for path, event in _events(design)
        if not (event in allowed or covers(scope, event))
    ]
    if refused:
        raise Forbidden.of(refused, code="event_not_allowed")


def _events(design: Design) -> Iterator[tuple[str, str]]:
    """The path of each field that names an event, and the event."""
    for path, metric in metrics_by_path(design).items():
        yield f"{path}.event", metric.event
        for number, covariate in enumerate(metric.covariates):
            if covariate.event:
                yield f"{path}.covariates[{number}].event", covariate.event
