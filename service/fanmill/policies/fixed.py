"""A classic A/B test: the split is what a person sets."""

from collections.abc import Sequence
from statistics import fmean
from typing import Annotated

from msgspec import Meta

from fanmill.domain.errors import Invalid
from fanmill.domain.values import MAX_ARMS, Positive
from fanmill.policies.policy import EvenSplit, Situation


class Fixed(EvenSplit, frozen=True, kw_only=True, tag="fixed"):
    """`weights` are by arm key, and equal if not given. An arm added later gets their mean."""

    weights: Annotated[dict[str, Positive], Meta(min_length=1, max_length=MAX_ARMS)] | None = None

    def check(self, arm_keys: Sequence[str], *, first_arms: int) -> None:
        if self.weights is None:
            return
        for key in self.weights:
            if key not in arm_keys:
                raise Invalid(f"`weights` names {key!r}, which is not one of {list(arm_keys)}")
        for key in arm_keys[:first_arms]:
            if key not in self.weights:
                raise Invalid(f"`weights` lacks {key!r}: give every arm a weight above 0")

    def weigh(self, situation: Situation) -> Sequence[float]:
        weights = self.weights or {}
        mean = fmean(weights.values()) if weights else 1.0
        return [weights.get(situation.standing.arms[arm].key, mean) for arm in situation.active]
