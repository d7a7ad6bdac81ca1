"""The events that a team is notified of, in the words of the webhook and of the list of events."""

from collections.abc import Iterator

from fanmill.app.reports import endings
from fanmill.app.reports.ramps import step_in_words
from fanmill.app.wording import counted, guardrails, named, on_guardrail
from fanmill.domain.audit import (
    Concluded,
    Eliminated,
    EmergencyStop,
    HeldBack,
    RampStep,
    Ready,
    Warned,
)
from fanmill.storage.state.audit import Event


def notice(event: Event) -> str | None:
    """None for an event of any other type."""
    match entry := event.entry:
        case Warned():
            return entry.message
        case Eliminated():
            return (
                f"{named(entry.arm)} was eliminated after {counted(entry.decisions, 'decision')}:"
                f" it is worse than {named(entry.by)}{on_guardrail(entry.metric)}."
            )
        case HeldBack():
            return (
                f"{named(entry.arm)} is held back, with a tenth of its weight: so far it looks"
                f" worse than {named(entry.by)}{on_guardrail(entry.metric)}."
                " That is not yet proven."
            )
        case RampStep():
            reach = step_in_words(entry.traffic, entry.variant)
            return f"The ramp reached step {entry.step} of {entry.steps}: {reach}."
        case EmergencyStop():
            return (
                f"Emergency stop: {named(event.actor)} sent everyone to the control,"
                f" {named(entry.control)}."
            )
        case Ready():
            return " ".join(_ready(entry))
        case Concluded():
            return " ".join(_concluded(entry, event.actor))
    return None


def _ready(entry: Ready) -> Iterator[str]:
    if entry.verdict:
        yield entry.verdict.text
    elif entry.basis:
        yield from endings.without_result(entry.winner, entry.basis, decisions=None)
    else:
        after = counted(entry.decisions, "decision")
        unless = f", but has not cleared {guardrails(keys)}" if (keys := entry.waiting_for) else ""
        yield f"{named(entry.winner)} has reached the confidence target after {after}{unless}."
    if not (entry.basis or entry.waiting_for):
        yield "The experiment goes on until you conclude it."


def _concluded(entry: Concluded, actor: str | None) -> Iterator[str]:
    if entry.verdict:
        yield entry.verdict.text
    else:
        made = entry.decisions_made if entry.basis in ("budget", "manual") else None
        yield from endings.without_result(
            entry.winner, entry.basis, decisions=made or entry.decisions
        )
        if entry.confidence.status != "confident" or entry.leader != entry.winner:
            yield endings.NOT_SHOWN
    if entry.signed_off or entry.basis == "manual":
        yield f"{named(actor)} {'signed it off' if entry.signed_off else 'decided so'}."
    if entry.note:
        yield f"Note: {named(entry.note)}"
