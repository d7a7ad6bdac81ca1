"""All that is known of one experiment at one moment. Reading it costs the same at any size."""

from msgspec import Struct
from sqlalchemy import Connection

from fanmill.domain.findings import Findings
from fanmill.domain.metrics import REWARD
from fanmill.domain.values import Millis
from fanmill.policies.experiment import Experiment
from fanmill.storage import analyses, counts, schedule


class Observation(Struct, frozen=True, kw_only=True):
    """`lag` is how long work on it has been waiting for an analyser."""

    now: Millis
    experiment: Experiment
    findings: Findings
    live: counts.LiveCounts
    lag: Millis

    @property
    def decisions(self) -> int:
        return counts.decisions(self.live)

    @property
    def pending(self) -> int:
        """The decisions that will yet be folded."""
        if self.experiment.ended:
            return 0
        figures = self.findings.metrics[REWARD].arms
        active = self.experiment.standing.active
        return sum(self.live[REWARD, arm].decisions - figures[arm].folded for arm in active)

    def total(self, metric: int, field: str) -> int:
        """One of the live counts, over all arms."""
        return sum(getattr(c, field) for (number, _), c in self.live.items() if number == metric)


def observe(connection: Connection, experiment: Experiment, *, now: Millis) -> Observation:
    waiting = (schedule.due_at(connection, experiment.id), counts.oldest_delta(connection))
    return Observation(
        now=now,
        experiment=experiment,
        findings=analyses.findings(connection, experiment.id),
        live=counts.live(connection, experiment.id),
        lag=max([0, *(now - since for since in waiting if since is not None)]),
    )
