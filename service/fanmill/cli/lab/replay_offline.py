"""A past test under each policy, side by side."""

from collections.abc import Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from fanmill.app import figures
from fanmill.cli.lab.options import figure
from fanmill.cli.lab.stop_rules import say_endings, say_rules
from fanmill.cli.terminal import print_json, print_table, progress, say
from fanmill.domain.metrics import Goal, MetricType
from fanmill.engine.design import Design
from fanmill.lab.endings import as_new
from fanmill.lab.replay.past_test import Log
from fanmill.lab.replay.rows import Caution
from fanmill.lab.replay.shuffles import Replay, means, replay
from fanmill.lab.spread import Z_95
from fanmill.policies import (
    DEFAULT_POLICY,
    AnyPolicy,
    EpsilonGreedy,
    ExploreThenCommit,
    SuccessiveElimination,
    Thompson,
)


class PastArm(Struct, frozen=True, kw_only=True):
    key: str
    users: int
    mean: float


class PastReward(Struct, frozen=True, kw_only=True):
    """How the file's outcomes were counted, and their `total` in the test as it was run."""

    type: MetricType
    goal: Goal
    min: float | None
    max: float | None
    sigma: float | None
    covariates: list[str]
    total: float


class Replays(Struct, frozen=True, kw_only=True):
    users: int
    arms: list[PastArm]
    reward: PastReward
    delta: float
    runs: int
    seed: int
    policies: list[Replay]
    warnings: list[Caution]


def compare(
    log: Log,
    design: Design,
    policies: Sequence[AnyPolicy],
    *,
    written: Sequence[str],
    per_day: float | None,
    runs: int,
    seed: int,
    jobs: int | None,
    warnings: list[Caution],
) -> Replays:
    """Replay the test under `policies`, by default all that could beat its own even split."""
    users, metric = sum(arm.rows for arm in log), design.reward
    usual: tuple[AnyPolicy, ...] = (
        DEFAULT_POLICY,
        SuccessiveElimination(rule="phased"),
        ExploreThenCommit(horizon=users),
        EpsilonGreedy(),
        Thompson(),
    )
    policies = policies or [
        one
        for one in usual
        if not (metric.type == "numeric" and one.needs_sigma_for)
        and not (design.stop.has_clock and one.own_schedule)
    ]
    has_calendar = bool(per_day or design.stop.duration_seconds)
    results = []
    with progress("Replaying", runs * len(policies)) as advance:
        for policy in policies:
            stop = as_new(
                design.stop, written, policy=policy, control=log[0].name, has_calendar=has_calendar
            )
            own = replace(design, policy=policy, stop=stop)
            results.append(
                replay(log, own, runs=runs, seed=seed, per_day=per_day, jobs=jobs, advance=advance)
            )
    arms = [
        PastArm(key=arm.name, users=arm.rows, mean=mean)
        for arm, mean in zip(log, means(log, metric).tolist(), strict=True)
    ]
    reward = PastReward(
        type=metric.type,
        goal=metric.goal,
        min=metric.min,
        max=metric.max,
        sigma=metric.sigma,
        covariates=[one.attribute for one in metric.covariates or () if one.attribute],
        total=round(sum(arm.users * arm.mean for arm in arms), 9),
    )
    return Replays(
        users=users,
        arms=arms,
        reward=reward,
        delta=design.delta,
        runs=runs,
        seed=seed,
        policies=results,
        warnings=warnings,
    )


def show(result: Replays, *, written: Sequence[str], as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    reward = result.reward
    mean = partial(figures.mean, is_rate=reward.type == "binary")
    print_table(
        ("Arm", "Users", "Mean"),
        ((arm.key, f"{arm.users:,}", mean(arm.mean)) for arm in result.arms),
        title=f"As it was run: {result.users:,} users, {_kind(reward)}",
    )
    say()
    print_table(
        ("Policy", "Winner", "After (median)"),
        (row for policy in result.policies for row in _verdicts(policy)),
        title=f"Verdicts over {result.runs:,} shuffles, δ = {result.delta:g}",
        left=(0, 1),
    )
    for policy in result.policies:
        if policy.stop.has_clock:
            say(f"{policy.policy} ran {say_rules(policy.stop, written)}.")
        if policy.concluded_rate:
            say(f"{policy.policy} ended as {say_endings(policy.results, policy.days)}.")
    if any(policy.concluded_rate < 1 for policy in result.policies):
        say("none: an arm ran out of rows first, or the policy does not conclude by itself.")
    say()
    lowered = reward.goal == "minimize"
    print_table(
        ("Policy", "Users saved", "Spared", "Lowered by" if lowered else "Reward gained"),
        (
            (
                policy.policy,
                f"{policy.users_saved.mean:z,.0f}",
                f"{policy.users_spared.mean:z,.0f}",
                _gain(policy, reward.total),
            )
            for policy in result.policies
        ),
        title=f"Against the test as it was run, whose rewards came to {figure(reward.total)}",
    )
    say()
    say("Saved: users who came after the verdict. Spared: users moved to the file's best arm.")
    say("Gains take the file's means as true; ± is the 95% error from shuffling alone.")


def _kind(reward: PastReward) -> str:
    if reward.type == "binary":
        return "binary rewards"
    if reward.type == "bounded":
        return f"rewards from {reward.min:g} to {reward.max:g}"
    if reward.type == "numeric":
        adjusted = f", adjusted by {', '.join(reward.covariates)}" if reward.covariates else ""
        return f"numeric rewards{adjusted}"
    return f"rewards with σ = {reward.sigma:g}"


def _verdicts(policy: Replay) -> list[tuple[str, str, str | None]]:
    endings = [f"{arm} in {share:.0%}" for arm, share in policy.winners.items()]
    if (undecided := policy.concluded_rate - sum(policy.winners.values())) > 1e-9:
        endings.append(f"no winner in {undecided:.0%}")
    if policy.concluded_rate < 1:
        endings.append(f"none in {1 - policy.concluded_rate:.0%}")
    median = policy.decisions.median
    first = (policy.policy, endings[0], None if median is None else f"{median:,.0f}")
    return [first, *(("", ending, "") for ending in endings[1:])]


def _gain(policy: Replay, total: float) -> str:
    # Show a gain of 0 as 0, and not as the rounding error of its sums.
    mean, error = (
        0.0 if abs(one or 0) < 1e-9 * abs(total) else one or 0.0
        for one in (policy.reward_gained.mean, policy.reward_gained.standard_error)
    )
    text = figures.number(mean) + (f" ± {figures.number(Z_95 * error, digits=2)}" if error else "")
    return f"{text} ({mean / total:z.1%})" if total > 0 else f"{text}"
