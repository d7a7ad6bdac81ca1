"""A holdout's verdict. Its arms are no rivals: the gap between them is what its tests did."""

from fanmill.app.figures import Units, lift_estimate
from fanmill.app.reports import claims
from fanmill.app.reports.answers import Report
from fanmill.app.wording import named
from fanmill.domain.metrics import Metric


def added_up(report: Report, reward: Metric) -> str:
    """What the tests under the holdout added up to, in one sentence."""
    held_out, others = report.arms[:2]
    found = claims.comparison(others, held_out)
    if found is None or found.difference is None or found.interval is None:
        are = "were" if report.result else "are"
        return f"There {are} too few outcomes to say what the tests under this holdout added up to."
    size = Units(reward).estimate(found.difference, found.interval)
    if found.lift is not None:
        size = lift_estimate(found.lift, found.lift_interval)
    effect = "no clear change"
    if claims.favours(found.interval, reward.goal):
        effect = "a gain"
    elif claims.disfavours(found.interval, reward.goal):
        effect = "a loss"
    return f"The tests under this holdout added up to {effect} in {named(reward.event)}: {size}."


def who_is_held_out(report: Report) -> str | None:
    """None while the holdout runs, or is yet to."""
    if report.result:
        return None if report.replaced_by else "It has ended, so nobody is held out any longer."
    if report.state == "paused":
        return (
            "It is paused, so no new unit is held out: each takes part in the tests under it, and"
            " gets their winners. Units that are held out already stay so."
        )
    return None
