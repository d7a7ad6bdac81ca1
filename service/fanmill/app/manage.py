"""Creating experiments and steering them through their life. `actor` is the key's name."""

import secrets
from collections.abc import Callable
from typing import Any

from msgspec import Struct, structs
from sqlalchemy import Connection

from fanmill.app import changes
from fanmill.app.answers import ExperimentView
from fanmill.app.history import point
from fanmill.app.report import describe
from fanmill.app.revision import revise, store
from fanmill.app.service import Service
from fanmill.app.specs import Change, ExperimentSpec
from fanmill.domain.arms import Arm, payload_type
from fanmill.domain.errors import Conflict, Invalid, NotFound
from fanmill.domain.metrics import REWARD
from fanmill.domain.standing import State
from fanmill.policies.course import Course
from fanmill.policies.experiment import Definition, Experiment
from fanmill.storage import analyses, counts, experiments, schedule
from fanmill.storage.events import EventType, Journal


class _Draft(Struct):
    """An experiment that one person is changing, while everyone else waits."""

    experiment: Experiment
    course: Course
    live: counts.LiveCounts
    journal: Journal
    changed: bool = False

    def note(self, kind: EventType, **detail: Any) -> None:
        self.journal.add(self.experiment, kind, **detail)
        self.changed = True

    def redefine(self, definition: Definition) -> None:
        self.experiment = structs.replace(self.experiment, definition=definition)

    def move(self, state: State, kind: EventType, *, since: tuple[State, ...]) -> None:
        if self.experiment.state != state:
            self.require(*since, to=f"be {kind}")
            self.experiment = structs.replace(self.experiment, state=state)
            self.note(kind)

    def require(self, *states: State, to: str) -> None:
        if self.experiment.state not in states:
            raise Conflict(
                f"The experiment is {self.experiment.state}, so it cannot {to}. To test again,"
                " create a new one. To send everyone to the control, set `traffic` to 0.",
                code="wrong_state",
            )


def new_salt() -> str:
    return secrets.token_hex(8)


def create(service: Service, spec: ExperimentSpec, *, actor: str) -> ExperimentView:
    definition = spec.resolve()
    course = Course.start(definition, [arm.key for arm in definition.arms])
    findings = course.findings()

    def write(connection: Connection) -> Experiment:
        experiments.raise_revision(connection)
        if experiments.is_taken(connection, definition.key):
            detail = f"There is already an experiment `{definition.key}`. Choose another `key`."
            raise Conflict(detail, code="experiment_exists")
        journal = service.journal(connection, actor)
        now, standing = journal.now, course.standing
        made = experiments.add(connection, definition, standing, salt=new_salt(), now=now)
        analyses.add(connection, made.id, course.dump(), findings)
        analyses.add_points(connection, made.id, [point(standing, findings, at=now, pinned=True)])
        schedule.add(connection, made.id, now=now)
        journal.add(made, "created", arms=[a.key for a in definition.arms], policy=spec.policy)
        return made

    return _commit(service, write)


def change(service: Service, key: str, patch: Change, *, actor: str) -> ExperimentView:
    def apply(draft: _Draft) -> None:
        before = draft.experiment.definition
        after = changes.merged(
            draft.experiment, patch, lambda arm: draft.live[REWARD, arm].decisions > 0
        )
        if differences := changes.differences(before, after):
            draft.redefine(after)
            draft.course = Course.load(after, draft.course.dump())
            draft.note("changed", **differences)

    return _steer(service, key, actor, apply)


def pause(service: Service, key: str, *, actor: str) -> ExperimentView:
    return _steer(service, key, actor, lambda d: d.move("paused", "paused", since=("running",)))


def resume(service: Service, key: str, *, actor: str) -> ExperimentView:
    return _steer(service, key, actor, lambda d: d.move("running", "resumed", since=("paused",)))


def archive(service: Service, key: str, *, actor: str) -> ExperimentView:
    since: tuple[State, ...] = ("running", "paused", "concluded")
    return _steer(service, key, actor, lambda d: d.move("archived", "archived", since=since))


def conclude(service: Service, key: str, winner: str, *, actor: str) -> ExperimentView:
    def apply(draft: _Draft) -> None:
        arm = draft.experiment.definition.position(winner)
        if arm is None:
            raise Invalid(f"`winner` must be one of the arms: {_arm_keys(draft.experiment)}.")
        if arm != draft.course.standing.winner:
            draft.require("running", "paused", "concluded", to="be concluded")
            draft.course.conclude(arm, now=draft.journal.now)
            draft.changed = True

    return _steer(service, key, actor, apply)


def add_arm(service: Service, key: str, arm: Arm, *, actor: str) -> ExperimentView:
    def apply(draft: _Draft) -> None:
        draft.require("running", "paused", to="take a new arm")
        definition = draft.experiment.definition
        draft.course.add_arm(arm.key, now=draft.journal.now)
        arms = (*definition.arms, arm)
        if payload_type(definition.arms):
            changes.require_same_flag_type(definition.arms, arms)
        draft.redefine(structs.replace(definition, arms=arms))
        draft.note("arm_added", arm=arm.key)

    return _steer(service, key, actor, apply)


def remove_arm(service: Service, key: str, arm_key: str, *, actor: str) -> ExperimentView:
    def apply(draft: _Draft) -> None:
        arm = draft.experiment.definition.position(arm_key)
        if arm is None:
            detail = f"There is no arm `{arm_key}`. The arms are {_arm_keys(draft.experiment)}."
            raise NotFound(detail, code="unknown_arm")
        if draft.course.standing.arms[arm].state != "removed":
            draft.require("running", "paused", to="lose an arm")
            draft.course.remove_arm(arm, now=draft.journal.now)
            draft.note("arm_removed", arm=arm_key)

    return _steer(service, key, actor, apply)


def delete(service: Service, key: str, *, actor: str) -> None:
    def write(connection: Connection) -> Experiment:
        experiment = _claim(connection, key)
        if experiment.state != "archived":
            detail = "Only an archived experiment can be deleted. POST to …/archive first."
            raise Conflict(detail, code="wrong_state")
        journal = service.journal(connection, actor)
        experiments.mark_deleted(connection, experiment, now=journal.now)
        journal.add(experiment, "deleted")
        return experiment

    _commit(service, write)


def _steer(
    service: Service, key: str, actor: str, apply: Callable[[_Draft], None]
) -> ExperimentView:
    def write(connection: Connection) -> Experiment:
        before = _claim(connection, key)
        course = Course.load(before.definition, analyses.course(connection, before.id)[1])
        journal = service.journal(connection, actor)
        draft = _Draft(before, course, counts.live(connection, before.id), journal)
        apply(draft)
        if not draft.changed:
            return before
        if draft.experiment.state == "running":
            draft.course.look(now=journal.now)
        made = counts.decisions(draft.live)
        revision = revise(before, draft.experiment, draft.course, decisions=made, now=journal.now)
        store(journal, revision)
        schedule.poke(connection, [before.id], now=journal.now)
        return revision.after

    return _commit(service, write)


def _claim(connection: Connection, key: str) -> Experiment:
    """It is read again once the claim is ours, since we may have waited for another writer."""
    analyses.claim(connection, experiments.with_key(connection, key).id)
    return experiments.with_key(connection, key)


def _commit(service: Service, write: Callable[[Connection], Experiment]) -> ExperimentView:
    experiment = service.database.write(write)
    service.announce_change()
    return describe(experiment)


def _arm_keys(experiment: Experiment) -> str:
    return ", ".join(f"`{arm.key}`" for arm in experiment.definition.arms)
