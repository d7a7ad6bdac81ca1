"""A PATCH by a person, who is asked first if the new stop rules would end the experiment."""

from math import inf

from fanmill.app.call import Call
from fanmill.app.management import changes
from fanmill.app.management.edits import WouldEnd
from fanmill.app.reports.overview import Detail
from fanmill.app.wording import counted, duration
from fanmill.domain.errors import Conflict
from fanmill.domain.values import to_datetime
from fanmill.engine.experiment import Experiment, Spec


def patch(call: Call, seen: Detail, body: Spec, *, confirmed: bool) -> Experiment:
    """A slip in a stop rule would end the experiment for good, so that must be `confirmed`."""
    report = seen.report
    if body.keys() & {"stop", "weights"} and report.state not in ("running", "paused"):
        raise Conflict(f"The experiment is {report.state}, so this would have no effect.")
    spent = _is_spent(call, seen, body.get("stop", {}))
    may_end = confirmed or "stop" not in body
    if not may_end and _is_cut_short(seen, body["stop"]):
        raise WouldEnd(
            f"The experiment has already run for {duration(seen.clock.seconds)}, so it would end as"
            " soon as the outcomes of that duration have settled, and this run could not go on."
        )
    try:
        return changes.patch(call, report.experiment, body, expire=spent, may_end=may_end)
    except WouldEnd:
        why = "waits only for sign-off" if report.proposal else "already meets these rules"
        why = "is already past that limit" if spent else why
        words = f"The experiment {why}, so it would end now, and this run could not go on."
        if pending := report.pending.decisions:
            words += f" It would not wait for {counted(pending, 'pending outcome')}."
        raise WouldEnd(words) from None


def _is_cut_short(seen: Detail, rules: Spec) -> bool:
    """Whether the new rules shorten the duration to a time that has already run."""
    stop, seconds = seen.experiment.stop, rules.get("duration_seconds")
    if not seconds or rules.get("sign_off", stop.sign_off):
        return False
    is_shorter = seconds < (stop.duration_seconds or inf)
    return bool(is_shorter and seen.clock.has_started and seconds <= seen.clock.seconds)


def _is_spent(call: Call, seen: Detail, rules: Spec) -> bool:
    """Whether a budget among the new rules is to end the experiment at once."""
    experiment = seen.experiment
    if rules.get("sign_off", experiment.stop.sign_off):
        return False
    now = to_datetime(call.service.clock.now())
    age = now - (experiment.started_at or now)
    used = {"max_decisions": seen.report.decisions, "max_seconds": age.total_seconds()}
    return any(rules.get(rule) and rules[rule] <= used[rule] for rule in used)
