"""`fanmill reanalyse`: a report worked out again, with other metrics or without some spans."""

import re
import time
from typing import Any

import click
import msgspec

from fanmill.app.reanalysis.questions import Reanalysis
from fanmill.cli.admin.remote import Remote, experiment_path, url_option
from fanmill.cli.admin.status import Measures, print_report
from fanmill.cli.terminal import json_option, print_json, progress, warn
from fanmill.domain.errors import Conflict, Invalid

POLL_SECONDS = 0.3
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


@click.command("reanalyse")
@click.argument("key")
@click.option("--window", metavar="TIME", help="The reward's window, such as 90m, 12h or 7d.")
@click.option("--grace", metavar="TIME", help="The reward's grace.")
@click.option(
    "--reward", metavar="EVENT|JSON", help="Another reward: an event's name, or the API's fields."
)
@click.option(
    "--metric",
    "metrics",
    multiple=True,
    metavar="EVENT|JSON",
    help="A further metric beside the experiment's own, or in place of the one with its key.",
)
@click.option("--segment", "segments", multiple=True, metavar="ATTRIBUTE", help="Up to three.")
@click.option(
    "--exclude",
    multiple=True,
    nargs=2,
    metavar="FROM TO",
    help="Drop the decisions made between two times, such as 2026-03-01T09:00:00+01:00.",
)
@click.option("--id", "number", type=int, help="Show a re-analysis that was asked for earlier.")
@url_option
@json_option
def command(key: str, number: int | None, url: str, as_json: bool, **asked: Any) -> None:
    """Work out the report of the experiment KEY again. The experiment does not change."""
    if number is not None and any(asked.values()):
        raise Invalid("--id shows an earlier re-analysis, so it takes none of the other options.")
    with Remote(url) as remote:
        if number is None:
            body = _body(remote, key, **asked)
            number = remote.send("POST", experiment_path(key, "analyses"), Reanalysis, body=body).id
        answer = _wait_for(remote, key, number)
    found = msgspec.convert(answer, Reanalysis)
    if as_json:
        print_json(answer)
    elif found.report:
        title = f"{key}: re-analysis {number}"
        print_report(title, found.report, msgspec.convert(answer, Measures), found.breakdowns)
    if found.error:
        raise Conflict(f"Re-analysis {number} failed. {found.error}")


def _body(
    remote: Remote,
    key: str,
    *,
    window: str | None,
    grace: str | None,
    reward: str | None,
    metrics: tuple[str, ...],
    segments: tuple[str, ...],
    exclude: tuple[tuple[str, str], ...],
) -> dict[str, Any]:
    changes = _metric("--reward", reward) if reward else {}
    for option, text in (("window", window), ("grace", grace)):
        changes |= {f"{option}_seconds": _seconds(f"--{option}", text)} if text else {}
    further = []
    if metrics:
        own = remote.get(experiment_path(key), dict[str, Any])["metrics"]
        added = [_metric("--metric", text) for text in metrics]
        named = [one.get("key") or one.get("event") for one in added]
        further = [one for one in own if one["key"] not in named] + added
    spans = [{"from": _moment(start), "to": _moment(end)} for start, end in exclude]
    body = {"reward": changes, "metrics": further, "segments": segments, "exclude": spans}
    return {name: value for name, value in body.items() if value}


def _metric(option: str, text: str) -> dict[str, Any]:
    if not text.lstrip().startswith("{"):
        return {"event": text}
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError) as error:
        example = """'{"event": "purchase", "type": "numeric"}'"""
        raise Invalid(
            f"{option} must be an event's name, or JSON such as {example}: {error}."
        ) from None


def _seconds(option: str, text: str) -> float:
    if not (found := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([smhd]?)", text.strip())):
        raise Invalid(f"{option} must be a time such as 45s, 90m, 12h or 7d, not {text!r}.")
    return float(found[1]) * _SECONDS[found[2]]


def _moment(text: str) -> float | str:
    return float(text) if re.fullmatch(r"\d{9,13}(\.\d+)?", text) else text


def _wait_for(remote: Remote, key: str, number: int) -> dict[str, Any]:
    path, shown = experiment_path(key, "analyses", str(number)), 0
    told = None
    with progress(f"Re-analysis {number}, in per cent", 100) as advance:
        while (answer := remote.get(path, dict[str, Any]))["state"] == "running":
            advance(int(100 * answer["progress"]) - shown)
            shown = int(100 * answer["progress"])
            if (why := answer.get("stalled")) and why != told:
                warn(told := why)
            time.sleep(POLL_SECONDS)
    return answer
