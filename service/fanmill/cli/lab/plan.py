"""`fanmill plan`: how long an experiment will take."""

from pathlib import Path

import click

from fanmill.cli.lab.options import checked, plot_option
from fanmill.cli.terminal import json_option, print_json, print_table, say
from fanmill.lab.plan import Length, Plan, PlanRequest, plan


@click.command("plan")
@click.option("--baseline", type=float, required=True, help="The control's rate: 0.05 for 5%.")
@click.option(
    "--lift",
    type=float,
    required=True,
    help="The smallest change worth finding, as a share of the baseline: 0.1 for 10%.",
)
@click.option("--arms", default=2, show_default=True, help="With the control.")
@click.option("--per-day", type=float, help="New units that enter the experiment each day.")
@click.option("--delta", default=0.05, show_default=True, help="The chance of error allowed.")
@click.option("--sigma", type=float, help="For a sub_gaussian reward, whose mean is the baseline.")
@plot_option
@json_option
def command(*, plot: Path | None, as_json: bool, **options: float | None) -> None:
    """Say how long an experiment will take."""
    request = checked(options, PlanRequest)
    result = plan(request)
    if as_json:
        print_json(result)
    else:
        _print(request, result)
    if plot:
        from fanmill.cli.lab.plots import plot_plan

        plot_plan(request, plot)


def _print(request: PlanRequest, result: Plan) -> None:
    tolerance = result.tolerance
    better = request.baseline * (1 + request.lift)
    durations = {
        "One arm has the lift": result.duration,
        "The same, with the tolerance": tolerance.with_lift,
        "All tied, with the tolerance": tolerance.if_tied,
    }
    print_table(
        ["Decisions until it concludes", "Median", "90th percentile"],
        [[case, _length(one.median), _length(one.p90)] for case, one in durations.items()],
        title=f"{request.arms} arms, {request.baseline:g} against {better:g}",
    )
    say()
    say(f'Suggested: "stop": {{"tolerance": {tolerance.absolute:g}}}')
    say("It ends a tie too, on an arm that is provably no further than that from the best.")
    say(
        f"A fixed-horizon test with {result.power:.0%} power takes "
        f"{_length(result.fixed_horizon)}, and may be read only once."
    )


def _length(length: Length) -> str:
    if length.days is None:
        return f"{length.decisions:,}"
    amount, unit = length.days, "days"
    if amount < 1:
        amount, unit = (amount * 24, "h") if amount * 24 >= 1 else (amount * 24 * 60, "min")
    shown = f"{amount:.2g}" if amount < 10 else f"{amount:,.0f}"
    return f"{length.decisions:,} ({shown} {unit})"
