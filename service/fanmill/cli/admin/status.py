"""`fanmill status`: an experiment's report in the terminal."""

from collections.abc import Iterator, Sequence

import click
from msgspec import Struct

from fanmill.app.reports import claims, summary
from fanmill.app.reports.answers import (
    ArmReport,
    MeasuredArm,
    MetricReport,
    Report,
    SegmentReport,
    ShownArm,
)
from fanmill.app.wording import named
from fanmill.cli.admin.remote import Remote, experiment_path, url_option
from fanmill.cli.admin.status_units import Units
from fanmill.cli.terminal import json_option, print_json, print_table, say
from fanmill.domain.metrics import Goal


class _Kind(Struct, frozen=True):
    type: str
    goal: Goal
    key: str = ""


class Kinds(Struct, frozen=True):
    """The part of an experiment's definition that says which figures are rates."""

    reward: _Kind
    metrics: tuple[_Kind, ...]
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
    kinds = remote.get(experiment_path(key), Kinds)
    title = f"{report.experiment}{f' (run {kinds.run})' if kinds.run > 1 else ''}: {report.state}"
    print_report(title, report, kinds, [report.segment] if report.segment else [])


def print_report(
    title: str, report: Report, kinds: Kinds, segments: Sequence[SegmentReport]
) -> None:
    units = _units(kinds.reward, report.arms)
    say(f"{title}, {report.decisions:,} decisions", style="bold")
    say(report.summary)
    if kinds.reward.goal == "minimize":
        say("Lower is better.")
    _print_arms(report, units)
    say()
    for line in _outlook(report, units, kinds.reward.goal):
        say(line)
    for metric, kind in zip(report.metrics, kinds.metrics, strict=True):
        _print_metric(report, metric, _units(kind, metric.arms))
    for segment in segments:
        _print_segment(report, segment, units)
    for alert in report.warnings:
        say()
        about = f"{alert.code}, {alert.metric}" if alert.metric else alert.code
        say(f"Warning ({about}): {alert.message}", style="yellow")


def _units(kind: _Kind, arms: Sequence[MeasuredArm]) -> Units:
    return Units.suiting((arm.observed_mean for arm in arms), rate=kind.type == "binary")


def _print_arms(report: Report, units: Units) -> None:
    say()
    print_table(
        ("Arm", "State", "Traffic", "Decisions", "Rewards sent", "p (is best)"),
        (
            (
                named(arm.key),
                _state(arm),
                f"{arm.probability if arm.share is None else arm.share:.1%}",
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
    percent = Units(rate=True, places=1)
    lifts = [
        (named(arm.key), percent.estimate(versus.lift, versus.lift_interval, sign="+"))
        for arm in report.arms
        if (versus := claims.comparison(arm, report.arms[0])) and versus.lift is not None
        if not claims.ties_with_control(report, arm)
    ]
    if lifts:
        say()
        print_table(("Arm", "Lift over control"), lifts)


def _state(arm: ArmReport) -> str:
    state = "held back" if arm.held_back else arm.state
    return f"{state}, not cleared" if arm.cleared is False else state


_SETTLED_HEADERS = ("Arm", "Settled", "Mean", "Difference from control", "Total")


def _settled(arms: Sequence[ShownArm], units: Units) -> Iterator[tuple[str | None, ...]]:
    for arm in arms:
        versus = claims.comparison(arm, arms[0])
        yield (
            named(arm.key),
            f"{arm.settled:,}",
            "too few" if arm.too_few_settled else units.estimate(arm.mean, arm.interval),
            units.difference(versus.difference, versus.interval) if versus else None,
            units.total(arm.total),
        )


def _print_early(report: Report, arms: Sequence[MeasuredArm], units: Units) -> None:
    rows = [
        (
            named(arm.key),
            f"{early.outcomes:,}",
            units.value(early.mean),
            units.difference(versus.difference) if (versus := early.versus_control) else None,
            units.total(early.total),
        )
        for arm, early in zip(arms, claims.shown_early(report, arms), strict=True)
        if early
    ]
    if rows:
        say()
        title = "Early, as if every open window had ended (not settled, and no proof)"
        print_table(("Arm", "Outcomes", *_SETTLED_HEADERS[2:]), rows, title=title)


def _outlook(report: Report, units: Units, goal: Goal) -> list[str]:
    lines = []
    for arm in report.arms:
        if why := arm.elimination:
            if why.metric:
                cause = f"worse than {named(why.by)} on the guardrail {why.metric}"
            else:
                gap = units.estimate(why.comparison.difference, why.comparison.interval, sign="+")
                cause = f"{gap} against {named(why.by)}{' (absolute, not a lift)' * units.rate}"
            lines.append(
                f"Eliminated: {named(arm.key)} after {why.decisions:,} decisions, {cause}, "
                f"p = {why.p_value:.2g}"
            )
        if hold := arm.held_back:
            guardrail = f" on the guardrail {hold.metric}" if hold.metric else ""
            lines.append(
                f"Held back: {named(arm.key)} since {hold.at:%Y-%m-%d %H:%M:%S %Z}, when it looked "
                f"worse than {named(hold.by)}{guardrail}, which is no proof"
            )
    if proposal := report.proposal:
        lines.append(
            f"Proposed: {named(proposal.winner)} ({_words(proposal.basis)}) after "
            f"{proposal.decisions:,} decisions, at {proposal.at:%Y-%m-%d %H:%M:%S %Z}, "
            "awaiting sign-off"
        )
    if end := report.conclusion:
        after = summary.after(end.basis, folded=end.decisions, made=report.decisions)
        lines.append(
            f"Winner: {named(report.winner)} ({_words(end.basis)}) after {after}, "
            f"at {end.at:%Y-%m-%d %H:%M:%S %Z}"
        )
        lines += [f"Note: {end.note}"] if end.note else []
    lines.append(f"Confidence: {_confidence(report, goal)}")
    if report.pending.decisions:
        due = report.pending.next_settles_at
        when = f", the next settles by {due:%Y-%m-%d %H:%M:%S %Z}" if due else ""
        lines.append(f"Pending: {report.pending.decisions:,} decisions{when}")
    steps = [
        f"{_words(name)} {value:,.3g}" if isinstance(value, float) else f"{_words(name)} {value}"
        for name, value in report.progress.items()
        if value is not None
    ]
    if steps:
        lines.append(f"Policy: {', '.join(steps)}")
    if report.forecast:
        lines.append(f"Forecast: {report.forecast.message}")
    if report.variance_reduction is not None:
        lines.append(f"Covariates: {_reduction(report.variance_reduction)}")
    if any(one.approximate for one in report.metrics) or report.approximate:
        lines.append(claims.APPROXIMATE)
    if gain := report.estimated_gain:
        lines.append(f"Gain over an even split: about {Units.suiting([gain]).value(gain)}")
    return lines


def _reduction(share: float) -> str:
    return f"{share:.0%} of the variance removed"


def _confidence(report: Report, goal: Goal) -> str:
    confidence = report.confidence
    target = f"{confidence.target * 100:.10g}%"
    if claims.is_tie(report):
        return f"a tie, within the tolerance at {target}"
    if claims.has_narrowed(report, goal):
        return f"the target of {target} was reached, but the lead has since narrowed"
    # Rounded down, so that a target not yet reached never looks reached.
    reached = f"{int(confidence.reached * 1000) / 1000:.1%}"
    if report.winner and report.winner != report.leader and confidence.reached:
        reached += f" in {named(report.leader)}, not the winner,"
    ended = report.state in ("concluded", "archived")
    status = "not reached" if ended and confidence.status == "collecting" else confidence.status
    return f"{_words(status)}, {reached} against a target of {target}"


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
        title=f"{title}, margin {units.value(metric.margin)}" if guards else title,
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


def _words(name: str) -> str:
    return name.replace("_", " ")
