"""The words for each way in which an experiment can end.

The `result` makes the headline, which says what was learnt. The `basis` says what ended it.
"""

from collections.abc import Iterator

from fanmill.app.figures import Units, lift
from fanmill.app.reports import claims
from fanmill.app.reports.answers import ArmReport, Report
from fanmill.app.reports.quoting import quotable
from fanmill.app.wording import counted, guardrails, listed, named
from fanmill.domain.allocation import CONTROL
from fanmill.domain.metrics import Metric
from fanmill.engine.futility import FEWEST_OUTCOMES

CAUSES = {
    "last_arm": "Every other arm has been ruled out.",
    "tolerance": "No arm beats it by more than the tolerance.",
    "committed": "It led when the policy's exploration ended.",
    "budget": "The budget ran out.",
    "duration": "The time was up.",
    "no_winner": "No arm was shown to be better.",
    "manual": "It was concluded by hand.",
}
NOT_SHOWN = "The evidence does not show that it is the best."


def without_result(arm: str, basis: str, *, decisions: int | None) -> Iterator[str]:
    """For an event that was stored with no result. A proposal gives no `decisions`."""
    if decisions is None:
        yield f"{named(arm)} is proposed, and awaits sign-off."
    else:
        yield f"The experiment ended on {named(arm)} after {counted(decisions, 'decision')}."
    yield CAUSES[basis]


def archived(report: Report) -> str:
    after = counted(report.decisions, "decision")
    return f"The experiment was stopped after {after}, before it had concluded."


class Ending:
    """A report's conclusion or proposal, in words."""

    def __init__(self, report: Report, reward: Metric) -> None:
        self._report, self._reward = report, reward
        end = report.conclusion or report.proposal
        assert end is not None
        self._basis, self._is_proposed = end.basis, report.conclusion is None
        key = report.proposal.winner if report.proposal else report.winner
        self._arm = next(arm for arm in report.arms if arm.key == key)
        self._name = named(key)
        self._rivals = [a for a in report.arms if a.key != key and a.state != "removed"]
        self._has_narrowed = key == report.leader and claims.has_narrowed(report, reward.goal)
        # Only the folded decisions are evidence, but a budget or a person cuts off all of them.
        folded = end.decisions if end.basis not in ("budget", "manual") else 0
        self._after = f"after {counted(folded or report.decisions, 'decision')}"

    def words(self, result: str | None) -> Iterator[str]:
        """The headline, and then what ended the experiment."""
        match result:
            case "won":
                yield from self._won()
            case "lost":
                has_stopped = self._report.ramp and not self._is_proposed
                outcome = "The release was stopped" if has_stopped else "No winner"
                yield f"{outcome}. {self._keep()}: {self._why_lost()}."
                if self._basis == "manual":
                    yield CAUSES["manual"]
            case "flat" if claims.ships_as_release(self._report):
                yield from self._shipped()
            case "flat":
                yield f"No winner. {self._keep()}: {self._learnt()}."
                if not self._is_proposed:
                    yield f"The experiment ended {self._after}."
            case "stopped":
                yield f"The experiment was stopped by hand {self._after}, on {self._name}."
            case "too_little_data":
                yield from self._too_little_data()
            case _:
                yield from self._chosen()

    def _won(self) -> Iterator[str]:
        if not self._is_proposed:
            yield f"{self._name} won {self._after}."
            if self._basis not in ("last_arm", "no_winner"):
                yield CAUSES[self._basis]
        elif claims.doubts(self._report):
            yield f"{self._name} is proposed despite a doubt, and awaits sign-off."
        elif self._has_narrowed:
            yield f"{self._name} is proposed though its lead has narrowed, and awaits sign-off."
        else:
            yield f"{self._name} is proposed as the winner, and awaits sign-off."
            yield CAUSES[self._basis]

    def _shipped(self) -> Iterator[str]:
        keys = claims.guardrails_of(self._report, [self._arm.key], "cleared")
        within = f"within its margin{'s' if keys[1:] else ''} on {listed(keys)}"
        if self._is_proposed:
            yield f"{self._name} is {within if keys else 'the default arm'}, and awaits sign-off."
        else:
            yield f"{self._name} shipped {self._after}, {within if keys else 'as the default arm'}."
        worst, control = self._against_control(self._arm), named(self._report.arms[CONTROL].key)
        yield f"On {named(self._reward.event)}, it is {worst} than {control}."

    def _chosen(self) -> Iterator[str]:
        how = " by hand" if self._basis == "manual" else ""
        unproven = f"with no proof that it is {'still ' if self._has_narrowed else ''}better"
        if self._is_proposed:
            yield f"{self._name} is proposed {unproven}, and awaits sign-off."
        else:
            yield f"{self._name} was chosen{how} {self._after}, {unproven}."
        # A rival that was in to the end was never ruled out, whatever was proposed at the time.
        is_outlived = self._basis == "last_arm" and any(
            arm.state in claims.STILL_IN for arm in self._rivals
        )
        if not (how or is_outlived):
            yield CAUSES[self._basis]

    def _keep(self) -> str:
        """A default arm other than the control is new, so it is used and not kept."""
        control = next(arm for arm in self._report.arms if arm.state != "removed")
        verb, doing = ("Keep", "Keeping") if self._arm is control else ("Use", "Using")
        if self._is_proposed:
            return f"{doing} {self._name} awaits sign-off"
        return f"{verb} {self._name}"

    def _why_lost(self) -> str:
        harms = {
            arm.key: why.metric for arm in self._rivals if (why := arm.elimination) and why.metric
        }
        worse = [arm.key for arm in self._rivals if arm.key not in harms]
        parts = [f"{_are(worse)} worse"] if worse else []
        if harms:
            harmed = guardrails(list(dict.fromkeys(harms.values())))
            parts.append(f"{listed(list(harms))} harmed {harmed}")
        return ", and ".join(parts)

    def _learnt(self) -> str:
        """What the intervals say of a test that showed no arm to be better than its default."""
        report, goal = self._report, self._reward.goal
        control, best = report.arms[CONTROL], report.best_case
        if best is None:
            return "no arm was shown to be better"
        if self._arm is not control:
            worst = self._against_control(self._arm)
            return f"it is the default arm, and {worst} than {named(control.key)}"
        left = [arm for arm in self._rivals if arm.state in claims.STILL_IN]
        better = claims.better_than_control(report, goal)
        if uncleared := [arm.key for arm in left if arm.key in better and arm.cleared is False]:
            but = claims.despite_guardrails(report, uncleared[0], past=not self._is_proposed)
            return f"{named(uncleared[0])} is better{but}"
        if (best.difference > 0) != (goal == "maximize"):
            return f"{_are([arm.key for arm in left])} no better"
        most = self._size(best.difference, best.lift)
        return f"{_are([arm.key for arm in left])} at most {most} better"

    def _against_control(self, arm: ArmReport) -> str:
        """The unfavourable end of an arm's interval, which is what shipping the arm risks."""
        found, is_minimized = arm.versus_control, self._reward.goal == "minimize"
        if not (found and found.interval):
            return "not shown to be better"
        end = found.interval[is_minimized]
        lifts = quotable(found).lift_interval
        size = self._size(end, lifts[is_minimized] if lifts else None)
        return f"at most {size} worse" if (end > 0) == is_minimized else "no worse"

    def _size(self, difference: float, relative: float | None) -> str:
        """With no sign. Where there is no lift, the size is in the reward's units."""
        if relative is None:
            return Units(self._reward).difference(abs(difference)).removeprefix("+")
        return lift(abs(relative)).removeprefix("+")

    def _too_little_data(self) -> Iterator[str]:
        check, why = self._what_to_check()
        yield f"Too little data to compare the arms {self._after}: check {check}."
        yield CAUSES[self._basis]
        yield why
        if self._is_proposed:
            yield f"Ending on {self._name} awaits sign-off."
        else:
            yield f"The experiment ended on {self._name}, and shows nothing about any arm."

    def _what_to_check(self) -> tuple[str, str]:
        arms = [arm for arm in self._report.arms if arm.state in claims.STILL_IN]
        event = named(self._reward.event)
        if min(arm.decisions for arm in arms) < FEWEST_OUTCOMES:
            return "the traffic", "Too few units took part: does your app ask for an arm?"
        if not any(arm.rewards for arm in arms):
            return "the tracking", f"No reward was counted: does your app send {event}?"
        if self._basis == "budget" and min(arm.settled for arm in arms) < FEWEST_OUTCOMES:
            return "the budget", "Too few outcomes had settled by then."
        compared = (arm.versus_control for arm in arms)
        if self._reward.type == "numeric" and not any(one and one.interval for one in compared):
            return (
                "the traffic and the tracking",
                "A numeric reward has a warm-up, and too few values came in to finish it.",
            )
        return (
            "the tracking and the traffic",
            f"Too few rewards for {event} came in, or they stopped coming, or all were alike.",
        )


def _are(keys: list[str]) -> str:
    return f"{listed(keys)} {'is' if len(keys) == 1 else 'are'}"
