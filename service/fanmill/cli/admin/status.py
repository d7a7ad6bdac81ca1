"""`fanmill status`: an experiment's report in the terminal."""

from collections.abc import Sequence

import click
from msgspec import Struct

from fanmill.app.reporting.answers import ArmReport, MetricReport, Report, SegmentReport, SettledArm
from fanmill.cli.admin.remote import Remote, experiment_path, url_option
from fanmill.cli.admin.status_units import Units
from fanmill.cli.terminal import json_option, print_json, print_table, say


class _Kind(Struct, frozen=True):
    type: str
    goal: str
    key: str = ""


class _Kinds(Struct, frozen=True):
    """The part of an experiment's definition that says which figures are rates."""

    reward: _Kind
    metrics: tuple[_Kind, ...]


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
    kinds = remote.get(experiment_path(key), _Kinds)
    units = _units(kinds.reward, report.arms)
    say(f"{report.experiment}: {report.state}, {report.decisions:,} decisions", style="bold")
    say(report.summary)
    if kinds.reward.goal == "minimize":
        say("Lower is better.")
    _print_arms(report.arms, units)
    say()
    for line in _outlook(report, units):
        say(line)
    for metric, kind in zip(report.metrics, kinds.metrics, strict=True):
        _print_metric(metric, _units(kind, metric.arms))
    if report.segment:
        _print_segment(report.segment, units)
    for alert in report.warnings:
        say()
        about = f"{alert.code}, {alert.metric}" if alert.metric else alert.code
        say(f"Warning ({about}): {alert.message}", style="yellow")


def _units(kind: _Kind, arms: Sequence[SettledArm]) -> Units:
    return Units.suiting((arm.mean for arm in arms), rate=kind.type == "binary")


def _print_arms(arms: Sequence[ArmReport], units: Units) -> None:
    say()
    print_table(
        ("Arm", "State", "Traffic", "Decisions", "Rewards", "Observed", "p (is best)"),
        (
            (
                arm.key,
                _state(arm),
                f"{arm.probability:.1%}",
                f"{arm.decisions:,}",
                f"{arm.rewards:,}",
                units.value(arm.observed_mean),
                None if arm.p_value_best is None else f"{arm.p_value_best:.2g}",
            )
            for arm in arms
        ),
        left=(0, 1),
    )
    say()
    print_table(_SETTLED_HEADERS, (_settled(arm, units) for arm in arms))
    lifts = [
        (arm.key, Units(rate=True, places=1).estimate(versus.lift, versus.lift_interval, sign="+"))
        for arm in arms
        if (versus := arm.versus_control) and versus.lift is not None
    ]
    if lifts:
        say()
        print_table(("Arm", "Lift over control"), lifts)


def _state(arm: ArmReport) -> str:
    state = "held back" if arm.held_back else arm.state
    return f"{state}, not cleared" if arm.cleared is False else state


_SETTLED_HEADERS = ("Arm", "Settled", "Mean", "Difference from control")


def _settled(arm: SettledArm, units: Units) -> tuple[str | None, ...]:
    versus = arm.versus_control
    return (
        arm.key,
        f"{arm.settled:,}",
        units.estimate(arm.mean, arm.interval),
        units.estimate(versus.difference, versus.interval, sign="+") if versus else None,
    )


def _outlook(report: Report, units: Units) -> list[str]:
    lines = []
    for arm in report.arms:
        if why := arm.elimination:
            if why.metric:
                cause = f"worse than {why.by} on the guardrail {why.metric}"
            else:
                gap = units.estimate(why.comparison.difference, why.comparison.interval, sign="+")
                cause = f"{gap} against {why.by}"
            lines.append(
                f"Eliminated: {arm.key} after {why.decisions:,} decisions, {cause}, "
                f"p = {why.p_value:.2g}"
            )
        if hold := arm.held_back:
            guardrail = f" on the guardrail {hold.metric}" if hold.metric else ""
            lines.append(
                f"Held back: {arm.key} since {hold.at:%Y-%m-%d %H:%M:%S %Z}, worse than {hold.by}"
                f"{guardrail} so far, not proven"
            )
    if proposal := report.proposal:
        lines.append(
            f"Proposed: {proposal.winner} ({_words(proposal.basis)}) after {proposal.decisions:,} "
            f"decisions, at {proposal.at:%Y-%m-%d %H:%M:%S %Z}, awaiting sign-off"
        )
    if end := report.conclusion:
        lines.append(
            f"Winner: {report.winner} ({_words(end.basis)}) after {end.decisions:,} decisions, "
            f"at {end.at:%Y-%m-%d %H:%M:%S %Z}"
        )
        lines += [f"Note: {end.note}"] if end.note else []
    confidence = report.confidence
    # Rounded down, so that a target not yet reached never looks reached.
    reached = int(confidence.reached * 1000) / 1000
    lines.append(
        f"Confidence: {_words(confidence.status)}, {reached:.1%} against a target of "
        f"{confidence.target * 100:.10g}%"
    )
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
    if gain := report.estimated_gain:
        lines.append(f"Gain over an even split: about {Units.suiting([gain]).value(gain)}")
    return lines


def _print_metric(metric: MetricReport, units: Units) -> None:
    guards = metric.margin is not None
    title = f"{'Guardrail' if guards else 'Metric'} {metric.key}: {metric.goal}"
    say()
    print_table(
        (*_SETTLED_HEADERS, "Guardrail") if guards else _SETTLED_HEADERS,
        ((*_settled(arm, units), *([arm.guardrail] if guards else [])) for arm in metric.arms),
        title=f"{title}, margin {units.value(metric.margin)}" if guards else title,
        left=(0, 4),
    )


def _print_segment(segment: SegmentReport, units: Units) -> None:
    rows = [*segment.values, *([segment.other] if segment.other else [])]
    say()
    print_table(
        (segment.attribute, *_SETTLED_HEADERS),
        (
            ("" if position else row.value, *_settled(arm, units))
            for row in rows
            for position, arm in enumerate(row.arms)
        ),
        title=f"By {segment.attribute} (exploratory: among many slices, some differ by chance)",
        left=(0, 1),
    )


def _words(name: str) -> str:
    return name.replace("_", " ")
