"""A classic A/B test: the split is what a person sets."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Annotated

from msgspec import Meta

from fanmill.domain.checks import check_each, wrong
from fanmill.domain.values import MAX_ARMS, Positive
from fanmill.policies.policy import BasePolicy, PolicyContext


class Fixed(BasePolicy, frozen=True, kw_only=True, tag="fixed"):
    """The split never moves by itself, and no arm is dropped."""

    weights: Annotated[dict[str, Positive], Meta(min_length=1, max_length=MAX_ARMS)] | None = None
    """Each arm's weight, by its key. Equal unless set. An arm added later gets their mean."""

    def check(self, arm_keys: Sequence[str], *, first_arms: int) -> None:
        if (weights := self.weights) is None:
            return

        def check_arm(key: str) -> None:
            if key not in arm_keys:
                words = "`weights` names {}, which is not one of {}."
                raise wrong(f"policy.weights.{key}", words, repr(key), str(list(arm_keys)))
            if key not in weights:
                words = "give every arm a weight above 0 (`weights` lacks {})."
                raise wrong(f"policy.weights.{key}", words, repr(key))

        check_each((*weights, *arm_keys[:first_arms]), check_arm)

    def weights_of(self, arm_keys: Iterable[str]) -> dict[str, float]:
        given = self.weights or {}
        mean = fmean(given.values()) if given else 1.0
        return {key: given.get(key, mean) for key in arm_keys}

    def weigh(self, context: PolicyContext) -> Sequence[float]:
        keys = (context.allocation.arms[arm].key for arm in context.active)
        return list(self.weights_of(keys).values())
