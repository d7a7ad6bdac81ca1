"""The lab's pictures. Only `--plot` imports this module, since matplotlib is optional."""

from contextlib import suppress
from pathlib import Path

import click
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter, PercentFormatter
from msgspec.structs import replace

from fanmill.domain.errors import Invalid
from fanmill.lab.plan import Plan, plan
from fanmill.lab.plan_calendar import Length
from fanmill.lab.plan_request import PlanRequest
from fanmill.lab.simulation.comparison import Simulation
from fanmill.lab.spread import Z_95

_LIFT_FACTORS = (0.5, 0.63, 0.79, 1, 1.26, 1.59, 2)


def plot_simulation(result: Simulation, path: Path) -> None:
    """Regret against its bounds, and the chance of serving a worse arm."""
    picture = Figure(figsize=(12, 5.5), layout="constrained")
    regret, worse = picture.subplots(1, 2)
    times = np.array(result.checkpoints)
    for policy in result.policies:
        mean = np.array(policy.curves.regret)
        error = Z_95 * np.array(policy.curves.regret_standard_error)
        (line,) = regret.plot(times, mean, label=policy.policy)
        colour = line.get_color()
        regret.fill_between(times, mean - error, mean + error, color=colour, alpha=0.2, lw=0)
        if policy.regret_bound:
            regret.plot(times, policy.regret_bound.curve, "--", color=colour, lw=1)
        worse.plot(times, policy.curves.worse_arm_chance, color=colour)
    if any(policy.regret_bound for policy in result.policies):
        regret.plot([], [], "--", color="black", lw=1, label="theory's bound or limit, by colour")
    even = times * result.even_split.regret_at_horizon / result.horizon
    regret.plot(times, even, color="grey", lw=1, label="even split", zorder=1)
    if result.regret_lower_bound_rate is not None:
        label = "Lai and Robbins' lower bound, as T → ∞"
        lower = result.regret_lower_bound_rate * np.log(times)
        regret.plot(times, lower, ":", color="black", label=label)
    # With tied arms all regret is 0, which a logarithmic axis cannot show.
    regret.set(title="Regret", yscale="log" if even.all() else "linear")
    worse.set(title="Chance of serving a worse arm", ylim=(0, 1))
    worse.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in (regret, worse):
        axes.set(xscale="log", xlabel="Decisions")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
    means = [f"{mean:g}" for mean in result.scenario.means]
    shown = ", ".join(means if len(means) <= 10 else [*means[:9], "…"])
    picture.suptitle(f"Means {shown}; {result.runs:,} runs")
    picture.legend(loc="outside lower center", ncols=3, frameon=False)
    save(picture, path)


def plot_plan(request: PlanRequest, result: Plan, path: Path) -> None:
    """How the length depends on the lift, from half of the planned one to twice it."""
    planned = result.in_time.lift if result.in_time else request.lift or 0
    plans = {}
    for factor in _LIFT_FACTORS:
        # A lift that takes the rate out of its range has no plan.
        with suppress(Invalid):
            lift = planned * factor
            plans[lift] = plan(replace(request, lift=lift))

    def size(length: Length) -> float:
        return length.decisions if length.days is None else length.days

    picture = Figure(figsize=(8, 5), layout="constrained")
    axes = picture.subplots()
    lifts = list(plans)
    for label, durations in (
        ("as planned", [one.duration for one in plans.values()]),
        ("the lift as tolerance", [one.tolerance.with_lift for one in plans.values()]),
    ):
        medians = [size(duration.median) for duration in durations]
        (line,) = axes.plot(lifts, medians, label=f"{label}: median, up to the 90th percentile")
        slow = [size(duration.p90) for duration in durations]
        axes.fill_between(lifts, medians, slow, color=line.get_color(), alpha=0.2, lw=0)
    fixed = [size(one.fixed_horizon) for one in plans.values()]
    axes.plot(lifts, fixed, "--", color="black", lw=1, label="fixed-horizon test")
    axes.axvline(planned, color="grey", lw=1)
    axes.set(
        title=f"{request.arms} arms at a baseline of {request.baseline:g}",
        xlabel="True lift",
        ylabel="Days" if request.per_day else "Decisions",
        yscale="log",
    )
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:,.10g}")
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3, which="both")
    axes.legend(frameon=False)
    save(picture, path)


def save(picture: Figure, path: Path) -> None:
    try:
        picture.savefig(path, dpi=130)
    except OSError as error:
        raise click.FileError(str(path), error.strerror) from error
