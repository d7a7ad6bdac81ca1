"""Which arm a test ends on. The same rules serve the duration, the budgets and the tolerances.

A test ends on its default arm unless another is shown to be better. With no default arm, or once
the reward has eliminated it, a test ends on the leader.
"""

from msgspec import Struct
from msgspec.structs import replace

from fanmill.domain.allocation import Basis
from fanmill.domain.values import Millis
from fanmill.engine.futility import all_out_of_reach, can_compare
from fanmill.engine.state import AnalysisState
from fanmill.engine.tolerance import within_tolerance
from fanmill.inference import ranking
from fanmill.inference.metric_evidence import MetricEvidence


class Ending(Struct, frozen=True):
    winner: int
    basis: Basis
    too_little_data: bool = False
    # Whether a person must decide, even without `stop.sign_off`.
    needs_person: bool = False
    # The values of `stop.by_segment` that get another arm.
    exceptions: dict[str, int] = {}


def at_limit(state: AnalysisState, basis: Basis, reward: MetricEvidence) -> Ending | None:
    """The time or a budget is up. `reward` is the evidence to go by, settled or provisional.

    None while the guardrails leave no arm to end on.
    """
    if not state.cleared:
        return None
    default, evidence = state.default_arm, reward.evidence
    candidates = state.cleared if default is None else better_than(state, default, reward)
    if default is not None and not candidates and _looks_beaten(state, default):
        candidates = [arm for arm in state.cleared if arm != default]
    leader = ranking.leader(evidence, candidates) if candidates else None
    if default is not None and candidates:
        return Ending(candidates[0] if leader is None else leader, basis)
    winner = default if default is not None else candidates[0] if leader is None else leader
    others = (arm for arm in state.active if arm != winner)
    if not any(can_compare(state, evidence, other, winner) for other in others):
        control = state.allocation.control
        if default not in (None, control) and control in state.active:
            return Ending(control, basis, too_little_data=True, needs_person=True)
        return Ending(winner, basis, too_little_data=True)
    return Ending(winner, basis) if default is None else _on_default(state, default, reward)


def with_exceptions(state: AnalysisState, ending: Ending) -> Ending:
    """Give each listed value the cleared arm, if any, that it shows to beat the winner."""
    if state.listed is None:
        return ending
    better = state.listed.better_than(ending.winner, among=state.cleared, delta=state.design.delta)
    return replace(ending, exceptions=better)


def by_policy(state: AnalysisState, winner: int, basis: Basis) -> Ending | None:
    """A policy's own schedule has ended on its leader."""
    default = state.default_arm
    if (
        default is None
        or basis == "last_arm"
        or winner in better_than(state, default, state.reward)
    ):
        return Ending(winner, basis)
    return at_limit(state, basis, state.reward)


def by_tolerance(state: AnalysisState) -> Ending | None:
    stop, reward, active = state.design.stop, state.reward, state.active
    if stop.tolerance and state.design.policy.own_tolerance:
        stop = replace(stop, tolerance=None)
    if not (stop.tolerance or stop.relative_tolerance):
        return None
    arm = arm_to_tolerate(state)
    if arm is None or not within_tolerance(reward, stop, arm, active):
        return None
    return _on_default(state, arm, reward) if arm == state.default_arm else Ending(arm, "tolerance")


def arm_to_tolerate(state: AnalysisState) -> int | None:
    """The arm that a tolerance would end on, once it is within that of every rival."""
    default, evidence = state.default_arm, state.reward.evidence
    arm = ranking.leader(evidence, state.active)
    if default is not None and arm not in (better := better_than(state, default, state.reward)):
        rivals = (rival for rival in state.active if rival != default)
        is_tied = not better and all(can_compare(state, evidence, r, default) for r in rivals)
        arm = default if is_tied else None
    return arm if arm in state.cleared else None


def early(state: AnalysisState, *, until: Millis) -> Ending | None:
    """End with no winner once none is within reach. The decisions before `until` are folded."""
    stop, default = state.design.stop, state.default_arm
    if default is None or stop.tolerance or stop.relative_tolerance:
        return None
    if not all_out_of_reach(state, default, until=until) or default not in state.cleared:
        return None
    if better_than(state, default, state.reward):
        return None
    return _on_default(state, default, state.reward)


def better_than(state: AnalysisState, default: int, reward: MetricEvidence) -> list[int]:
    """The cleared arms that are shown to beat the default arm."""
    strength = state.log_e_values_of(reward)[:, default] + reward.log_alphas[:, default]
    return [arm for arm in state.cleared if strength[arm] >= 0]


def _looks_beaten(state: AnalysisState, arm: int) -> bool:
    """Whether only a `numeric` reward's safeguards keep a cleared arm from beating this one."""
    log_e = state.unguarded_log_e_value()
    return log_e is not None and bool(
        (log_e + state.reward.log_alphas)[state.cleared, arm].max() >= 0
    )


def _on_default(state: AnalysisState, default: int, reward: MetricEvidence) -> Ending:
    """A default arm other than the control must be cleared, and under one standard error behind."""
    control = state.allocation.control
    if default == control or control not in state.active:
        return Ending(default, "no_winner")
    if default in state.cleared and reward.evidence.standard_score(default, control) > -1:
        return Ending(default, "no_winner")
    return Ending(control, "no_winner", needs_person=True)
