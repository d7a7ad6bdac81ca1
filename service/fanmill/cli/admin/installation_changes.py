"""What `fanmill apply` does beside experiments: teams, shared metrics and defaults.

Only what differs is sent. So a key that may not change these can apply a file that holds them.
"""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import UNSET

from fanmill.app.access.teams import SavedTeam, TeamList, TeamSpec
from fanmill.app.management import defaults, shared_metrics
from fanmill.app.management.defaults import Defaults
from fanmill.app.management.plan import Changes, in_words
from fanmill.app.management.shared_metrics import SharedMetric, SharedMetricList
from fanmill.cli.admin.remote import Remote
from fanmill.engine.experiment import Spec


class Put(NamedTuple):
    """One table of the file, and the steps that sending it would take, if any."""

    name: str
    path: str
    body: object
    steps: list[str]


def team_puts(remote: Remote, wanted: list[TeamSpec]) -> Iterator[Put]:
    """A webhook's address is never shown, so only the service can say whether that differs."""
    stored = remote.get("/admin/teams", TeamList).teams if wanted else []
    present = {(one.key, one.experiments, one.events) for one in stored}
    for team in wanted:
        path, steps = f"/admin/teams/{team.key}", []
        if (
            team.webhook_url is not UNSET
            or (team.key, team.experiments, team.events) not in present
        ):
            steps = remote.send("POST", f"{path}/dry-run", SavedTeam, body=team).steps
        yield Put(f"team {team.key}", path, team, steps)


def stored_metrics(remote: Remote) -> dict[str, SharedMetric]:
    return {str(one.key): one for one in remote.get("/admin/metrics", SharedMetricList).metrics}


def metric_puts(wanted: list[SharedMetric], stored: dict[str, SharedMetric]) -> Iterator[Put]:
    for metric in wanted:
        before = stored.get(str(metric.key))
        steps = _steps(shared_metrics.changes(before, metric)) if before else ["create"]
        yield Put(f"metric {metric.key}", f"/admin/metrics/{metric.key}", metric, steps)


def defaults_put(remote: Remote, written: Spec, metrics: dict[str, SharedMetric]) -> Put:
    """Raises Invalid if the defaults make no sense beside these shared metrics."""
    stored = remote.get("/admin/defaults", Defaults)
    wanted = defaults.replaced(stored, written)
    defaults.check(wanted, {key: one.document() for key, one in metrics.items()})
    return Put("[defaults]", "/admin/defaults", written, _steps(defaults.changes(stored, wanted)))


def _steps(changed: Changes) -> list[str]:
    return [f"change {in_words(*change)}" for change in changed.items()]
