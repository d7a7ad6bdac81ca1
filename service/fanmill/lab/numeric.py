"""The distribution of a `numeric` reward, which plans and simulations need to be told."""

from math import exp, log, sqrt
from statistics import NormalDist
from typing import Annotated

from msgspec import Meta

from fanmill.domain.checks import wrong
from fanmill.domain.metrics import SMALLEST_SCALE
from fanmill.domain.values import MAX_MAGNITUDE, Input
from fanmill.inference.numeric_evidence import WARM_UP_OUTCOMES

# The standard deviation of an amount's logarithm, unless `sd` sets it.
USUAL_SKEW = 1.0


class NumericShape(Input, frozen=True, kw_only=True):
    """The reward is `numeric` where `sd` or `buyers` is given. Both describe the control."""

    sd: Annotated[float, Meta(ge=SMALLEST_SCALE, le=MAX_MAGNITUDE)] | None = None
    """For a `numeric` reward: the standard deviation of the control's outcomes, with zeros."""
    buyers: Annotated[float, Meta(ge=1e-6, le=1)] | None = None
    """For a `numeric` reward: the share of the control's units that spend a lognormal amount.

    A better arm is taken to have more buyers.
    """
    variance_reduction: Annotated[float, Meta(ge=0, le=0.99)] = 0.0
    """The share of variance that covariates remove: their correlation with the outcome, squared."""

    @property
    def numeric(self) -> bool:
        return bool(self.sd or self.buyers)

    @property
    def warm_up(self) -> float:
        """The decisions before there is any evidence."""
        return WARM_UP_OUTCOMES / (self.buyers or 1) if self.numeric else 0

    def large_share(self, control: float) -> float:
        """About how many of the outcomes lie over a standard deviation from their mean."""
        if not self.buyers or self.buyers > 1 / 2:
            return 1 / 3
        skew, least = self.skew(control), control + self.deviation(control, control)
        if not skew:
            return self.buyers
        return self.buyers * NormalDist().cdf(log(control / self.buyers / least) / skew - skew / 2)

    def check_shape(self, control: float, *others: float) -> None:
        """Raise Invalid unless arms of this shape can have these means."""
        if self.variance_reduction and not self.numeric:
            words = "this is for a numeric reward (give `sd` or `buyers`)."
            raise wrong("variance_reduction", words)
        if not self.buyers:
            return
        if control < SMALLEST_SCALE or min(others) < 0:
            raise wrong("buyers", "with these, a mean is the amount per unit, and must be above 0.")
        if self.buyers * max(others) > control:
            raise wrong(
                "buyers",
                "a better arm is taken to have more, and here that would be over all of its"
                " units. Give only the standard deviation (`sd` alone).",
            )
        least = control * sqrt(1 / self.buyers - 1)
        if self.sd and self.sd < least:
            words = "it counts those who buy nothing too, so it is over {}."
            raise wrong("sd", words, float(f"{least:.3g}"))

    def skew(self, control: float) -> float:
        """The standard deviation of an amount's logarithm, given the control's mean."""
        if not (self.sd and self.buyers):
            return USUAL_SKEW
        return sqrt(max(log(self.buyers * (1 + (self.sd / control) ** 2)), 0))

    def deviation(self, control: float, mean: float) -> float:
        """The standard deviation in an arm with this mean, before covariates."""
        if not self.buyers:
            return self.sd or 0.0
        squares = mean * control / self.buyers * exp(self.skew(control) ** 2)
        return max(sqrt(max(squares - mean * mean, 0)), SMALLEST_SCALE)
