"""The verdict so far, in plain sentences. They are made from the report, so they agree with it."""

from collections.abc import Iterator, Sequence

from fanmill.app.figures import Units, lift
from fanmill.app.reports import claims
from fanmill.app.reports.answers import ConclusionReport, Report
from fanmill.app.reports.observation import Observation, Timing
from fanmill.app.wording import counted, duration, listed, named
from fanmill.domain.allocation import CONTROL, Basis
from fanmill.domain.audit import Concluded, Ready
from fanmill.domain.batches import smallest_batch
from fanmill.domain.findings import GuardrailState
from fanmill.domain.values import to_datetime

_VERDICTS: dict[Basis, str] = {
    "last_arm": "{winner} won after {decisions}.",
    "tolerance": "{winner} won after {decisions}: no arm beats it by more than the tolerance.",
    "committed": "The policy committed to {winner} after {decisions}.",
    "budget": "The budget ran out after {decisions}, and the experiment ended on {winner}.",
    "manual": "{winner} was made the winner by hand after {decisions}.",
}
_PROPOSED_BECAUSE: dict[str, str] = {
    "last_arm": "every other arm has been ruled out",
    "tolerance": "no arm beats it by more than the tolerance",
    "committed": "it led when the exploration ended",
    "budget": "the budget has run out",
}
_VOIDING = ("sample_ratio_mismatch", "sigma_too_small")
MOST_ELIMINATIONS = 3
# An analyser that is running folds a decision within this long of its window's end.
FOLDING_MILLIS = 10_000

Sentences = Iterator[str]


def summarise(report: Report, observed: Observation, timing: Timing) -> str:
    return " ".join(_Summary(report, observed, timing).sentences())


def ready_sentence(ready: Ready) -> str:
    """For the webhook and the list of events."""
    if ready.basis:
        why = _PROPOSED_BECAUSE.get(ready.basis, ready.basis)
        return f"{named(ready.winner)} is proposed as the winner, and awaits sign-off: {why}."
    after = counted(ready.decisions, "decision")
    reached = f"{named(ready.winner)} has reached the confidence target after {after}"
    if ready.waiting_for:
        return f"{reached}, but has not cleared {_the_guardrails(ready.waiting_for)}."
    return f"{reached}. The experiment goes on until you conclude it."


def ended_after(entry: Concluded) -> str:
    return after(entry.basis, folded=entry.decisions, made=entry.decisions_made or entry.decisions)


def after(basis: str, *, folded: int, made: int) -> str:
    """The decisions that a verdict rests on or, where it rests on none, all that were made."""
    return counted(made if basis in ("budget", "manual") or not folded else folded, "decision")


def _the_guardrails(keys: Sequence[str]) -> str:
    return f"the {'guardrail' if len(keys) == 1 else 'guardrails'} {listed(keys)}"


class _Summary:
    def __init__(self, report: Report, observed: Observation, timing: Timing) -> None:
        self._report = report
        self._observed = observed
        self._timing = timing
        self._allocation = observed.experiment.allocation
        self._reward = observed.experiment.definition.reward
        self._units = Units(self._reward)
        self._narrowed = claims.has_narrowed(report, self._reward.goal)
        self._proven = report.confidence.status == "confident" and not self._narrowed
        self._early = claims.early_leader(report)

    def sentences(self) -> Sentences:
        report = self._report
        if report.conclusion:
            yield self._verdict(report.conclusion)
            yield from self._doubts(report.winner)
        elif report.proposal:
            yield f"{named(report.proposal.winner)} is proposed as the winner, and awaits sign-off."
            yield f"{_PROPOSED_BECAUSE[report.proposal.basis].capitalize()}."
            yield from self._doubts(report.proposal.winner)
        else:
            yield self._lead()
        yield from self._changes()
        yield from self._size()
        yield from self._harms()
        yield from self._eliminations()
        yield from self._unsettled() if self._observed.experiment.ended else self._holds()
        if not (self._observed.experiment.ended or report.proposal):
            yield from self._waits()
        if claims.rates_mislead(report, report.arms):
            yield claims.why_rates_mislead(report.variance_reduction)
        if report.approximate and report.decisions:
            yield "The reward has no range, so this guarantee is approximate."
        if report.state in ("paused", "archived"):
            yield f"The experiment is {report.state}."
        if any(alert.code in _VOIDING for alert in report.warnings):
            yield "A warning puts this result in doubt."

    def _verdict(self, conclusion: ConclusionReport) -> str:
        report, words = self._report, _VERDICTS[conclusion.basis]
        if conclusion.basis == "last_arm" and claims.is_unopposed(self._allocation):
            words = "{winner} is the only arm left."
        decisions = after(conclusion.basis, folded=conclusion.decisions, made=report.decisions)
        return words.format(winner=named(report.winner), decisions=decisions)

    def _doubts(self, chosen: str | None) -> Sentences:
        """Where the evidence is not behind the arm that won, or is proposed."""
        report, ahead = self._report, self._report.ahead
        ending = report.conclusion or report.proposal
        if claims.is_tie(report) and (report.conclusion or ahead in (None, chosen)):
            margin = report.margin
            rival = f" with {named(margin.over)}" if margin and margin.arm == chosen else ""
            no_lift = "" if report.shrunk_effect else ", so there is no lift to quote"
            yield f"That is a tie{rival}: it is not shown to be better{no_lift}."
        elif ahead not in (None, chosen):
            # A leader that no guardrail has cleared was passed over for that reason.
            if unless := self._unless(ahead, "had" if report.conclusion else "has"):
                yield f"{named(ahead)} {'was leading' if report.conclusion else 'leads'}{unless}."
            elif report.proposal:
                yield f"Later evidence is against it: {named(ahead)} now leads."
            else:
                yield f"{named(ahead)} was {'shown to be the best' if self._proven else 'leading'}."
        elif ending and ending.basis != "last_arm" and report.confidence.status != "confident":
            yield "The evidence does not show that it is the best."

    def _lead(self) -> str:
        report, ahead = self._report, self._report.ahead
        if ahead is None:
            level = "No arm leads: the settled outcomes are level."
            return level if report.margin else self._wait()
        if self._narrowed:
            return f"{named(ahead)} reached the confidence target, but its lead has since narrowed."
        if not self._proven:
            return f"{named(ahead)} leads{' on the settled outcomes' if self._early else ''}."
        if unless := self._unless(ahead, "has"):
            return f"{named(ahead)} is best{unless}."
        whole = len(self._allocation.candidates) == len(report.arms)
        return f"{named(ahead)} is the best {'arm' if whole else 'of the arms that are left'}."

    def _changes(self) -> Sentences:
        """Where the outcomes of an earlier time, or the latest ones, point another way."""
        report, margin, reached = self._report, self._report.margin, self._report.target_reached
        turned = claims.has_turned(report)
        if turned:
            yield f"Earlier, {named(report.ahead)} was shown to be behind: the lead changed hands."
        if self._narrowed and margin:
            # The target may first have been reached by the arm that led then.
            when = (
                f"after {counted(reached.decisions, 'decision')}" if reached and not turned else ""
            )
            size = self._units.estimate(margin.difference, margin.interval)
            yield (
                f"{named(margin.arm)} was shown to be the best {when or 'for a time'}. On all the"
                f" settled outcomes, its lead over {named(margin.over)} is only {size}."
            )
        if self._early and self._observed.experiment.ended:
            yield f"{named(self._early)} was leading on the early figures, which prove nothing."
        elif self._early:
            yield f"On the early figures {named(self._early)} is ahead, which proves nothing."

    def _wait(self) -> str:
        """Why there is no leader."""
        report, oldest = self._report, self._timing.oldest_pending
        pending = report.pending.decisions
        if report.state == "draft":
            return "This is a draft, so everyone gets the control."
        if not (experiment := self._observed.experiment).has_begun(self._observed.now):
            return f"It starts on {to_datetime(experiment.started_at):%d %b %Y, at %H:%M} UTC."
        if not report.decisions:
            return "There are no decisions yet."
        if not pending:
            return "There are too few outcomes to name a leader."
        active = len(self._allocation.active)
        if (missing := smallest_batch(self._reward, active) - pending) > 0:
            return f"No leader yet: the next batch needs {counted(missing, 'more decision')}."
        waiting = f"{counted(pending, 'decision')} {'is' if pending == 1 else 'are'} waiting"
        due = (oldest or 0) + self._reward.wait_millis + FOLDING_MILLIS
        behind = any(alert.code == "analyser_behind" for alert in report.warnings)
        if behind or (oldest and due < self._observed.now):
            return f"No leader yet: {waiting} for the analyser, which is behind."
        window = duration(self._reward.wait_millis / 1000)
        return f"No leader yet: {waiting} to settle, which takes up to {window}."

    def _size(self) -> Sentences:
        """How large the win is, once there is one."""
        report, margin, effect = self._report, self._report.margin, self._report.shrunk_effect
        if margin and self._proven and margin.over != report.arms[CONTROL].key:
            size = self._units.estimate(margin.difference, margin.interval)
            yield (
                f"The margin of {named(margin.arm)} over the runner-up, {named(margin.over)}, is"
                f" {size}{'' if effect else ', which probably runs high'}."
            )
        arm = next((arm for arm in report.arms if effect and arm.key == effect.arm), None)
        found = arm.versus_control if arm else None
        if not (effect and arm and found and found.difference and found.interval):
            return
        if effect.lift is not None and found.lift_interval:
            ends = " to ".join(map(lift, found.lift_interval))
            measured, quoted = f"{lift(found.lift)} ({ends})", lift(effect.lift)
        else:
            measured = self._units.estimate(found.difference, found.interval)
            quoted = self._units.difference(effect.difference, found.interval)
        span = f" {arm.span}" if arm.span else ""
        control = named(report.arms[CONTROL].key)
        yield f"Against {control}, {named(arm.key)} measured {measured}{span}."
        bias = "runs high" if found.difference > 0 else "overstates the drop"
        yield f"A winner's estimate {bias}, so quote {quoted}."

    def _guardrails(self, key: str | None, *states: GuardrailState) -> list[str]:
        return [
            metric.key
            for metric in self._report.metrics
            if any(arm.key == key and arm.guardrail in states for arm in metric.arms)
        ]

    def _unless(self, key: str | None, verb: str) -> str:
        keys = self._guardrails(key, "pending", "harmful")
        return f" on the reward, but {verb} not cleared {_the_guardrails(keys)}" if keys else ""

    def _harms(self) -> Sentences:
        """A harmful arm is still served while the experiment is paused, or if a person chose it."""
        for arm in self._report.arms:
            if arm.state == "active" and (keys := self._guardrails(arm.key, "harmful")):
                yield f"{named(arm.key)} harms {_the_guardrails(keys)}."

    def _eliminations(self) -> Sentences:
        """A guardrail is always named, however many arms went."""
        why = {arm.key: arm.elimination for arm in self._report.arms if arm.state == "eliminated"}
        dropped = [(key, found) for key in self._report.eliminated if (found := why.get(key))]
        for metric in dict.fromkeys(found.metric for _, found in dropped):
            own = [(key, found) for key, found in dropped if found.metric == metric]
            keys = [key for key, _ in own]
            were = f"{listed(keys)} {'was' if len(keys) == 1 else 'were'} eliminated"
            if metric:
                yield f"{were} for harming the guardrail {metric}."
            elif len(own) > MOST_ELIMINATIONS:
                yield f"{were}."
            else:
                for key, found in own:
                    after = counted(found.decisions, "decision")
                    yield f"{named(key)} was eliminated after {after}."
        if removed := [arm.key for arm in self._report.arms if arm.state == "removed"]:
            yield f"{listed(removed)} {'was' if len(removed) == 1 else 'were'} removed."

    def _unsettled(self) -> Sentences:
        arms = self._report.arms
        unsettled = sum(arm.early.outcomes - arm.settled for arm in arms if arm.early)
        if unsettled >= claims.MANY_UNSETTLED * self._report.decisions > 0:
            outcomes = counted(unsettled, "outcome")
            yield f"Only the early figures count the {outcomes} that never settled."

    def _holds(self) -> Sentences:
        holds = {arm.key: arm.held_back.metric for arm in self._report.arms if arm.held_back}
        for metric in dict.fromkeys(holds.values()):
            held = [key for key in holds if holds[key] == metric]
            verb, looks = ("is", "it looks") if len(held) == 1 else ("are", "they look")
            where = f" on the guardrail {metric}" if metric else ""
            why = f"{looks} worse{where} so far, which is not yet proven"
            yield f"{listed(held)} {verb} held back{'' if self._report.proposal else f': {why}'}."

    def _waits(self) -> Sentences:
        report, findings = self._report, self._observed.findings
        # What was just said of an arm already tells that it is in.
        rivals = [
            arm.key
            for arm in report.arms
            if arm.state == "active"
            and not arm.held_back
            and arm.key not in (report.ahead, self._early)
        ]
        if rivals and report.ahead and report.confidence.status != "confident":
            yield f"{listed(rivals)} {'is' if len(rivals) == 1 else 'are'} still in contention."
        if findings.waiting_for:
            yield f"The experiment is waiting for {_the_guardrails(findings.waiting_for)}."
        least = self._observed.experiment.definition.stop.min_seconds
        if findings.before_min_seconds and least:
            yield f"Eliminations wait until the settled outcomes cover {duration(least)}."
