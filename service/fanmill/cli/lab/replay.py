"""`fanmill replay`: run a past test again, under each policy or through a live service."""

from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import click
import numpy as np
from click.core import ParameterSource
from msgspec import Meta
from msgspec.structs import replace

from fanmill.cli.admin.remote import Remote
from fanmill.cli.admin.status import show_report
from fanmill.cli.lab import replay_live, replay_offline
from fanmill.cli.lab.options import checked, plot_option
from fanmill.cli.lab.stop_rules import check_calendar, default_arm_option, stop_options, take_rules
from fanmill.cli.terminal import json_option, progress, say, warn
from fanmill.domain.covariates import MAX_COVARIATES
from fanmill.domain.errors import Invalid
from fanmill.domain.stop import StopRules
from fanmill.domain.values import Input, Number, Positive
from fanmill.engine.design import Delta, Design, check_numeric_policy
from fanmill.lab.policy_text import parse_policy
from fanmill.lab.replay.deck import shuffle
from fanmill.lab.replay.past_test import Log, read_counts, read_rows, with_control
from fanmill.lab.replay.rows import Caution, Source
from fanmill.lab.replay.shuffles import covering_pace, reward_of, split_is_uneven
from fanmill.lab.replay.units import Aggregation
from fanmill.policies import DEFAULT_POLICY, AnyPolicy, Fixed


class _Numbers(Input, frozen=True, kw_only=True):
    delta: Delta
    min: Number | None = None
    max: Number | None = None
    sigma: Positive | None = None
    per_day: Annotated[float, Meta(ge=1, le=1e9)] | None = None


@click.command("replay")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--arm", required=True, metavar="COLUMN", help="The arm that each row got.")
@click.option("--reward", metavar="COLUMN", help="The outcome, with a row for each user.")
@click.option("--unit", metavar="COLUMN", help="The user's id: count each user's rows once.")
@click.option(
    "--aggregation",
    type=click.Choice(get_args(Aggregation)),
    help="With --unit: how a user's rows make one outcome. [default: max, for yes or no]",
)
@click.option("--trials", metavar="COLUMN", help="In a file of counts: how many users.")
@click.option("--successes", metavar="COLUMN", help="In a file of counts: how many converted.")
@click.option("--where", multiple=True, metavar="COLUMN=VALUE", help="Read only these rows.")
@click.option("--control", metavar="ARM", help="[default: the file's first arm]")
@click.option("--url", metavar="URL", help="Send the users through the service at this address.")
@click.option("--key", help="With --url: the new experiment's key. [default: from the file's name]")
@click.option(
    "--policy",
    "policies",
    multiple=True,
    metavar="NAME[:FIELD=VALUE,…]",
    help="May be repeated. [default: each in turn; with --url, successive_elimination]",
)
@click.option("--delta", default=0.05, show_default=True, help="The chance of error allowed.")
@click.option(
    "--per-day", type=float, help="Users a day. [default: with --duration, the whole file's in it]"
)
@stop_options
@default_arm_option
@click.option("--minimize", is_flag=True, help="The lowest mean is the best.")
@click.option("--min", type=float, help="Count lower rewards as this. [default: the lowest]")
@click.option("--max", type=float, help="Count higher rewards as this. [default: the highest]")
@click.option("--sigma", type=float, help="Sub-Gaussian rewards with this σ, not bounded ones.")
@click.option("--numeric", is_flag=True, help="Rewards with no range. --min and --max only clip.")
@click.option(
    "--covariate",
    "covariates",
    multiple=True,
    metavar="COLUMN",
    help="A number that was known before the test. Up to three. Implies --numeric.",
)
@click.option("--blank", type=click.Choice(["zero", "skip"]), help="What an empty outcome means.")
@click.option(
    "--decimal", type=click.Choice(["point", "comma"]), help="Where the file leaves doubt."
)
@click.option("--encoding", default="utf-8-sig", help="Such as cp1252. [default: UTF-8]")
@click.option("--runs", type=click.IntRange(1, 10**4), default=20, show_default=True)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option("--jobs", type=click.IntRange(1, 256), help="Processes. [default: one a core]")
@plot_option
@json_option
def command(
    *,
    file: Path,
    arm: str,
    reward: str | None,
    unit: str | None,
    aggregation: Aggregation | None,
    trials: str | None,
    successes: str | None,
    where: tuple[str, ...],
    control: str | None,
    url: str | None,
    key: str | None,
    policies: tuple[str, ...],
    minimize: bool,
    numeric: bool,
    covariates: tuple[str, ...],
    blank: Literal["zero", "skip"] | None,
    decimal: str | None,
    encoding: str,
    runs: int,
    seed: int,
    jobs: int | None,
    plot: Path | None,
    as_json: bool,
    **numbers: Any,
) -> None:
    """Run the past test in FILE again.

    Shows what each policy would have done, over --runs shuffles of the rows. With --url, it
    creates an experiment in that service instead, and sends the file's users through it.
    """
    _check_mode(url=url, key=key, policies=policies)
    chosen = [parse_policy(text) for text in policies]
    rules = take_rules(numbers)
    given = checked(numbers, _Numbers)
    # A file's arm may have a name that is no valid key.
    stop = replace(
        checked(rules | {"default_arm": None}, StopRules), default_arm=rules.get("default_arm")
    )
    if url is not None:
        _check_real_time(stop)
    check_calendar(stop, chosen, is_known=bool(given.per_day or stop.duration_seconds))
    source = Source(
        path=file,
        arm=arm,
        where=tuple(map(_condition, where)),
        encoding=encoding,
        decimal={"point": ".", "comma": ",", None: None}[decimal],
        blank=blank,
    )
    _check_columns(reward, trials, successes, unit=unit, aggregation=aggregation)
    _check_covariates(covariates, reward=reward, url=url)
    warnings: list[Caution] = []
    with progress(f"Reading {file.name}", None):
        if trials and successes:
            log = read_counts(source, trials=trials, successes=successes)
        else:
            log = read_rows(
                source,
                reward=reward or "",
                unit=unit,
                aggregation=aggregation,
                covariates=covariates,
                warn=warnings.append,
            )
    if control is not None:
        log = with_control(log, control)
    if stop.default_arm not in (None, *(names := [one.name for one in log])):
        raise Invalid(
            f"--default-arm must be one of the file's arms: {', '.join(map(repr, names))}."
        )
    goal: Literal["minimize", "maximize"] = "minimize" if minimize else "maximize"
    metric = reward_of(
        log,
        goal=goal,
        low=given.min,
        high=given.max,
        sigma=given.sigma,
        numeric=numeric,
        covariates=covariates,
    )
    design = Design(policy=DEFAULT_POLICY, reward=metric, delta=given.delta, stop=stop)
    if metric.type == "numeric":
        for policy in chosen:
            check_numeric_policy(policy)
    if split_is_uneven(log):
        warnings.append(_uneven(log))
    for warning in warnings:
        warn(warning.message)
    if url is not None:
        policy = chosen[0] if chosen else DEFAULT_POLICY
        name = (file.stem, *(value for _, value in source.where), reward or successes or "")
        _replay_live(
            url,
            log,
            design,
            policy,
            written=list(rules),
            name=name,
            key=key,
            seed=seed,
            as_json=as_json,
        )
        return
    result = replay_offline.compare(
        log,
        design,
        chosen,
        written=list(rules),
        per_day=given.per_day,
        runs=runs,
        seed=seed,
        jobs=jobs,
        warnings=warnings,
    )
    replay_offline.show(result, written=list(rules), as_json=as_json)
    if plot:
        from fanmill.cli.lab.replay_plot import plot_replay

        plot_replay(result, plot)


def _check_mode(*, url: str | None, key: str | None, policies: tuple[str, ...]) -> None:
    if url is None:
        if key is not None:
            raise click.UsageError("--key names an experiment in a service, so it needs --url.")
        return
    if len(policies) > 1:
        raise click.UsageError("An experiment has one --policy. To compare them, leave out --url.")
    for option in ("runs", "jobs", "plot"):
        if click.get_current_context().get_parameter_source(option) != ParameterSource.DEFAULT:
            raise click.UsageError(f"--{option} does not go with --url, which replays once.")


def _check_real_time(stop: StopRules) -> None:
    has_pace = click.get_current_context().params["per_day"] is not None
    if has_pace or stop.whole_weeks or (stop.duration_seconds or 0) > replay_live.LONGEST_SECONDS:
        raise click.UsageError(
            "With --url, a replay runs in real time. Give a --duration of an hour at most, such as "
            "2m, and neither --per-day nor --whole-weeks. To replay weeks, leave out --url."
        )


def _condition(text: str) -> tuple[str, str]:
    column, equals, value = text.partition("=")
    if not (column.strip() and equals):
        raise click.UsageError(f"--where must be written COLUMN=VALUE, not {text!r}.")
    return column, value


def _check_columns(
    reward: str | None,
    trials: str | None,
    successes: str | None,
    *,
    unit: str | None,
    aggregation: Aggregation | None,
) -> None:
    if not bool(trials) == bool(successes) != bool(reward):
        raise click.UsageError(
            "Give --reward for a file with a row for each user, "
            "or both --trials and --successes for one of counts."
        )
    if unit is not None and not reward:
        raise click.UsageError("--unit goes with --reward: a file of counts names no users.")
    if aggregation and unit is None:
        raise click.UsageError("--aggregation joins the rows of one user, so it needs --unit.")


def _check_covariates(covariates: tuple[str, ...], *, reward: str | None, url: str | None) -> None:
    if len(covariates) > MAX_COVARIATES:
        raise click.UsageError(f"Give --covariate {MAX_COVARIATES} times at most.")
    if covariates and not reward:
        raise click.UsageError("--covariate goes with --reward: a file of counts names no users.")
    if covariates and url is not None:
        raise click.UsageError(
            "--covariate does not go with --url: a service needs a user's covariates before it "
            "picks the arm, and a replay picks the user by the arm. Give --numeric alone."
        )


def _uneven(log: Log) -> Caution:
    fewest, *_, most = sorted(log, key=lambda arm: arm.rows)
    return Caution(
        code="uneven_split",
        message=f"The file's split is not even: {most.name} has {most.rows:,} users and "
        f"{fewest.name} has {fewest.rows:,}. If rows were lost, or the split changed during the "
        "test, the arms are not comparable. If it was meant, the smallest arm limits the replay.",
    )


def _replay_live(
    url: str,
    log: Log,
    design: Design,
    policy: AnyPolicy,
    *,
    written: list[str],
    name: tuple[str, ...],
    key: str | None,
    seed: int,
    as_json: bool,
) -> None:
    names = [arm.name for arm in log]
    keys = dict(zip(names, replay_live.arm_keys(names), strict=True))
    if isinstance(policy, Fixed) and policy.weights:
        policy = Fixed(weights={keys.get(arm, arm): w for arm, w in policy.weights.items()})
    decks = dict(zip(keys.values(), shuffle(log, np.random.default_rng(seed)), strict=True))
    users = sum(arm.rows for arm in log)
    stop = replace(design.stop, default_arm=keys.get(design.stop.default_arm or ""))
    duration = stop.duration_seconds or 0
    per_day = duration and covering_pace(log, duration)
    with Remote(url) as remote:
        key = replay_live.create(
            remote,
            replace(design, policy=policy),
            list(decks),
            stop={rule: getattr(stop, rule) for rule in written},
            key=replay_live.suggested_key(*name) if key is None else key,
            exact=key is not None,
            description=f"A replay of {users:,} users of a past test, with seed {seed}.",
        )
        click.echo(f"Created the experiment {key}.", err=True)
        with progress(key, users) as advance:
            report = replay_live.feed(
                remote, key, decks, advance, duration=duration, per_day=per_day
            )
        show_report(remote, key, as_json=as_json)
    if as_json:
        return
    sent = users - sum(deck.left for deck in decks.values())
    ending = f"the experiment was {report.state}"
    if report.state == "running":
        why = "an ending was proposed" if report.proposal else "an arm ran out of rows"
        ending = f"{why}. The experiment is left running"
    say()
    say(f"Sent {sent:,} of the file's {users:,} users; then {ending}.")
