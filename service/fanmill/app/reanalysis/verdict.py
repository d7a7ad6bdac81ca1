"""A re-analysis's verdict, which says what the figures show and concludes nothing."""

from collections.abc import Iterator, Sequence

from fanmill.app.figures import Units
from fanmill.app.reanalysis.questions import Source
from fanmill.app.reports import claims, holdouts, warm_up
from fanmill.app.reports.answers import Alert, MeasuredArm, Report
from fanmill.app.wording import counted, duration, guardrails, listed, moment, named
from fanmill.domain.values import Millis, to_datetime
from fanmill.domain.verdict import Verdict
from fanmill.engine.experiment import Definition

EXPLORATORY = (
    "This re-analysis is exploratory, and steers nothing: a question that is chosen after seeing"
    " the data finds a difference by chance more often than the confidence says."
)


def explored(report: Report, definition: Definition, sources: Sequence[Source]) -> Verdict:
    """Takes the place of the verdict that the report was built with."""
    # A tie or an overruled leader belongs to the live experiment's ending.
    caveat = report.verdict.caveat
    return Verdict(
        kind="exploratory",
        arm=report.ahead,
        headline=EXPLORATORY,
        sentences=(
            *_lead(report, definition),
            *warm_up.in_words(report, is_open=False),
            *_harms(report),
            *_unheard(report, definition),
            *_dropped(sources),
        ),
        caveat=None if caveat in ("tie", "overruled") else caveat,
        proven=False,
    )


def empty_spans(spans: Sequence[tuple[Millis, Millis]]) -> Iterator[Alert]:
    """A span with a wrong date or time zone would otherwise leave the spoiled day in, unseen."""
    if spans:
        written = [" to ".join(moment(to_datetime(end)) for end in span) for span in spans]
        yield Alert(
            code="empty_span",
            message=f"No decision was made from {listed(written)}, so excluding"
            f" {'those spans' if spans[1:] else 'that span'} changes nothing. Check the dates and"
            " the time zone.",
        )


def _lead(report: Report, definition: Definition) -> Iterator[str]:
    if report.is_holdout:
        yield holdouts.added_up(report, definition.reward)
        return
    ahead, margin = report.ahead, report.margin
    if ahead is None:
        yield "It names no leader."
        if waiting := report.pending.decisions:
            wait = duration(definition.reward.wait_millis / 1000)
            yield f"It has {counted(waiting, 'decision')} still pending, as outcomes wait {wait}."
        return
    proven = report.confidence.status == "confident" and report.verdict.caveat != "narrowed"
    if but := claims.despite_guardrails(report, ahead):
        yield f"On it, {named(ahead)} {'is best' if proven else 'leads'}{but}."
    else:
        standing = "is the best arm" if proven else "leads, but is not shown to be the best"
        yield f"On it, {named(ahead)} {standing}."
    if margin and margin.arm == ahead:
        size = Units(definition.reward).estimate(margin.difference, margin.interval)
        yield f"Its margin over {named(margin.over)} is {size}."
    if report.winner not in (None, ahead):
        yield f"The experiment ended on {named(report.winner)}."


def _harms(report: Report) -> Iterator[str]:
    for arm in report.arms:
        if arm.key != report.ahead and (keys := claims.guardrails_of(report, [arm.key], "harmful")):
            yield f"{named(arm.key)} harms {guardrails(keys)}."


def _unheard(report: Report, definition: Definition) -> Iterator[str]:
    """A misspelt event would otherwise read as a result of 0 in every arm."""
    tables: list[tuple[str, Sequence[MeasuredArm]]] = [(definition.reward.event, report.arms)]
    tables += [(metric.event, metric.arms) for metric in report.metrics]
    heard = {event for event, arms in tables if any(arm.rewards for arm in arms)}
    asked = dict.fromkeys(event for event, arms in tables if any(arm.decisions for arm in arms))
    if unheard := [event for event in asked if event not in heard]:
        yield f"It counted no reward for {listed(unheard)}: check the event's name and the window."


def _dropped(sources: Sequence[Source]) -> Iterator[str]:
    """Metrics that leave out the same decisions share a sentence."""
    alike: dict[str, list[str | None]] = {}
    for source in sources:
        reasons = {
            "made in an excluded span": source.excluded,
            "made too shortly before their arm stopped being served": source.cut_short,
            "of units that were erased": source.erased,
        }
        parts = [f"{counted(count, 'decision')} {why}" for why, count in reasons.items() if count]
        if parts:
            alike.setdefault(" and ".join(parts), []).append(source.metric)
    for dropped, metrics in alike.items():
        if len(metrics) == len(sources) > 1:
            yield f"Each metric leaves out {dropped}."
        else:
            whose = listed([f"the metric {key}" if key else "the reward" for key in metrics])
            yield f"T{whose[1:]} {'leave' if metrics[1:] else 'leaves'} out {dropped}."
