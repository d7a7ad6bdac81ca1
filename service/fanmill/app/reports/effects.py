"""Each test's effect on one metric, for the pages that set many tests side by side.

Only the stored findings are read, and no report is built, so that thousands of tests are quick.
"""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct, structs
from sqlalchemy import Connection

from fanmill.app.reports import claims, quoting
from fanmill.domain.allocation import CONTROL, State
from fanmill.domain.findings import Comparison, Findings
from fanmill.domain.metrics import REWARD, Goal, MetricType
from fanmill.domain.values import Interval, to_datetime
from fanmill.domain.verdict import Result
from fanmill.engine.experiment import Experiment
from fanmill.inference.shrinkage import shrunk_share
from fanmill.storage.state import evidence


class MeasuredEffect(Struct, frozen=True, kw_only=True):
    """One test's variant against its control, on one metric."""

    experiment: str
    """The experiment's key."""
    state: State
    """The experiment's state."""
    result: Result | None
    """How the experiment ended. Null until then."""
    shipped: bool = False
    """Whether it is `flat` as a release that ended on its new arm."""
    started_at: datetime | None
    """When enrolment began or will begin. Null for a draft."""
    ended_at: datetime | None
    """When the experiment ended."""
    metric: str
    """The metric's name if it is shared or a further metric, and otherwise the reward's event."""
    is_reward: bool
    """Whether the metric decides this experiment."""
    type: MetricType
    """The metric's type in this experiment."""
    goal: Goal
    """Whether higher or lower outcomes are better."""
    arm: str | None = None
    """The variant that the test ended on, or else its best on the reward. Null until one can be
    compared with the control."""
    difference: float | None = None
    """The variant less the control, in the metric's own units."""
    interval: Interval | None = None
    """The interval of the difference."""
    lift: float | None = None
    """The difference as a share of the control's mean. Null while that mean may be 0."""
    lift_interval: Interval | None = None
    """The interval of the lift."""
    shrunk_lift: float | None = None
    """For the reward of a test that was won: the lift to quote, as in its report."""
    in_doubt: bool = False
    """Whether `sample_ratio_mismatch` or `sigma_too_small` puts the figures in doubt."""


# Gives the number of the metric that is wanted of an experiment, and the name to show for it.
Picker = Callable[[Experiment], tuple[int, str]]


def effects(
    connection: Connection, tests: Sequence[Experiment], pick: Picker
) -> list[MeasuredEffect]:
    """A test whose findings only a newer release can read is listed with no figures."""
    stored = evidence.findings_of(connection, [one.id for one in tests])
    return [_effect(one, stored.get(one.id), *pick(one)) for one in tests]


def _effect(test: Experiment, findings: Findings | None, number: int, name: str) -> MeasuredEffect:
    return MeasuredEffect(
        experiment=test.key,
        state=test.state,
        result=test.result,
        shipped=test.has_shipped,
        started_at=None if test.state == "draft" else to_datetime(test.started_at),
        ended_at=None if test.ended_at is None else to_datetime(test.ended_at),
        metric=name,
        is_reward=number == REWARD,
        type=test.definition.metric(number).type,
        goal=test.definition.metric(number).goal,
        **_figures(test, findings, number) if findings and test.state != "draft" else {},
    )


def _figures(test: Experiment, findings: Findings, number: int) -> dict[str, Any]:
    arm = _variant(test, findings)
    if arm is None or (found := _comparison(findings, number, arm)) is None:
        return {}
    # A segment that disagrees leaves the overall figures sound. The other doubts do not.
    in_doubt = bool(set(findings.doubts) - {"segments_disagree"})
    is_win = number == REWARD and test.result == "won" and not in_doubt
    is_shown = is_win and claims.favours(found.interval, test.definition.reward.goal)
    kept = shrunk_share(found, test.definition.stop) if is_shown else None
    return structs.asdict(found) | {
        "arm": test.arm_key(arm),
        "shrunk_lift": kept and found.lift and kept * found.lift,
        "in_doubt": in_doubt or findings.metrics[number].sample_ratio_mismatch,
    }


def _variant(test: Experiment, findings: Findings) -> int | None:
    if test.allocation.winner not in (None, CONTROL):
        return test.allocation.winner
    sign = 1 if test.definition.reward.goal == "maximize" else -1
    # An arm may have been added between the reading of the experiment and of its findings.
    variants = range(1, min(len(test.definition.arms), len(findings.metrics[REWARD].arms)))
    gains = {
        arm: sign * found.difference
        for arm in variants
        if (found := _comparison(findings, REWARD, arm)) and found.difference is not None
    }
    return max(gains, key=gains.__getitem__, default=None)


def _comparison(findings: Findings, number: int, arm: int) -> Comparison | None:
    arms = findings.metrics[number].arms
    is_scant = any(claims.too_few_settled(arms, one) for one in (arm, CONTROL))
    found = arms[arm].versus_control
    return quoting.quotable(found) if found and not is_scant else None
