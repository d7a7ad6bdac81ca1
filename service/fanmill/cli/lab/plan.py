"""`fanmill plan`: what an experiment can find, and how long it will take."""

from pathlib import Path
from typing import Any

import click
import msgspec

from fanmill.app import figures
from fanmill.cli.lab.options import checked, figure, numeric_options, plot_option
from fanmill.cli.lab.stop_rules import check_calendar, say_rules, stop_options, take_rules
from fanmill.cli.terminal import json_option, print_json, print_table, say
from fanmill.lab.plan import InTime, Plan, plan
from fanmill.lab.plan_calendar import Length
from fanmill.lab.plan_request import PlanRequest
from fanmill.lab.policy_text import parse_policy


@click.command("plan")
@click.option(
    "--baseline", type=float, required=True, help="The control's mean, or its rate: 0.05 for 5%."
)
@click.option(
    "--lift",
    type=float,
    help="The smallest change worth finding, as a share of the baseline: 0.1 for 10%. "
    "[default: with --per-day, the smallest that would be found]",
)
@click.option("--minimize", "goal", flag_value="minimize", help="Without --lift: look for a fall.")
@click.option("--arms", default=2, show_default=True, help="With the control.")
@click.option("--per-day", type=float, help="New units each day.")
@click.option("--traffic", type=float, help="The share of those that take part. [default: 1]")
@click.option("--delta", default=0.05, show_default=True, help="The chance of error allowed.")
@click.option("--sigma", type=float, help="For a sub_gaussian reward, whose mean is the baseline.")
@click.option("--min", type=float, help="For a bounded reward, whose mean is the baseline.")
@click.option("--max", type=float, help="With --min.")
@numeric_options
@click.option("--window-seconds", type=float, help="How long an outcome takes to settle.")
@click.option(
    "--policy",
    metavar="NAME[:FIELD=VALUE,…]",
    help="Such as fixed:weights.a=95,weights.b=5. [default: successive_elimination]",
)
@stop_options
@click.option("--min-seconds", type=float, help="The shortest run.")
@click.option("--max-seconds", type=float, help="The longest run.")
@click.option("--max-decisions", type=int, help="The most decisions.")
@plot_option
@json_option
def command(*, plot: Path | None, as_json: bool, policy: str | None, **options: Any) -> None:
    """Say what an experiment can find, and how long it will take."""
    stop = take_rules(options)
    chosen = None if policy is None else msgspec.to_builtins(parse_policy(policy))
    request = checked(options | {"stop": stop, "policy": chosen}, PlanRequest)
    check_calendar(request.stop, (), is_known=bool(request.per_day))
    request = request.with_defaults(stop)
    result = plan(request)
    if as_json:
        print_json(result)
    else:
        if result.in_time:
            _print_in_time(request, result.in_time, written=list(stop))
        else:
            _print_endless(request, result)
        for note in result.notes:
            say(note)
        say(
            f"A fixed-horizon test with {result.power:.0%} power takes "
            f"{_length(result.fixed_horizon)}, and may be read only once."
        )
    if plot:
        from fanmill.cli.lab.plots import plot_plan

        plot_plan(request, result, plot)


def _print_in_time(request: PlanRequest, found: InTime, *, written: list[str]) -> None:
    print_table(
        ["True lift", "Found in time", "Mean days"],
        [
            [figures.lift(found.lift), found.rough_chance, figure(found.days_with_lift)],
            ["None", None, figure(found.days_if_tied)],
        ],
        title=f"{request.arms} arms, at a baseline of {request.baseline:g}",
    )
    say()
    say(f"It runs {say_rules(request.stop, written)}.")
    if found.smallest_lift:
        smallest = figures.lift(found.smallest_lift)
        say(f"The smallest lift that it finds four times in five is {smallest}.")
    if found.lacks_traffic:
        say("It has too little traffic to find a plausible lift.")


def _print_endless(request: PlanRequest, result: Plan) -> None:
    tolerance = result.tolerance
    better = request.baseline * (1 + (request.lift or 0))
    durations = {
        "One arm has the lift": result.duration,
        "The same, with the tolerance": tolerance.with_lift,
        "All tied, with the tolerance": tolerance.if_tied,
    }
    heading = "Decisions until it concludes"
    if not request.policy.eliminates:
        heading = f"Decisions {request.ending}"
    print_table(
        [heading, "Median", "90th percentile"],
        [
            [case + " (cut short)" * (one.cut_short > 0.5), _length(one.median), _length(one.p90)]
            for case, one in durations.items()
        ],
        title=f"{request.arms} arms, {request.baseline:g} against {better:g}",
    )
    say()
    say(f'Suggested: "stop": {{"tolerance": {tolerance.absolute:g}}}')
    say("It ends a tie too, on an arm that is provably no further than that from the best.")


def _length(length: Length) -> str:
    if length.days is None:
        return f"{length.decisions:,}"
    amount, unit = length.days, "days"
    if amount < 1:
        amount, unit = (amount * 24, "h") if amount * 24 >= 1 else (amount * 24 * 60, "min")
    shown = f"{amount:.2g}" if amount < 10 else f"{amount:,.0f}"
    return f"{length.decisions:,} ({shown} {unit})"
