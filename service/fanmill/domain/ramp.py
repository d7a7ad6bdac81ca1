"""A ramp: `traffic` that rises by itself, a step at a time."""

from bisect import bisect_right
from itertools import pairwise
from typing import Annotated, Literal

from msgspec import Meta, Struct

from fanmill.domain.checks import wrong
from fanmill.domain.stop import Duration
from fanmill.domain.values import Input, Millis, Strict

# Each active arm needs this many decisions in a step before the next is taken.
STEP_DECISIONS = 100
MAX_STEPS = 20

Steps = Annotated[
    tuple[Annotated[float, Meta(gt=0, le=1)], ...], Meta(min_length=1, max_length=MAX_STEPS)
]
Wait = Literal["start", "resume", "time", "decisions", "guardrail", "doubt", "sign_off"]


class Ramp(Input, frozen=True, kw_only=True):
    """The steps by which `traffic` rises."""

    steps: Steps
    """The `traffic` at each step, rising, such as `[0.02, 0.2, 1]`. The arms share it."""
    step_seconds: Duration = 86400.0
    """The least time that a step lasts, not counting pauses."""

    def __post_init__(self) -> None:
        for number, (before, step) in enumerate(pairwise(self.steps), start=1):
            if step <= before:
                words = "the steps must rise, so expected more than the step before, {}."
                raise wrong(f"steps[{number}]", words, before)

    @property
    def step_millis(self) -> Millis:
        return round(self.step_seconds * 1000)

    def number_of(self, traffic: float) -> int:
        """The step that this traffic has reached, counted from 1."""
        return max(bisect_right(self.steps, traffic), 1)

    def after(self, traffic: float) -> float | None:
        """The next step's traffic, or None at the last step."""
        return next((step for step in self.steps if step > traffic), None)


class Exposure(Struct, frozen=True, kw_only=True):
    """The `share` of all traffic that gets the variant `arm`."""

    arm: str
    share: float


class Step(Strict, frozen=True, kw_only=True):
    """The step that a ramp is at."""

    traffic: float
    # None for a run's first step, which begins when the code has shipped. See `Timeline.began`.
    began: Millis | None = None
    # By arm: the decisions that had been made before the step.
    decisions_before: tuple[int, ...] = ()
