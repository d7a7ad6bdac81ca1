"""The stop rules as the lab's commands take them, and as they say them back."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click
from msgspec import UNSET

from fanmill.app import wording
from fanmill.cli.lab.options import figure
from fanmill.domain.stop import LONGEST_DURATION_SECONDS, StopRules
from fanmill.domain.verdict import Result
from fanmill.lab.spread import Spread
from fanmill.policies import AnyPolicy

Command = Callable[..., None]

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "": 86400, "w": 7 * 86400}


def _seconds(context: click.Context, option: click.Parameter, text: str | None) -> object:
    if text is None:
        return UNSET
    if text == "none":
        return None
    found = re.fullmatch(r"(\d+\.?\d*) ?([smhdw]?)", text)
    seconds = float(found[1]) * _SECONDS[found[2]] if found else 0
    if not 1 <= seconds <= LONGEST_DURATION_SECONDS:
        raise click.BadParameter("expected a time from 1s to 3650d, such as 14d or 4w, or none")
    return seconds


def stop_options(command: Command) -> Command:
    for option in (
        click.option("--relative-tolerance", type=float, help="The same, as a share of a mean."),
        click.option("--tolerance", type=float, help="A gap too small to matter."),
        click.option("--no-default-arm", is_flag=True, help="End on the leader, without proof."),
        click.option(
            "--whole-weeks/--no-whole-weeks",
            default=None,
            help="Ship a variant only at the end of a week. [default: as a new experiment]",
        ),
        click.option(
            "--duration",
            "duration_seconds",
            metavar="TIME",
            callback=_seconds,
            help="How long the test runs: 90s, 5m, 36h, 14d, 4w or none. "
            "[default: with --per-day, as a new experiment]",
        ),
    ):
        command = option(command)
    return command


default_arm_option = click.option(
    "--default-arm",
    metavar="ARM",
    help="The arm to end on unless another is shown to be better. [default: as a new experiment]",
)


def take_rules(options: dict[str, Any]) -> dict[str, Any]:
    """Take the stop rules out of a command's options. Gives those that were written."""
    duration, is_leader = options.pop("duration_seconds"), options.pop("no_default_arm")
    given = {rule: options.pop(rule, None) for rule in StopRules.__struct_fields__}
    rules = {rule: value for rule, value in given.items() if value is not None}
    if is_leader and "default_arm" in rules:
        raise click.UsageError("Give either --default-arm or --no-default-arm.")
    if is_leader:
        rules["default_arm"] = None
    return rules if duration is UNSET else rules | {"duration_seconds": duration}


def check_calendar(stop: StopRules, policies: Sequence[AnyPolicy], *, is_known: bool) -> None:
    flag = "--duration" if stop.duration_seconds else "--whole-weeks"
    if stop.has_clock and not is_known:
        raise click.UsageError(f"{flag} needs --per-day, to turn time into users.")
    if stop.has_clock and any(policy.own_schedule for policy in policies):
        raise click.UsageError(f"{flag} does not go with a policy that has a schedule of its own.")


def say_rules(stop: StopRules, written: Sequence[str]) -> str:
    """Such as "28 days at most, in whole weeks, as a new experiment would by default"."""
    length = wording.duration(stop.duration_seconds) if stop.duration_seconds else None
    parts = [f"{length} at most" if length else "with no end"]
    if stop.whole_weeks:
        parts.append("in whole weeks")
    if not {"duration_seconds", "whole_weeks"} & {*written}:
        parts.append("as a new experiment would by default")
    return ", ".join(parts)


def say_endings(results: Mapping[Result, float], days: Spread) -> str:
    """Such as "won in 61%, flat in 39%, after 23.4 days on average"."""
    shares = [f"{result.replace('_', ' ')} in {share:.0%}" for result, share in results.items()]
    after = "" if days.mean is None else f", after {figure(days.mean)} days on average"
    return ", ".join(shares) + after
