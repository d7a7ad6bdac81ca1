"""The verdict so far, in plain sentences. They are made from the report, so they agree with it."""

from collections.abc import Iterator, Sequence

from fanmill.app.figures import Units, lift
from fanmill.app.reporting import claims
from fanmill.app.reporting.answers import ConclusionReport, ProposalReport, Report
from fanmill.app.reporting.observation import Observation, Timing
from fanmill.app.wording import counted, duration, listed, named
from fanmill.domain.allocation import Basis
from fanmill.domain.audit import Concluded, Ready
from fanmill.domain.batches import smallest_batch
from fanmill.domain.findings import GuardrailState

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
        self._reward = observed.experiment.definition.reward
        self._units = Units(self._reward)
        self._narrowed = claims.has_narrowed(report, self._reward.goal)

    def sentences(self) -> Sentences:
        report = self._report
        if report.conclusion:
            yield from self._verdict(report.conclusion)
        elif report.proposal:
            yield from self._proposal(report.proposal)
        else:
            yield self._lead()
        yield from self._size()
        yield from self._harms()
        yield from self._eliminations()
        yield from self._unsettled() if self._observed.experiment.ended else self._holds()
        if not (self._observed.experiment.ended or report.proposal):
            yield from self._waits()
        if claims.rates_mislead(report.arms):
            yield claims.WHY_RATES_MISLEAD
        if report.state in ("paused", "archived"):
            yield f"The experiment is {report.state}."
        if any(alert.code in _VOIDING for alert in report.warnings):
            yield "A warning puts this result in doubt."

    def _verdict(self, conclusion: ConclusionReport) -> Sentences:
        report = self._report
        unopposed = claims.is_unopposed(self._observed.experiment.allocation)
        words = _VERDICTS[conclusion.basis]
        if conclusion.basis == "last_arm" and unopposed:
            words = "{winner} is the only arm left."
        decisions = after(conclusion.basis, folded=conclusion.decisions, made=report.decisions)
        yield words.format(winner=named(report.winner), decisions=decisions)
        front, early = self._front()
        if claims.is_tie(report):
            yield "That is a tie: it is not shown to be better, so there is no lift to quote."
        elif front not in (None, report.winner):
            so_far = " on the early figures" if early else ""
            yield f"{named(front)} was leading{so_far}{self._unless(front, 'had')}."
        elif report.confidence.status == "collecting" and conclusion.basis != "last_arm":
            yield "The evidence does not show that it is the best."

    def _proposal(self, proposal: ProposalReport) -> Sentences:
        yield f"{named(proposal.winner)} is proposed as the winner, and awaits sign-off."
        yield f"{_PROPOSED_BECAUSE[proposal.basis].capitalize()}."
        front, _ = self._front()
        # A leader that no guardrail has cleared was passed over for that reason.
        if front not in (None, proposal.winner) and not self._guardrails(front, "pending"):
            yield f"Later evidence is against it: {named(front)} now leads."
        elif self._report.confidence.status != "confident":
            yield "The evidence does not show that it is the best."

    def _front(self) -> tuple[str | None, bool]:
        """The arm that is fair to call the leader, and whether only the early figures say so."""
        early = claims.early_leader(self._report)
        return self._report.ahead or early, early is not None

    def _lead(self) -> str:
        report = self._report
        front, early = self._front()
        if front is None:
            return (
                "No arm leads: the settled outcomes are level." if report.margin else self._wait()
            )
        if early:
            return f"{self._wait()} So far {named(front)} is ahead, which proves nothing."
        if report.confidence.status != "confident":
            return f"{named(front)} leads."
        if self._narrowed:
            return f"{named(front)} reached the confidence target earlier."
        if unless := self._unless(front, "has"):
            return f"{named(front)} is best{unless}."
        whole = len(self._observed.experiment.allocation.candidates) == len(report.arms)
        return f"{named(front)} is the best {'arm' if whole else 'of the arms that are left'}."

    def _wait(self) -> str:
        """Why there is no leader."""
        report, pending, oldest = (
            self._report,
            self._report.pending.decisions,
            self._timing.oldest_pending,
        )
        if not report.decisions:
            return "There are no decisions yet."
        if not pending:
            return "There are too few outcomes to name a leader."
        active = len(self._observed.experiment.allocation.active)
        if (missing := smallest_batch(self._reward, active) - pending) > 0:
            return f"No leader yet: the next batch needs {counted(missing, 'more decision')}."
        waiting = f"{counted(pending, 'decision')} {'is' if pending == 1 else 'are'} waiting"
        due = (oldest or 0) + self._reward.window_millis + FOLDING_MILLIS
        behind = any(alert.code == "analyser_behind" for alert in report.warnings)
        if behind or (oldest and due < self._observed.now):
            return f"No leader yet: {waiting} for the analyser, which is behind."
        window = duration(self._reward.window_seconds)
        return f"No leader yet: {waiting} to settle, which takes up to {window}."

    def _size(self) -> Sentences:
        """How large the win is, once there is one."""
        report, margin, effect = self._report, self._report.margin, self._report.shrunk_effect
        control = report.arms[0]
        proven = report.confidence.status == "confident"
        if margin and margin.arm == report.leader:
            size = self._units.estimate(margin.difference, margin.interval)
            if self._narrowed:
                reached = report.target_reached
                when = (
                    f"It had done so by {counted(reached.decisions, 'decision')}" if reached else ""
                )
                since = f"{when}, and its" if when and not report.winner else "Its"
                yield f"{since} lead over {named(margin.over)} has since narrowed to {size}."
            elif proven and margin.over != control.key:
                yield f"Its margin over the runner-up, {named(margin.over)}, is {size}."
        found = next(
            (arm.versus_control for arm in report.arms if effect and arm.key == effect.arm), None
        )
        if effect is None or found is None or found.difference is None or found.interval is None:
            return
        if effect.lift is not None and found.lift_interval:
            ends = " to ".join(map(lift, found.lift_interval))
            measured, quoted = f"{lift(found.lift)} ({ends})", lift(effect.lift)
        else:
            measured = self._units.estimate(found.difference, found.interval)
            quoted = self._units.difference(effect.difference, found.interval)
        yield f"Against {named(control.key)}, {named(effect.arm)} measured {measured}."
        yield f"A winner's estimate runs high, so quote {quoted}."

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

    def _unsettled(self) -> Sentences:
        arms = self._report.arms
        unsettled = sum(arm.early.outcomes - arm.settled for arm in arms if arm.early)
        if unsettled >= claims.MANY_UNSETTLED * self._report.decisions > 0:
            outcomes = counted(unsettled, "outcome")
            yield f"Only the early figures count the {outcomes} that never settled."

    def _holds(self) -> Sentences:
        if held := [arm.key for arm in self._report.arms if arm.held_back]:
            verb, looks = ("is", "it looks") if len(held) == 1 else ("are", "they look")
            why = f"{looks} worse so far, which is not yet proven"
            yield f"{listed(held)} {verb} held back{'' if self._report.proposal else f': {why}'}."

    def _waits(self) -> Sentences:
        report, findings = self._report, self._observed.findings
        if report.ahead and report.confidence.status != "confident":
            rivals = [a.key for a in report.arms if a.state == "active" and a.key != report.ahead]
            yield f"{listed(rivals)} {'is' if len(rivals) == 1 else 'are'} still in contention."
        if findings.waiting_for:
            yield f"The experiment is waiting for {_the_guardrails(findings.waiting_for)}."
        least = self._observed.experiment.definition.stop.min_seconds
        if findings.before_min_seconds and least:
            yield f"Eliminations wait until the settled outcomes cover {duration(least)}."
