"""`fanmill apply`."""

from pathlib import Path

import click

from fanmill.app.management import reconcile
from fanmill.app.management.experiment_file import read_experiments
from fanmill.app.management.reconcile import PlannedRequest
from fanmill.app.management.specs import ExperimentSpec
from fanmill.app.reports.answers import ExperimentView, Report
from fanmill.cli.admin.remote import Refused, Remote, experiment_path, url_option
from fanmill.cli.terminal import printable, say, warn
from fanmill.domain.errors import Conflict, Invalid, Refusal


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")
@click.option("--remove-arms", is_flag=True, help="Remove the active arms that FILE leaves out.")
@url_option
def command(file: Path, dry_run: bool, remove_arms: bool, url: str) -> None:
    """Create or update the experiments in a TOML file.

    What FILE leaves out of an experiment means the default. Other experiments are left alone.
    """
    try:
        specs = read_experiments(file)
    except Invalid as invalid:
        raise _refusal(invalid.detail.split("\n")) from invalid
    with Remote(url) as remote:
        plans, faults = {}, []
        # A holdout must be there before the experiments that name it.
        for spec in sorted(specs, key=lambda spec: spec.holdout is not None):
            try:
                plans[spec.key] = _plan(remote, spec, remove_arms=remove_arms)
            except Conflict as conflict:
                faults.append(f"{spec.key}: {conflict.detail}")
        if faults:
            raise _refusal(faults)
        for key, steps in plans.items():
            if not steps:
                say(f"{key}: unchanged")
            for step in steps:
                if not dry_run:
                    _take(remote, key, step)
                say(f"{key}: {'would ' if dry_run else ''}{step.words}")


def _refusal(faults: list[str]) -> Refusal:
    return Invalid("\n".join([*map(printable, faults), "Nothing was changed."]))


def _plan(remote: Remote, spec: ExperimentSpec, *, remove_arms: bool) -> list[PlannedRequest]:
    try:
        view = remote.get(experiment_path(spec.key), ExperimentView)
    except Refused as refused:
        if refused.code != "unknown_experiment":
            raise
        return reconcile.creation(spec)
    report = remote.get(experiment_path(spec.key, "status"), Report)
    for arm in report.arms:
        if arm.state == "removed" and spec.resolve().position(arm.key) is not None:
            warn(f"{spec.key}: the arm {arm.key} was removed, and the file cannot bring it back.")
    return reconcile.update(spec, view, report, remove_arms=remove_arms)


def _take(remote: Remote, key: str, step: PlannedRequest) -> None:
    path = experiment_path(*step.path) if step.path else "/admin/experiments"
    try:
        remote.send(step.method, path, object, body=step.body)
    except Refused as refused:
        raise Conflict(f"{key}: cannot {printable(step.words)}: {refused.detail}") from refused
