"""Changing an experiment only if it is still as the caller last saw it."""

import hashlib
from collections.abc import Callable, Iterable

import msgspec
from sqlalchemy import Connection

from fanmill.app.call import Call
from fanmill.app.reports.answers import ArmReport, ExperimentView, Report
from fanmill.app.reports.builder import describe
from fanmill.domain.allocation import ArmStatus
from fanmill.domain.errors import Stale
from fanmill.engine.experiment import Experiment


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:24]


def version_of(experiment: Experiment) -> str:
    """It changes with the definition, the state, the winner, the proposal and the arms' states.

    Probabilities are left out: a bandit moves them faster than anyone could read them.
    """
    proposal = None if experiment.ended else experiment.allocation.proposal
    proposed = proposal and (
        experiment.arm_key(proposal.winner),
        proposal.basis,
        experiment.by_arm_key(proposal.exceptions),
    )
    return _version(describe(experiment), experiment.allocation.arms, proposed)


def version(view: ExperimentView, report: Report) -> str:
    """The same, from what a page shows."""
    proposal = report.proposal
    return _version(
        view, report.arms, proposal and (proposal.winner, proposal.basis, proposal.exceptions)
    )


def _version(view: ExperimentView, arms: Iterable[ArmStatus | ArmReport], proposed: object) -> str:
    view = msgspec.structs.replace(view, last_asked_at=None)
    return digest((view, [arm.state for arm in arms], proposed))


class Conditional(Call, frozen=True):
    """A call that finds an experiment only in a version that it `accepts`.

    Every change reads the experiment while it is the only writer, so none can slip in between.
    """

    accepts: Callable[[str], bool]

    def stored(self, connection: Connection, key: str) -> Experiment:
        found = super().stored(connection, key)
        if not self.accepts(version_of(found)):
            raise Stale(
                "The experiment has changed since the ETag in `If-Match` was read, so nothing"
                " was done. Read it again, and then decide."
            )
        return found
