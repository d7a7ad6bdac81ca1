"""The one place where a report's verdict is made. Every surface only lays the verdict out."""

from collections.abc import Iterator

from fanmill.app.figures import Units, lift, lift_estimate
from fanmill.app.reports import claims, endings, exceptions, holdouts, ramps, schedule, warm_up
from fanmill.app.reports.answers import Report
from fanmill.app.reports.observation import Observation, Timing
from fanmill.app.wording import counted, duration, guardrails, listed, named, on_guardrail
from fanmill.domain.allocation import CONTROL
from fanmill.domain.batches import smallest_batch
from fanmill.domain.values import to_datetime
from fanmill.domain.verdict import Caveat, Kind, Verdict

MOST_ELIMINATIONS = 3
# The results of a test that kept its default arm for want of proof, and not over a better arm.
_BY_DEFAULT = ("flat", "too_little_data")
# An analyser that is running folds a decision within this long of its window's end.
FOLDING_MILLIS = 10_000
_DOUBTS = {
    "sample_ratio_mismatch": "the arms' shares of the outcomes do not match their probabilities",
    "sigma_too_small": "the outcomes spread more than the declared sigma",
    "segments_disagree": "a segment is shown to do better on the control",
}

Sentences = Iterator[str]


def verdict_of(report: Report, observed: Observation, timing: Timing) -> Verdict:
    """The verdict is made from the report's own figures, so that it agrees with them."""
    return _Judge(report, observed, timing).verdict()


class _Judge:
    def __init__(self, report: Report, observed: Observation, timing: Timing) -> None:
        self._report = report
        self._observed = observed
        self._timing = timing
        self._allocation = observed.experiment.allocation
        self._reward = observed.experiment.definition.reward
        self._units = Units(self._reward)
        self._narrowed = claims.has_narrowed(report, self._reward.goal)
        self._confident = report.confidence.status == "confident" and not self._narrowed
        self._early = claims.early_leader(report)
        self._result = report.proposal.result if report.proposal else report.result
        self._is_open = not (observed.experiment.ended or report.proposal)
        # Under `whole_weeks`, the evidence against the control counts only at the end of a week.
        self._awaits_week = bool(
            observed.experiment.definition.stop.whole_weeks
            and self._is_open
            and self._allocation.control in self._allocation.active
            and report.confidence.status != "confident"
        )
        better = claims.better_than_control(report, self._reward.goal)
        self._better_so_far = better if self._awaits_week else {}
        # The warm-up's progress, where that is the reason that no arm leads.
        has_settled = any(arm.settled for arm in report.arms)
        is_blank = self._is_open and has_settled and not (report.ahead or report.margin)
        self._leading_warm_up = warm_up.progress(report) if is_blank else None

    def verdict(self) -> Verdict:
        report, caveat = self._report, self._caveat()
        arm = report.proposal.winner if report.proposal else report.winner
        kind, headline, *reasons = self._standing()
        # Two variants may tie with each other, and still have beaten the control.
        is_disputed = caveat not in (None, "tie") or report.ahead not in (None, arm)
        is_disputed |= bool(claims.doubts(report) or claims.guardrail_fault(report, arm))
        reasons = [*exceptions.in_words(report, self._observed), *reasons]
        sentences = (*reasons, *self._doubts(), *self._reservations(arm), *self._details())
        if report.is_holdout:
            headline, *rest = self._as_holdout(kind, headline)
            sentences = tuple(rest)
        return Verdict(
            kind=kind,
            arm=arm if self._result else report.ahead,
            headline=headline,
            sentences=(*sentences, *self._replacement()),
            caveat=caveat,
            proven=self._result == "won" and not is_disputed,
            result=self._result,
        )

    def _as_holdout(self, kind: Kind, headline: str) -> Sentences:
        """The headline and the sentences of a holdout, which has no best arm and no winner."""
        report = self._report
        if report.state == "draft":
            yield "This is a draft, so nobody is held out."
        elif kind == "not_started" or (self._is_open and not report.decisions):
            yield headline
        else:
            yield holdouts.added_up(report, self._reward)
        if doubt := next(self._doubts(), None):
            yield doubt
        yield from warm_up.in_words(report, is_open=self._is_open)
        yield from self._limits()
        if state := holdouts.who_is_held_out(report):
            yield state

    def _replacement(self) -> Sentences:
        if present := self._report.replaced_by:
            yield f"It was restarted, so apps now get the present run of {present}."

    def _standing(self) -> tuple[Kind, str, *tuple[str, ...]]:
        """The kind of verdict, its headline, and for an ending the cause."""
        report, experiment = self._report, self._observed.experiment
        if report.conclusion or report.proposal:
            headline, *cause = endings.Ending(report, self._reward).words(self._result)
            return "concluded" if report.conclusion else "proposed", headline, *cause
        if self._result:
            return "concluded", endings.archived(report)
        if report.ahead:
            return "best" if self._confident else "leading", self._lead()
        if report.state == "draft":
            return "not_started", "This is a draft, so everyone gets the control."
        if not experiment.has_begun(self._observed.now):
            start = to_datetime(experiment.started_at)
            return "not_started", f"It starts on {start:%d %b %Y, at %H:%M} UTC."
        return "no_leader", self._why_no_leader()

    def _caveat(self) -> Caveat | None:
        report, observed = self._report, self._observed
        is_held = observed.findings.before_min_seconds and not observed.experiment.ended
        if is_held and not report.confidence.reached:
            return "min_seconds"
        if claims.is_unopposed(self._allocation):
            return "unopposed"
        if claims.is_tie(report):
            return "tie"
        if self._narrowed:
            return "narrowed"
        chosen = report.proposal.winner if report.proposal else report.winner
        is_passed_over = chosen and report.ahead not in (None, chosen)
        if is_passed_over and self._result not in _BY_DEFAULT:
            return "overruled"
        control = report.arms[self._allocation.control].key
        if self._awaits_week and report.ahead not in (None, control):
            return "whole_weeks"
        if report.confidence.status != "collecting" and claims.guardrail_fault(
            report, report.leader
        ):
            return "uncleared"
        return None

    def _details(self) -> Sentences:
        report = self._report
        yield from warm_up.in_words(
            report, is_open=self._is_open, is_announced=self._leading_warm_up is not None
        )
        yield from self._changes()
        yield from self._size()
        yield from self._harms()
        yield from self._eliminations()
        yield from self._unsettled() if self._observed.experiment.ended else self._holds()
        yield from ramps.in_words(report.ramp, self._observed)
        yield from exceptions.pending(self._observed)
        if self._is_open:
            yield from self._waits()
            yield from self._until_the_verdict()
        yield from self._limits()
        if report.state in ("paused", "archived") and not report.replaced_by:
            yield f"The experiment is {report.state}."

    def _limits(self) -> Sentences:
        report = self._report
        if claims.rates_mislead(report, report.arms):
            yield claims.why_rates_mislead(report.variance_reduction)
        if report.approximate and report.decisions:
            yield "The reward has no range, so this guarantee is approximate."

    def _doubts(self) -> Sentences:
        if codes := dict.fromkeys(alert.code for alert in claims.doubts(self._report)):
            yield f"This result is in doubt: {', and '.join(_DOUBTS[code] for code in codes)}."
            if self._is_open:
                yield "So the reward eliminates no arm, and the ending needs sign-off."

    def _reservations(self, chosen: str | None) -> Sentences:
        """Where the evidence is not behind the arm that the test ended on, or that is proposed."""
        report, ahead = self._report, self._report.ahead
        if not self._result:
            return
        if self._result == "flat" and report.proposal:
            yield from self._default_passed_over(chosen)
        if claims.is_tie(report) and (report.conclusion or ahead in (None, chosen)):
            margin = report.margin
            rival = f" with {named(margin.over)}" if margin and margin.arm == chosen else ""
            no_lift = "" if report.shrunk_effect else ", so there is no lift to quote"
            yield f"That is a tie{rival}: it is not shown to be better{no_lift}."
        elif ahead not in (None, chosen):
            # A leader that no guardrail has cleared was passed over for that reason.
            leads = f"{named(ahead)} {'leads' if report.proposal else 'was leading'}"
            unless = claims.despite_guardrails(report, ahead, past=not report.proposal)
            is_better = ahead in claims.better_than_control(report, self._reward.goal)
            if unless:
                # A flat ending's headline has said so of a variant that is better on the reward.
                if not (self._result == "flat" and is_better):
                    yield f"{leads}{unless}."
            elif self._result in _BY_DEFAULT and not is_better:
                yield f"{leads}, but by too little for proof."
            elif report.proposal:
                yield f"Later evidence is against it: {named(ahead)} now leads."
            else:
                stood = "shown to be the best" if self._confident else "leading"
                yield f"{named(ahead)} was {stood}."
        elif self._result == "won" and report.confidence.status != "confident":
            yield "It beat the control, but is not shown to be the best arm."

    def _default_passed_over(self, chosen: str | None) -> Sentences:
        key = self._observed.experiment.definition.stop.default_arm
        arms = self._report.arms
        if key != chosen and any(arm.key == key and arm.state == "active" for arm in arms):
            keys = claims.guardrails_of(self._report, [key], "pending", "harmful")
            why = f"has not cleared {guardrails(keys)}" if keys else "was behind the control"
            yield f"The default arm, {named(key)}, {why}, so a person must decide."

    def _lead(self) -> str:
        report, ahead = self._report, self._report.ahead
        if self._narrowed:
            return f"{named(ahead)} reached the confidence target, but its lead has since narrowed."
        if not self._confident:
            return f"{named(ahead)} leads{' on the settled outcomes' if self._early else ''}."
        if unless := claims.despite_guardrails(report, ahead):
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
            yield f"{named(margin.arm)} was shown to be the best {when or 'for a time'}."
            yield f"On all the settled outcomes, its lead over {named(margin.over)} is only {size}."
        if self._early and self._observed.experiment.ended:
            yield f"{named(self._early)} was leading on the early figures, which prove nothing."
        elif self._early:
            yield f"On the early figures {named(self._early)} is ahead, which proves nothing."

    def _why_no_leader(self) -> str:
        report, oldest = self._report, self._timing.oldest_pending
        pending = report.pending.decisions
        if margin := report.margin:
            pair = listed([arm.key for arm in report.arms if arm.key in (margin.arm, margin.over)])
            return f"No arm leads: any gap between {pair} is small enough to be noise."
        if self._leading_warm_up is not None:
            return f"No leader yet: the reward's warm-up is {warm_up.done(self._leading_warm_up)}."
        if not report.decisions and (calls := report.turned_away.since_the_start):
            return f"There are no decisions yet: {counted(calls, 'call')} enrolled nobody."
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
        """The size of the win, once there is a win."""
        report, margin, effect = self._report, self._report.margin, self._report.shrunk_effect
        if margin and self._confident and margin.over != report.arms[CONTROL].key:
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
            measured, quoted = lift_estimate(found.lift, found.lift_interval), lift(effect.lift)
        else:
            measured = self._units.estimate(found.difference, found.interval)
            quoted = self._units.difference(effect.difference, found.interval)
        span = f" {arm.span}" if arm.span else ""
        control = named(report.arms[CONTROL].key)
        yield f"Against {control}, {named(arm.key)} measured {measured}{span}."
        bias = "runs high" if found.difference > 0 else "overstates the drop"
        yield f"A winner's estimate {bias}, so quote {quoted}."

    def _harms(self) -> Sentences:
        """A harmful arm is still served while the experiment is paused, or if a person chose it."""
        for arm in self._report.arms:
            keys = claims.guardrails_of(self._report, [arm.key], "harmful")
            if arm.state == "active" and keys:
                yield f"{named(arm.key)} harms {guardrails(keys)}."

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
                goal = next(one.goal for one in self._report.metrics if one.key == metric)
                for key, found in own:
                    if not claims.disfavours(found.comparison.interval, goal):
                        hides = "which its difference from the control does not show"
                        yield f"{named(key)} turned harmful late, {hides}."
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
        """`_harms` has spoken of the arms whose harm is proven."""
        holds = {
            arm.key: arm.held_back.metric
            for arm in self._report.arms
            if arm.held_back and not claims.guardrails_of(self._report, [arm.key], "harmful")
        }
        for metric in dict.fromkeys(holds.values()):
            held = [key for key in holds if holds[key] == metric]
            verb, looks = ("is", "it looks") if len(held) == 1 else ("are", "they look")
            why = f"{looks} worse{on_guardrail(metric)} so far, which is not yet proven"
            yield f"{listed(held)} {verb} held back{'' if self._report.proposal else f': {why}'}."

    def _waits(self) -> Sentences:
        report, findings = self._report, self._observed.findings
        # Leave out the arms that an earlier sentence has named.
        rivals = [
            arm.key
            for arm in report.arms
            if arm.state == "active"
            and not arm.held_back
            and arm.key not in (report.ahead, self._early)
        ]
        is_contested = report.confidence.status != "confident" and not self._better_so_far
        if rivals and report.ahead and is_contested:
            yield f"{listed(rivals)} {'is' if len(rivals) == 1 else 'are'} still in contention."
        if findings.waiting_for:
            yield f"The experiment is waiting for {guardrails(findings.waiting_for)}."
        if events := sorted({metric.event for metric in report.metrics if metric.awaits_event}):
            has, one = ("has", "one") if len(events) == 1 else ("have", "one of each")
            yield (
                f"No variant can be cleared, because {listed(events)} {has} never arrived:"
                f" send {one} to /reward."
            )
        least = self._observed.experiment.definition.stop.min_seconds
        if findings.before_min_seconds and least:
            yield f"Eliminations wait until the settled outcomes cover {duration(least)}."

    def _until_the_verdict(self) -> Sentences:
        report, better = self._report, list(self._better_so_far)
        by_segment = self._observed.experiment.definition.stop.by_segment
        if better:
            key = report.leader if report.leader in better else better[0]
            size = self._units.estimate(*self._better_so_far[key])
            yield (
                f"So far {listed(better)} {'is' if len(better) == 1 else 'are'} better than"
                f" {named(report.arms[CONTROL].key)}, with a difference of {size}"
                f"{f' for {named(key)}' if better[1:] else ''}, but a variant ships only at the"
                f" end of {'the duration' if by_segment else 'a full week'}."
            )
        yield from schedule.in_words(self._observed)
        if better and not by_segment:
            yield (
                "For a verdict sooner, turn off whole weeks in the stop rules or conclude by hand,"
                " at the risk of shipping on novelty."
            )
