"""`fanmill apply`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from fanmill.app.management.apply import Applied
from fanmill.cli.admin.experiment_file import Contents, read_contents
from fanmill.cli.admin.installation_changes import (
    Put,
    defaults_put,
    metric_puts,
    stored_metrics,
    team_puts,
)
from fanmill.cli.admin.remote import Query, Refused, Remote, experiment_path, url_option
from fanmill.cli.terminal import printable, say, warn
from fanmill.domain.errors import Conflict, Invalid, Refusal
from fanmill.engine.experiment import Spec


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")
@click.option("--remove-arms", is_flag=True, help="Remove the active arms that FILE leaves out.")
@url_option
def command(file: Path, dry_run: bool, remove_arms: bool, url: str) -> None:
    """Create or update the experiments, shared metrics, teams and defaults in a TOML file.

    What FILE leaves out of one of these means the default. Those that it lacks are left alone.
    """
    try:
        contents = read_contents(file)
    except Invalid as invalid:
        raise _refusal(invalid.detail.split("\n")) from invalid
    query = {"remove_arms": remove_arms}

    def put(one: Put) -> None:
        saved: dict[str, Any] = {}
        if one.steps and not dry_run:
            with _named(one.name):
                saved = remote.send("PUT", one.path, dict[str, Any], body=one.body)
        _tell(one.name, one.steps, dry_run=dry_run)
        if secret := saved.get("webhook_secret"):
            say(f"{one.name}: its notifications are signed with {secret}, shown only this once")

    def apply(spec: Spec) -> None:
        key, applied = spec["key"], previews[spec["key"]]
        if not dry_run:
            with _named(key):
                applied = remote.send("PUT", experiment_path(key), Applied, body=spec, query=query)
        for warning in applied.warnings:
            warn(f"{key}: {warning}")
        _tell(key, applied.steps, dry_run=dry_run)

    with Remote(url) as remote:
        first, defaults = _puts(remote, contents)
        previews = _previews(remote, contents, query)
        # A holdout must be there before the defaults and the experiments that name it.
        holdout = (contents.defaults or {}).get("holdout")
        specs = sorted(contents.experiments, key=lambda spec: "holdout" in spec)
        for one in first:
            put(one)
        for spec in (spec for spec in specs if spec["key"] == holdout):
            apply(spec)
        if defaults:
            put(defaults)
        for spec in (spec for spec in specs if spec["key"] != holdout):
            apply(spec)


def _puts(remote: Remote, contents: Contents) -> tuple[list[Put], Put | None]:
    """The teams and the shared metrics, which go first, and the defaults."""
    stored = stored_metrics(remote) if contents.metrics or contents.defaults else {}
    first = [*team_puts(remote, contents.teams), *metric_puts(contents.metrics, stored)]
    if contents.defaults is None:
        return first, None
    metrics = stored | {str(one.key): one for one in contents.metrics}
    try:
        return first, defaults_put(remote, contents.defaults, metrics)
    except Invalid as invalid:
        raise _refusal([f"[defaults]: {invalid.detail}"]) from invalid


def _previews(remote: Remote, contents: Contents, query: Query) -> dict[str, Applied]:
    """Rehearse every experiment before anything changes, as if the rest of FILE were saved."""
    assuming = {"metrics": contents.metrics, "defaults": contents.defaults}
    previews, faults = {}, []
    for spec in contents.experiments:
        key, body = spec["key"], spec | {"assuming": assuming}
        try:
            path = experiment_path(key, "dry-run")
            previews[key] = remote.send("POST", path, Applied, body=body, query=query)
        except Refused as refused:
            if refused.status not in (409, 422):
                raise
            faults.append(f"{key}: {refused.detail}")
    if faults:
        raise _refusal(faults)
    return previews


@contextmanager
def _named(name: str) -> Iterator[None]:
    try:
        yield
    except Refused as refused:
        # A service that fails may have lost its database just after the commit.
        fate = "is as it was" if refused.status < 500 else "may have changed; apply again"
        raise Conflict(f"{name} {fate}: {refused.detail}") from refused


def _tell(name: str, steps: list[str], *, dry_run: bool) -> None:
    for step in [f"{'would ' * dry_run}{step}" for step in steps] or ["unchanged"]:
        say(f"{name}: {step}")


def _refusal(faults: list[str]) -> Refusal:
    return Invalid("\n".join([*map(printable, faults), "Nothing was changed."]))
