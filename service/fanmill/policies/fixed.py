"""A classic A/B test: the split is what a person sets."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Annotated

from msgspec import Meta

from fanmill.domain.errors import Invalid
from fanmill.domain.values import MAX_ARMS, Positive
from fanmill.policies.policy import BasePolicy, PolicyContext


class Fixed(BasePolicy, frozen=True, kw_only=True, tag="fixed"):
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

    def weights_of(self, arm_keys: Iterable[str]) -> dict[str, float]:
        given = self.weights or {}
        mean = fmean(given.values()) if given else 1.0
        return {key: given.get(key, mean) for key in arm_keys}

    def weigh(self, context: PolicyContext) -> Sequence[float]:
        keys = (context.allocation.arms[arm].key for arm in context.active)
        return list(self.weights_of(keys).values())
