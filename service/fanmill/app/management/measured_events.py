"""Checking the events that a new run, a draft or a re-analysis is to measure."""

from collections.abc import Iterator

from fanmill.app.call import Call
from fanmill.domain.errors import FieldError, Forbidden
from fanmill.engine.design import Design, check_history, metrics_by_path


def check_events(call: Call, design: Design, *, before: Design | None) -> None:
    """The caller must be allowed to measure the events, and the log must keep them long enough.

    The events that the experiment measured `before` stay allowed, whoever chose them.
    """
    check_history(design, kept_days=call.service.settings.event_days)
    if call.caller is None or not (listed := call.caller.events):
        return
    allowed = {*listed, *(event for _, event in _events(before))} if before else set(listed)
    names = ", ".join(f"`{event}`" for event in listed)
    words = f"your API key may measure only {names}, and events named like its experiments."
    refused = [
        FieldError(path, words)
        for path, event in _events(design)
        if not (event in allowed or call.sees(event))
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
