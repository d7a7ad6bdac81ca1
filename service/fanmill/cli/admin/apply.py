"""`fanmill apply`."""

from pathlib import Path

import click

from fanmill.app.management.apply import Applied
from fanmill.app.management.defaults import Defaults, changes
from fanmill.app.management.plan import in_words
from fanmill.cli.admin.experiment_file import read_contents
from fanmill.cli.admin.remote import Refused, Remote, experiment_path, url_option
from fanmill.cli.terminal import printable, say, warn
from fanmill.domain.errors import Conflict, Invalid, Refusal


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")
@click.option("--remove-arms", is_flag=True, help="Remove the active arms that FILE leaves out.")
@url_option
def command(file: Path, dry_run: bool, remove_arms: bool, url: str) -> None:
    """Create or update the experiments in a TOML file, and its [defaults] if it has any.

    What FILE leaves out of an experiment means the default. Other experiments are left alone.
    """
    try:
        specs, defaults = read_contents(file)
    except Invalid as invalid:
        raise _refusal(invalid.detail.split("\n")) from invalid
    # A holdout must be there before the experiments that name it.
    by_key = {spec["key"]: spec for spec in sorted(specs, key=lambda spec: "holdout" in spec)}
    query = {"remove_arms": remove_arms}
    with Remote(url) as remote:
        previews, faults = {}, []
        for key, spec in by_key.items():
            try:
                path = experiment_path(key, "dry-run")
                previews[key] = remote.send("POST", path, Applied, body=spec, query=query)
            except Refused as refused:
                if refused.status not in (409, 422):
                    raise
                faults.append(f"{key}: {refused.detail}")
        if faults:
            raise _refusal(faults)
        if defaults is not None:
            _apply_defaults(remote, defaults, dry_run=dry_run)
        for key, applied in previews.items():
            try:
                if not dry_run:
                    path = experiment_path(key)
                    applied = remote.send("PUT", path, Applied, body=by_key[key], query=query)
            except Refused as refused:
                # A service that fails may have lost its database just after the commit.
                fate = "is as it was" if refused.status < 500 else "may have changed; apply again"
                raise Conflict(f"{key} {fate}: {refused.detail}") from refused
            for warning in applied.warnings:
                warn(f"{key}: {warning}")
            for step in [f"{'would ' * dry_run}{step}" for step in applied.steps] or ["unchanged"]:
                say(f"{key}: {step}")


def _apply_defaults(remote: Remote, wanted: Defaults, *, dry_run: bool) -> None:
    """Only a change needs an admin's key, so an editor can apply a file that holds the defaults."""
    changed = changes(remote.get("/admin/defaults", Defaults), wanted)
    if changed and not dry_run:
        remote.send("PUT", "/admin/defaults", Defaults, body=wanted)
    steps = [f"{'would ' * dry_run}change {in_words(*change)}" for change in changed.items()]
    for step in steps or ["unchanged"]:
        say(f"[defaults]: {step}")


def _refusal(faults: list[str]) -> Refusal:
    return Invalid("\n".join([*map(printable, faults), "Nothing was changed."]))
