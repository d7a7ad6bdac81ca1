"""Send a past test's users through a running service, as an application would."""

import re
import time
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from itertools import count

import msgspec
from msgspec import Struct

from fanmill.app.reports.answers import Report
from fanmill.cli.admin.remote import Problem, Refused, Remote
from fanmill.cli.admin.status import fetch_report
from fanmill.domain.errors import Conflict, Invalid, Unavailable
from fanmill.engine.design import Design
from fanmill.lab.replay.deck import Deck
from fanmill.lab.traffic import Traffic

# Every reward follows its decision at once. The window only bounds the wait for a last batch.
WINDOW_SECONDS = 3
MOST_AHEAD = 1000
REQUEST_SIZE = 250
POLL_SECONDS = 0.1
PATIENCE_SECONDS = 60
# The longest duration, which a replay waits for in real time.
LONGEST_SECONDS = 3600
LONGEST_ARM_KEY = 100


class _Result(Struct, frozen=True):
    """One item of a batch's answer, as far as it matters here."""

    unit: str = ""
    arm: str | None = None
    reason: str = ""
    error: Problem | None = None


class _Results(Struct, frozen=True):
    results: list[_Result]


def suggested_key(*words: str) -> str:
    plain = unicodedata.normalize("NFKD", " ".join(words)).encode("ascii", "ignore").decode()
    return "-".join(["replay", *re.findall(r"[a-z0-9_]+", plain.lower())])[:90]


def arm_keys(names: Sequence[str]) -> list[str]:
    """Turn arms' names into valid keys, shortening long headlines and replacing a page's /."""
    keys: list[str] = []
    for number, name in enumerate(names, 1):
        key = name.replace("/", "∕")
        if len(key) > LONGEST_ARM_KEY or not key.strip(".") or key in keys:
            key = f"{key[: LONGEST_ARM_KEY - 10]}… ({number})"
        keys.append(key)
    return keys


def create(
    remote: Remote,
    design: Design,
    arms: Sequence[str],
    *,
    stop: Mapping[str, object],
    key: str,
    exact: bool,
    description: str,
) -> str:
    """Make a new experiment. Unless `exact`, a key that is taken gets a number.

    `stop` has only the rules that were written, so the service gives the others their defaults.
    A reward that goes missing is left out, not counted as 0: the file has one for every user.
    Only a numeric reward with zeros keeps 0 as its default, which its warm-up goes by.
    """
    reward = msgspec.to_builtins(design.reward) | {"event": None, "window_seconds": WINDOW_SECONDS}
    body = {
        "description": description,
        "arms": arms,
        "policy": design.policy,
        "reward": reward,
        "delta": design.delta,
        "stop": stop,
    }
    attempts = count(2)
    free = key
    while True:
        try:
            remote.send("POST", "/admin/experiments", object, body={"key": free, **body})
        except Refused as refusal:
            if refusal.status != Conflict.status:
                raise
            if exact:
                raise Conflict(
                    f"The experiment {key!r} exists, and a replay needs a new one. "
                    f"See it with `fanmill status {key}`, or give another --key."
                ) from refusal
            free = f"{key}-{next(attempts)}"
        else:
            return free


def feed(
    remote: Remote,
    key: str,
    decks: Mapping[str, Deck],
    advance: Callable[[int], None],
    *,
    duration: float,
    per_day: float,
) -> Report:
    """Send users until the experiment ends or pauses, or an arm is out of rows and all is folded.

    Unless its `duration` is 0, an experiment gets `per_day` users, and is followed to its end.
    """
    units = (f"user-{number}" for number in count(1))
    began = moved_at = time.monotonic()
    decisions, position = 0, (0, 0)
    while True:
        report = fetch_report(remote, key)
        if report.state != "running" or report.proposal:
            return report
        # The report's own count can lag, so what it has not seen yet is pending too.
        ahead = max(decisions - report.decisions, 0) + report.pending.decisions
        rows = _rows_left(report, decks)
        if not (rows or ahead or duration):
            return report
        elapsed = time.monotonic() - began
        if duration:
            rows = min(rows, Traffic(per_day).made_before(round(elapsed * 1000) + 1) - decisions)
        # Send no more users than the shortest deck holds, so that every decision finds a row.
        size = min(REQUEST_SIZE, MOST_AHEAD - ahead, rows)
        sent = _serve(remote, key, [next(units) for _ in range(size)], decks) if size > 0 else 0
        decisions += sent
        advance(sent)
        if position != (decisions, ahead) or (not ahead and elapsed < duration):
            moved_at, position = time.monotonic(), (decisions, ahead)
        elif time.monotonic() - moved_at > PATIENCE_SECONDS:
            raise Unavailable(
                f"{key!r} has not moved for {PATIENCE_SECONDS} s, with {ahead:,} decisions "
                "waiting for the analyser. See the service's log."
            )
        if not sent:
            time.sleep(POLL_SECONDS)


def _rows_left(report: Report, decks: Mapping[str, Deck]) -> int:
    active = [arm.key for arm in report.arms if arm.state == "active"]
    if added := [arm for arm in active if arm not in decks]:
        raise Invalid(f"The arm {added[0]!r} was added meanwhile, and the file has no rows for it.")
    return min(decks[arm].left for arm in active)


def _serve(remote: Remote, key: str, units: Sequence[str], decks: Mapping[str, Deck]) -> int:
    """Choose for these units and reward them, zeros too. Gives the number of new decisions."""
    choices = _batch(remote, "/choose/batch", [{"experiment": key, "unit": unit} for unit in units])
    assigned = [choice for choice in choices if choice.reason == "assigned"]
    rewards = [
        {"experiment": key, "unit": choice.unit, "value": value}
        for choice in assigned
        if choice.arm is not None and choice.arm in decks
        for value in decks[choice.arm].deal(1).tolist()
    ]
    if rewards:
        _batch(remote, "/reward/batch", rewards)
    return len(assigned)


def _batch(remote: Remote, path: str, requests: Sequence[object]) -> list[_Result]:
    results = remote.send("POST", path, _Results, body={"requests": requests}).results
    for result in results:
        if error := result.error:
            raise Refused(error.detail, status=error.status, code=error.code)
    return results
