"""How far a ramp has come, as figures and in words."""

from collections.abc import Iterator

from fanmill.app.reports.answers import RampReport
from fanmill.app.reports.observation import Observation
from fanmill.app.wording import moment, named
from fanmill.domain.ramp import STEP_DECISIONS, Exposure, Wait
from fanmill.domain.values import to_datetime
from fanmill.engine.ramp import progress_of
from fanmill.storage.traffic import counts


def report_of(observed: Observation) -> RampReport | None:
    experiment = observed.experiment
    ramp, traffic = experiment.definition.ramp, experiment.definition.traffic
    if ramp is None or observed.reanalysed:
        return None
    step = ramp.number_of(traffic)
    if experiment.ended or not experiment.definition.is_climbing:
        return RampReport(step=step, next_at=None, waiting_for=(), decisions=None)
    made = counts.by_arm(observed.live, arms=len(experiment.allocation.arms))
    found = progress_of(ramp, experiment.allocation, observed.findings, made=made, now=observed.now)
    waiting_for, ends_at = found.waiting_for, found.ends_at
    if not experiment.has_begun(observed.now):
        waiting_for = ("start",)
    elif experiment.state == "paused":
        waiting_for, ends_at = ("resume", *waiting_for), None
    next_at = None if ends_at is None else to_datetime(ends_at)
    return RampReport(
        step=step, next_at=next_at, waiting_for=waiting_for, decisions=found.decisions
    )


def waits_in_words(report: RampReport) -> list[str]:
    """Each of these follows "The next step waits for"."""
    until = f", on {moment(report.next_at)}" if report.next_at else ""
    words: dict[Wait, str] = {
        "start": "the experiment to start",
        "resume": "the pause to end",
        "time": f"this one’s time to be up{until}",
        "decisions": f"{STEP_DECISIONS} decisions for each arm ({report.decisions} so far)",
        "guardrail": "a guardrail that shows signs of harm",
        "doubt": "the doubt to be cleared up",
        "sign_off": "a person to decide on the proposal",
    }
    return [words[wait] for wait in report.waiting_for]


def in_words(report: RampReport | None, observed: Observation) -> Iterator[str]:
    experiment = observed.experiment
    ramp, traffic = experiment.definition.ramp, experiment.definition.traffic
    if not (report and ramp and experiment.has_begun(observed.now)):
        return
    where = f"step {report.step} of {len(ramp.steps)}"
    if not experiment.ended:
        yield f"The ramp is at {where}: {step_in_words(traffic, experiment.exposure)}."
        if waits := waits_in_words(report):
            yield f"The next step waits for {', and for '.join(waits)}."
    elif experiment.definition.is_climbing or not experiment.serves_variant:
        yield f"The ramp stopped at {where}."


def step_in_words(traffic: float, variant: Exposure | None) -> str:
    """The traffic alone would mislead: at 100%, half of it still gets the control."""
    taking_part = f"{in_percent(traffic)} of traffic is in the test"
    if variant is None:
        return taking_part
    return f"{taking_part}, so {in_percent(variant.share)} gets {named(variant.arm)}"


def in_percent(traffic: float) -> str:
    return f"{traffic * 100:.4g}%"
