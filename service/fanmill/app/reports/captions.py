"""A report's confidence and progress in a few words, for the dashboard and the terminal alike."""

from msgspec import Struct

from fanmill.app.figures import UNKNOWN, Units, certainty
from fanmill.app.reports.answers import Report
from fanmill.app.wording import named

# The caveats that leave no figure to show, each with the word for it and a note.
_IN_PLACE_OF_CONFIDENCE = {
    "min_seconds": ("Not yet", "until the shortest run is over"),
    "unopposed": (UNKNOWN, "no rival is left to compare"),
    "tie": ("Tie", "within the tolerance"),
    "narrowed": ("Reached earlier", "the lead has since narrowed"),
}
_PROGRESS = {
    "phase": "phase {}",
    "epsilon": "ε is {:.3g}",
    "pulls_per_arm": "exploring {:,} outcomes per arm",
    "outcomes_per_arm": "{:,} outcomes per arm",
    "outcomes_needed": "{:,} to go in all",
}


class Caption(Struct, frozen=True):
    value: str
    note: str
    is_figure: bool = False


def confidence(report: Report) -> Caption:
    found, caveat = report.confidence, report.verdict.caveat
    target = f"target {found.target * 100:.10g}%"
    if caveat in _IN_PLACE_OF_CONFIDENCE:
        return Caption(*_IN_PLACE_OF_CONFIDENCE[caveat])
    if report.ahead is None:
        return Caption(UNKNOWN, target)
    if report.is_holdout:
        return Caption(certainty(found.reached), f"that the tests had an effect; {target}", True)
    if caveat == "whole_weeks" and not found.reached:
        return Caption("Not yet", "until the week's verdict")
    whom = "the winner" if report.result == "won" else "the leader"
    chosen = report.proposal.winner if report.proposal else report.winner
    if chosen not in (None, report.ahead):
        note = f"in {named(report.ahead)}, not in {named(chosen)}; {target}"
    elif caveat == "whole_weeks":
        note = f"in {whom}, until the week's verdict; {target}"
    elif caveat == "uncleared":
        note = f"in {whom}, which the guardrails have not cleared"
    elif found.status == "within_tolerance":
        note = f"{whom} is within the tolerance"
    else:
        note = f"in {whom}; {target}"
    return Caption(certainty(found.reached), note, is_figure=True)


def gain(report: Report, units: Units) -> str | None:
    """None where there is nothing to say, as after an even split, which gains nothing on itself."""
    size = units.total(report.estimated_gain)
    return None if report.is_holdout or size in (UNKNOWN, "0") else size


def progress(report: Report) -> str:
    """The policy's own progress, such as its phase."""
    return ", ".join(
        _PROGRESS.get(name, f"{name.replace('_', ' ')} {{}}").format(value)
        for name, value in report.progress.items()
        if value is not None
    )
