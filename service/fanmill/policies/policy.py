"""What a policy sees, and what it may answer."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from fanmill.domain.allocation import CONTROL, AllocationState, Basis
from fanmill.domain.findings import Progress
from fanmill.domain.stop import StopRules
from fanmill.domain.values import Input, Strict
from fanmill.inference import ranking
from fanmill.inference.arrays import Floats
from fanmill.inference.metric_evidence import MetricEvidence


class Phase(Strict, frozen=True):
    """A run of fresh outcomes: its number, and each arm's count and total when it began."""

    number: int
    count: tuple[float, ...]
    total: tuple[float, ...]


class PolicyContext(Struct, frozen=True, kw_only=True):
    """An experiment with two or more active arms, as a policy sees it."""

    reward: MetricEvidence
    allocation: AllocationState
    active: list[int]
    # The active arms that a guardrail has yet to clear.
    uncleared: frozenset[int]
    # ln(α·E) that arm j beats arm i, at [j, i]. From 0 up, the e-value E has reached 1/α.
    strength: Floats
    phase: Phase
    stop: StopRules

    def leader(self) -> int | None:
        return ranking.leader(self.reward.evidence, self.active)

    def may_drop(self, arm: int, *, by: int, among: Sequence[int]) -> bool:
        """Only a cleared arm drops another, and the control stays while any is not cleared."""
        return by not in self.uncleared and (arm != CONTROL or self.uncleared.isdisjoint(among))


class Verdict(Struct, frozen=True, kw_only=True):
    # In order: each dropped arm, and the arm that beat it.
    drops: tuple[tuple[int, int], ...] = ()
    winner: tuple[int, Basis] | None = None
    next_phase: bool = False


class Policy(Protocol):
    """A policy has settings but no state: the same context always gets the same answer."""

    @property
    def adaptive(self) -> bool:
        """Whether outcomes move the weights, which must then wait for guardrails and epochs."""

    @property
    def eliminates(self) -> bool:
        """Whether the policy drops arms until one is left."""

    @property
    def own_schedule(self) -> bool:
        """Whether the policy decides on a schedule of its own, which rules out a duration."""

    @property
    def own_tolerance(self) -> bool:
        """Whether `judge` applies `stop.tolerance` in place of the common rule."""

    @property
    def closed_because(self) -> str | None:
        """Why the policy takes no new arms, or None if it takes them."""

    @property
    def waits_because(self) -> str | None:
        """Why early steering is ruled out under this policy, or None if it is allowed."""

    @property
    def needs_sigma_for(self) -> str | None:
        """The setting, if any, that works only for a reward with a range or a σ."""

    def check(self, arm_keys: Sequence[str], *, first_arms: int) -> None:
        """Raise Invalid if the settings do not fit these arms."""

    def weigh(self, context: PolicyContext) -> Sequence[float]:
        """The active arms' weights in the next allocation."""

    def judge(self, context: PolicyContext) -> Verdict:
        """Called after each batch, once `stop.min_seconds` has passed."""

    def progress(self, context: PolicyContext) -> Progress:
        """The policy's own part of the status report."""

    def pulls_needed(self, context: PolicyContext, gaps: Floats) -> Floats | None:
        """For the forecast, where a schedule and not the evidence decides when rivals go.

        Given rivals' scaled gaps to the best arm, the further outcomes that each would get.
        """


class BasePolicy(Input, frozen=True, kw_only=True, tag_field="type"):
    """The base of every policy: it splits traffic evenly and never decides anything."""

    @property
    def kind(self) -> str:
        """The policy's `type`, as users write it."""
        return str(self.__struct_config__.tag)

    @property
    def adaptive(self) -> bool:
        return False

    @property
    def eliminates(self) -> bool:
        return False

    @property
    def own_schedule(self) -> bool:
        return False

    @property
    def own_tolerance(self) -> bool:
        return False

    @property
    def closed_because(self) -> str | None:
        return None

    @property
    def waits_because(self) -> str | None:
        return None

    @property
    def needs_sigma_for(self) -> str | None:
        return None

    def check(self, arm_keys: Sequence[str], *, first_arms: int) -> None:
        return None

    def weigh(self, context: PolicyContext) -> Sequence[float]:
        return [1.0] * len(context.active)

    def judge(self, context: PolicyContext) -> Verdict:
        return Verdict()

    def progress(self, context: PolicyContext) -> Progress:
        return {}

    def pulls_needed(self, context: PolicyContext, gaps: Floats) -> Floats | None:
        return None
