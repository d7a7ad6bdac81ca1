"""`fanmill simulate`: try policies on arms whose true means you choose."""

from pathlib import Path
from typing import Any

import click

from fanmill.cli.lab.options import checked, figure, numeric_options, plot_option
from fanmill.cli.lab.stop_rules import (
    check_calendar,
    default_arm_option,
    say_endings,
    say_rules,
    stop_options,
    take_rules,
)
from fanmill.cli.terminal import json_option, print_json, print_table, progress, say
from fanmill.domain.errors import Invalid
from fanmill.lab.arrivals import RewardDelays
from fanmill.lab.policy_text import parse_policy
from fanmill.lab.simulation.comparison import PolicyResult, Simulation, simulate, total_runs
from fanmill.lab.simulation.scenario import Scenario
from fanmill.lab.spread import Z_95, Spread
from fanmill.policies import DEFAULT_POLICY

_DELAY_OPTIONS = ("window_days", "mean_delay_hours", "steer_early")
_BOUND_SIGNS = {"at_most": "≤", "probably_at_most": "≤", "tends_to": "→"}


@click.command("simulate")
@click.option("--means", required=True, metavar="A,B,…", help="The true means: 0.05,0.06.")
@click.option(
    "--policy",
    "policies",
    multiple=True,
    metavar="NAME[:FIELD=VALUE,…]",
    help="May be repeated: thompson, successive_elimination:rule=phased. "
    "[default: successive_elimination]",
)
@click.option("--runs", type=click.IntRange(1, 10**6), default=200, show_default=True)
@click.option(
    "--horizon",
    type=click.IntRange(1, 10**12),
    help="Decisions in a run. [default: the duration's, or enough for nearly every run to tell]",
)
@click.option("--delta", default=0.05, show_default=True, help="The chance of error allowed.")
@click.option("--sigma", type=float, help="Normal rewards with this σ, not binary ones.")
@numeric_options
@click.option("--minimize", is_flag=True, help="The lowest mean is the best.")
@click.option("--drift", type=float, help="Added to every mean by the horizon, at a steady pace.")
@click.option("--delay", type=int, help="Decisions that are made before an outcome is known.")
@click.option("--window-days", type=float, help="Conversions come one by one within this window.")
@click.option("--per-day", type=float, help="The decisions a day, which give runs a calendar.")
@click.option(
    "--quick",
    metavar="SHARE[,…]",
    help="The share of conversions that come within the hour, or each arm's. [default: 0.6]",
)
@click.option("--mean-delay-hours", type=float, help="Of the other conversions. [default: 36]")
@click.option(
    "--steer-early/--no-steer-early",
    default=None,
    help="Whether traffic moves while windows are open. [default: it does]",
)
@stop_options
@default_arm_option
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option("--jobs", type=click.IntRange(1, 256), help="Processes. [default: one a core]")
@plot_option
@json_option
def command(
    *,
    means: str,
    policies: tuple[str, ...],
    quick: str | None,
    runs: int,
    horizon: int | None,
    minimize: bool,
    seed: int,
    jobs: int | None,
    plot: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Try policies on arms whose true means you choose."""
    stop = take_rules(options)
    goal = "minimize" if minimize else "maximize"
    rewards = _delays(
        quick, {name: options.pop(name) for name in _DELAY_OPTIONS}, options["per_day"]
    )
    fields = {"means": _numbers(means, "--means"), "goal": goal, "stop": stop, "rewards": rewards}
    scenario = checked(fields | options | {"written": list(stop)}, Scenario)
    chosen = [parse_policy(text) for text in policies] or [DEFAULT_POLICY]
    check_calendar(scenario.stop, chosen, is_known=bool(scenario.per_day))
    with progress("Simulating", total_runs(len(chosen), runs)) as advance:
        result = simulate(
            scenario, chosen, runs=runs, horizon=horizon, seed=seed, jobs=jobs, advance=advance
        )
    if as_json:
        print_json(result)
    else:
        _print(result)
    if plot:
        from fanmill.cli.lab.plots import plot_simulation

        plot_simulation(result, plot)


def _delays(
    quick: str | None, options: dict[str, float | None], per_day: float | None
) -> RewardDelays | None:
    if quick is None and all(value is None for value in options.values()):
        return None
    if options["window_days"] is None or per_day is None:
        raise Invalid("Delayed rewards need both --window-days and --per-day.")
    return checked(
        {**options, "per_day": per_day, "quick": quick and _numbers(quick, "--quick")}, RewardDelays
    )


def _numbers(text: str, flag: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise Invalid(f"{flag} must be numbers with commas between, not {text!r}") from None


def _print(result: Simulation) -> None:
    scenario, even = result.scenario, result.even_split
    say(
        f"{result.runs:,} runs of {result.horizon:,} decisions; {_kind(scenario)}, "
        f"δ = {scenario.delta:g}",
        style="bold",
    )
    print_table(
        ["Policy", "Concluded", "Decisions", "Wrong winners", "Regret", "Theory"],
        map(_row, result.policies),
    )
    say()
    say("± and brackets are 95% intervals. Regret is up to the horizon, against the best arm.")
    for policy in result.policies:
        if policy.stop.has_clock:
            say(f"{policy.policy} ran {say_rules(policy.stop, scenario.written or ())}.")
        if policy.concluded_rate:
            say(f"{policy.policy} ended as {say_endings(policy.results, policy.days)}.")
        if scenario.rewards:
            say(_holds(policy, scenario.rewards.per_day))
        if not policy.concluded_rate:
            confident = _after(policy.confident_rate, policy.decisions_until_confident)
            say(
                f"{policy.policy} was confident {confident}, and ended with a wrong leader in "
                f"{policy.wrong_leader_rate:.1%}."
            )
    say(
        f"An even split with no elimination could stop {_after(even.finished_rate, even.decisions)}"
        + (f" and a regret of {_mean(even.regret)}." if even.finished_rate else ".")
    )
    # The bound is for tests that always name a winner.
    is_timed = any(policy.stop.duration_seconds for policy in result.policies)
    if result.decisions_lower_bound is not None and not is_timed:
        say(
            f"No test that errs at most δ can average under {figure(result.decisions_lower_bound)} "
            "decisions (Garivier and Kaufmann)."
        )


def _kind(scenario: Scenario) -> str:
    if scenario.sigma:
        return f"normal (σ = {scenario.sigma:g}) rewards"
    if not scenario.numeric:
        return "binary rewards"
    control = scenario.means[0]
    about = [f"sd {figure(scenario.deviation(control, control))}"]
    if scenario.buyers:
        about.append(f"{100 * scenario.buyers:g}% buyers")
    if scenario.variance_reduction:
        about.append(f"{scenario.variance_reduction:.0%} less variance by a covariate")
    return f"numeric rewards ({', '.join(about)})"


def _row(policy: PolicyResult) -> list[str | None]:
    low, high = policy.wrong_winner_interval
    wrong = f"{policy.wrong_winner_rate:.1%} [{100 * low:.1f}, {100 * high:.1f}]"
    promises = []
    if policy.concluded_rate and policy.wrong_winner_bound is not None:
        promises.append(f"wrong ≤ {100 * policy.wrong_winner_bound:.3g}%")
    if bound := policy.regret_bound:
        promises.append(f"regret {_BOUND_SIGNS[bound.kind]} {figure(bound.regret)}")
    return [
        policy.policy,
        f"{policy.concluded_rate:.1%}",
        _mean(policy.decisions),
        wrong if policy.concluded_rate else None,
        _mean(policy.regret),
        ", ".join(promises) or None,
    ]


def _holds(policy: PolicyResult, per_day: float) -> str:
    if not (holds := policy.decisions_until_first_hold.median):
        return f"{policy.policy} held no arm back."
    return (
        f"{policy.policy} held an arm back in {policy.held_back_rate:.0%} of runs, "
        f"first after {figure(24 * holds / per_day)} hours at the median."
    )


def _mean(spread: Spread) -> str | None:
    if spread.mean is None:
        return None
    if spread.standard_error is None:
        return figure(spread.mean)
    error = Z_95 * spread.standard_error
    return f"{figure(spread.mean)} ± {f'{error:,.0f}' if spread.mean >= 100 else figure(error)}"


def _after(rate: float, decisions: Spread) -> str:
    return f"in {rate:.0%} of runs, after {_mean(decisions)} decisions" if rate else "in no run"
