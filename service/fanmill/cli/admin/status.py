"""`fanmill status`: an experiment's report in the terminal."""

from collections.abc import Iterator, Sequence

import click
from msgspec import Struct

from fanmill.app import figures
from fanmill.app.figures import Units
from fanmill.app.reports import captions, claims, warm_up
from fanmill.app.reports.answers import (
    ArmReport,
    EarlyFigures,
    MeasuredArm,
    MetricReport,
    Report,
    SegmentReport,
    ShownArm,
)
from fanmill.app.wording import counted, named, on_guardrail
from fanmill.cli.admin.remote import Remote, experiment_path, url_option
from fanmill.cli.terminal import json_option, print_json, print_table, say
from fanmill.domain.findings import Comparison
from fanmill.domain.metrics import ExtraMetric, Metric

_SETTLED_HEADERS = ("Arm", "Settled", "Mean", "Difference from control", "Total")
_TIME = "%Y-%m-%d %H:%M:%S %Z"


class Measures(Struct, frozen=True):
    """The part of an experiment, or of a re-analysis, that says how to show its figures."""

    reward: Metric
    metrics: tuple[ExtraMetric, ...]
    run: int = 1


@click.command("status")
@click.argument("key")
@click.option("--segment", metavar="ATTRIBUTE", help="Break the arms down by this attribute.")
@url_option
@json_option
def command(key: str, segment: str | None, url: str, as_json: bool) -> None:
    """Show where the experiment KEY stands."""
    with Remote(url) as remote:
        show_report(remote, key, segment=segment, as_json=as_json)


def fetch_report(remote: Remote, key: str, *, segment: str | None = None) -> Report:
    return remote.get(experiment_path(key, "status"), Report, query={"segment": segment})


def show_report(remote: Remote, key: str, *, segment: str | None = None, as_json: bool) -> None:
    if as_json:
        print_json(remote.get(experiment_path(key, "status"), object, query={"segment": segment}))
        return
    report = fetch_report(remote, key, segment=segment)
    measures = remote.get(experiment_path(key), Measures)
    run = f" (run {measures.run})" if measures.run > 1 else ""
    title = f"{report.experiment}{run}: {report.state}"
    print_report(title, report, measures, [report.segment] if report.segment else [])


def print_report(
    title: str, report: Report, measures: Measures, segments: Sequence[SegmentReport]
) -> None:
    units = Units(measures.reward)
    say(f"{title}, {report.decisions:,} decisions", style="bold")
    say(report.summary)
    if measures.reward.goal == "minimize":
        say("Lower is better.")
    _print_arms(report, units)
    say()
    for line in _outlook(report, units):
        say(line)
    for metric, defined in zip(report.metrics, measures.metrics, strict=True):
        _print_metric(report, metric, Units(defined))
    for segment in segments:
        _print_segment(report, segment, units)
    for alert in report.warnings:
        say()
        about = f"{alert.code}, {alert.metric}" if alert.metric else alert.code
        say(f"Warning ({about}): {alert.message}", style="yellow")


def _print_arms(report: Report, units: Units) -> None:
    say()
    print_table(
        (
            "Arm",
            "State",
            "Split" if report.ramp else "Traffic",
            "Decisions",
            "Rewards sent",
            "p (is best)",
        ),
        (
            (
                named(arm.key),
                _state(report, arm),
                figures.share(arm.share or 0),
                f"{arm.decisions:,}",
                f"{arm.rewards:,}",
                None if arm.p_value_best is None else f"{arm.p_value_best:.2g}",
            )
            for arm in report.arms
        ),
        left=(0, 1),
    )
    say()
    print_table(_SETTLED_HEADERS, _settled(report.arms, units))
    for arm in report.arms:
        if arm.span and claims.comparison(arm, report.arms[0]):
            say(f"{named(arm.key)} is compared only {arm.span}.")
    _print_early(report, report.arms, units)
    lifts = [
        (named(arm.key), figures.lift_estimate(versus.lift, versus.lift_interval))
        for arm in report.arms
        if (versus := claims.comparison(arm, report.arms[0])) and versus.lift is not None
        if not claims.ties_with_control(report, arm)
    ]
    if lifts:
        say()
        print_table(("Arm", "Lift over control"), lifts)


def _state(report: Report, arm: ArmReport) -> str:
    state: str = "held back" if arm.held_back else arm.state
    if report.conclusion and arm.key in report.conclusion.exceptions.values():
        state = "an exception"
    fault = claims.guardrail_fault(report, arm.key)
    return f"{state}, {fault[0]}" if fault else state


def _settled(arms: Sequence[ShownArm], units: Units) -> Iterator[tuple[str | None, ...]]:
    for arm in arms:
        interval = f" ({units.interval(arm.interval)})" if arm.interval else ""
        yield (
            named(arm.key),
            f"{arm.settled:,}",
            "too few" if arm.too_few_settled else units.mean(arm.mean) + interval,
            _difference(claims.comparison(arm, arms[0]), units) or _warming_up(arm),
            _total(arm, units),
        )


def _warming_up(arm: ShownArm) -> str | None:
    return None if arm.warm_up is None else f"warm-up {warm_up.done(arm.warm_up)}"


def _total(of: ShownArm | EarlyFigures, units: Units) -> str:
    return units.sum(of.total) if of.events is None else counted(of.events, "event")


def _difference(found: Comparison | None, units: Units) -> str | None:
    if found is None or found.difference is None or found.interval is None:
        return None
    return units.estimate(found.difference, found.interval)


def _print_early(report: Report, arms: Sequence[MeasuredArm], units: Units) -> None:
    rows = [
        (
            named(arm.key),
            f"{early.outcomes:,}",
            units.mean(early.mean),
            units.difference(versus.difference) if (versus := early.versus_control) else None,
            _total(early, units),
        )
        for arm, early in zip(arms, claims.shown_early(report, arms), strict=True)
        if early
    ]
    if rows:
        say()
        title = "Early, as if every open window had ended (not settled, and no proof)"
        print_table(("Arm", "Outcomes", *_SETTLED_HEADERS[2:]), rows, title=title)


def _outlook(report: Report, units: Units) -> Iterator[str]:
    """The figures and times behind the verdict, a line for each."""
    for arm in report.arms:
        if why := arm.elimination:
            gap = "worse than" if why.metric else f"{_difference(why.comparison, units)} against"
            yield (
                f"Eliminated: {named(arm.key)} after {why.decisions:,} decisions, {gap}"
                f" {named(why.by)}{on_guardrail(why.metric)}, p = {why.p_value:.2g}"
            )
        if hold := arm.held_back:
            yield (
                f"Held back: {named(arm.key)} since {hold.at:{_TIME}}, when it looked worse than"
                f" {named(hold.by)}{on_guardrail(hold.metric)}, which is no proof"
            )
    if report.result:
        yield f"Result: {report.result}"
    if proposal := report.proposal:
        yield f"Proposed: {proposal.at:{_TIME}}"
        yield f"Result if signed off: {proposal.result}"
    if end := report.conclusion:
        yield f"Concluded: {end.at:{_TIME}}"
        if end.note:
            yield f"Note: {end.note}"
    confidence = captions.confidence(report)
    yield f"Confidence: {confidence.value} ({confidence.note})"
    if causes := report.turned_away.in_words():
        yield f"Calls turned away: {', '.join(f'{calls:,} {cause}' for cause, calls in causes)}"
    if report.pending.decisions:
        due = report.pending.next_settles_at
        when = f", the next settles by {due:{_TIME}}" if due else ""
        yield f"Pending: {report.pending.decisions:,} decisions{when}"
    if progress := captions.progress(report):
        yield f"Policy: {progress}"
    if report.forecast:
        yield f"Forecast: {report.forecast.message}"
    if report.variance_reduction is not None:
        yield f"Covariates: {_reduction(report.variance_reduction)}"
    if any(one.approximate for one in report.metrics) or report.approximate:
        yield claims.APPROXIMATE
    if gain := captions.gain(report, units):
        yield f"Gain over an even split: about {gain}"


def _reduction(share: float) -> str:
    return f"{figures.share(max(share, 0))} of the variance removed"


def _print_metric(report: Report, metric: MetricReport, units: Units) -> None:
    guards = metric.margin is not None
    title = f"{'Guardrail' if guards else 'Metric'} {metric.key}: {metric.goal}"
    if metric.variance_reduction is not None:
        title += f", {_reduction(metric.variance_reduction)}"
    rows = zip(_settled(metric.arms, units), metric.arms, strict=True)
    say()
    print_table(
        (*_SETTLED_HEADERS, "Guardrail") if guards else _SETTLED_HEADERS,
        ((*cells, *([arm.guardrail] if guards else [])) for cells, arm in rows),
        title=f"{title}, margin {units.amount(metric.margin or 0)}" if guards else title,
        left=(0, 5),
    )
    if claims.rates_mislead(report, metric.arms):
        say(claims.why_rates_mislead(metric.variance_reduction))
    _print_early(report, metric.arms, units)


def _print_segment(report: Report, segment: SegmentReport, units: Units) -> None:
    rows = [*segment.values, *([segment.other] if segment.other else [])]
    say()
    print_table(
        (segment.attribute, *_SETTLED_HEADERS),
        (
            ("" if position else named(row.value), *cells)
            for row in rows
            for position, cells in enumerate(_settled(row.arms, units))
        ),
        title=f"By {segment.attribute} (exploratory: among many slices, some differ by chance)",
        left=(0, 1),
    )
    if claims.rates_mislead(report, *(row.arms for row in rows)):
        say(claims.why_rates_mislead())
