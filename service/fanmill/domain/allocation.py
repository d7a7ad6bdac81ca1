"""Which of an experiment's arms are in, their probabilities, and any verdict."""

from typing import Literal

from msgspec import field

from fanmill.domain.findings import Comparison
from fanmill.domain.values import Millis, Strict

State = Literal["draft", "running", "paused", "concluded", "archived"]
ArmState = Literal["active", "eliminated", "removed", "retired"]
Basis = Literal["last_arm", "tolerance", "committed", "budget", "duration", "no_winner", "manual"]

CONTROL = 0


class Elimination(Strict, frozen=True, kw_only=True):
    """Why an arm was dropped, with the evidence as it stood at that moment."""

    at: Millis
    by: int
    decisions: int
    # The key of the guardrail that caused the elimination, if any. `by` is then the control or,
    # once that is out, the first of the other arms.
    metric: str | None = None
    p_value: float
    # The dropped arm less the arm that beat it.
    comparison: Comparison


class Conclusion(Strict, frozen=True, kw_only=True, omit_defaults=True):
    basis: Basis
    at: Millis
    decisions: int
    note: str | None = None
    # Whether a person accepted a proposal.
    signed_off: bool = False
    # Whether the time was up before the arms could be compared.
    too_little_data: bool = False
    # The values of an attribute that get another arm than the winner.
    exceptions: dict[str, int] = field(default_factory=dict)
    # Those of the values whose arm a person picked, which the evidence does not vouch for.
    set_by_hand: tuple[str, ...] = ()


class Proposal(Strict, frozen=True, kw_only=True, omit_defaults=True):
    """A conclusion that waits for a person's sign-off."""

    winner: int
    basis: Basis
    at: Millis
    decisions: int
    too_little_data: bool = False
    exceptions: dict[str, int] = field(default_factory=dict)

    def accepted(self, *, at: Millis) -> Conclusion:
        return Conclusion(
            basis=self.basis,
            at=at,
            decisions=self.decisions,
            signed_off=True,
            too_little_data=self.too_little_data,
            exceptions=self.exceptions,
        )


class Hold(Strict, frozen=True, kw_only=True):
    """Since `at`, an arm has looked worse than arm `by`: on guardrail `metric`, or the reward."""

    at: Millis
    by: int
    metric: str | None = None


class Milestone(Strict, frozen=True, kw_only=True):
    at: Millis
    decisions: int


class ArmStatus(Strict, frozen=True, kw_only=True):
    key: str
    state: ArmState = "active"
    first_epoch: int = 1
    elimination: Elimination | None = None
    held_back: Hold | None = None
    # How many decisions had been made when the arm was last held back or released.
    hold_changed: int | None = None


class AllocationState(Strict, frozen=True, kw_only=True, omit_defaults=True):
    """The arms' states and probabilities. An arm never changes position. Epochs count from 1."""

    arms: tuple[ArmStatus, ...]
    epoch: int
    probabilities: tuple[float, ...] = field(name="allocation")
    winner: int | None = None
    conclusion: Conclusion | None = None
    proposal: Proposal | None = None
    # When the confidence first reached its target, if the experiment went on after that.
    target_reached: Milestone | None = None
    # The arm that has taken the place of a removed control.
    stand_in: int | None = None

    @property
    def active(self) -> list[int]:
        return [index for index, arm in enumerate(self.arms) if arm.state == "active"]

    @property
    def candidates(self) -> list[int]:
        """The arms that may be shown best: those not taken out by a person or a guardrail."""
        return [
            index
            for index, arm in enumerate(self.arms)
            if arm.state != "removed" and not (arm.elimination and arm.elimination.metric)
        ]

    @property
    def control(self) -> int:
        """The first arm or, once a person has removed it, the arm that stands in for it.

        Like the first arm, a stand-in stays the control when it loses. One that is removed or
        harmful gives way to the first arm that is still in.
        """
        if self.arms[CONTROL].state != "removed":
            return CONTROL
        if self.stand_in is not None and self.stand_in in self.candidates:
            return self.stand_in
        return next(n for n, arm in enumerate(self.arms) if arm.state in ("active", "retired"))
