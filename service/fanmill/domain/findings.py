"""What the folded batches show. Figures are in the metric's own units and sign, never NaN."""

from collections.abc import Collection
from typing import Literal

from msgspec import field, structs

from fanmill.domain.ramp import Step
from fanmill.domain.timeline import Timeline
from fanmill.domain.values import Interval, Strict


class Comparison(Strict, frozen=True, kw_only=True):
    """One arm less another, over the epochs in which both were served."""

    difference: float | None
    """The estimated difference between the means, in the metric's units."""
    interval: Interval | None
    """The difference's interval, which holds however often you look. Null until there is
    evidence."""
    lift: float | None
    """The difference over the size of the other arm's mean. Null while that mean may be 0."""
    lift_interval: Interval | None
    """The lift's interval. Null where the lift is."""


class Figures(Strict, frozen=True, kw_only=True):
    """One arm on one metric. `settled` leaves out the folded decisions with no outcome."""

    folded: int
    settled: int
    mean: float | None
    interval: Interval | None
    versus_control: Comparison | None


class EarlyComparison(Strict, frozen=True, kw_only=True):
    """One arm less the control, as if every open window ended now. It proves nothing."""

    difference: float
    """The estimated difference between the means, in the metric's units."""
    lift: float | None
    """The difference over the size of the control's mean. Null while that mean is 0."""


class Clipped(Strict, frozen=True, kw_only=True):
    """A decision's outcome, and what it is `counted` as. `events` is 1 except under `per_event`."""

    decision: int
    arm: int
    events: int
    value: float
    counted: float

    def counting_as(self, counted: float) -> "Clipped":
        return structs.replace(self, counted=counted)


class Disagreement(Strict, frozen=True, kw_only=True):
    """Units with this value of an attribute are shown to do worse on `arm` than on the control."""

    attribute: str
    value: str
    arm: int

    def without(self, attribute: str, values: Collection[str]) -> "Disagreement":
        """With a stand-in for the value, if it is one of these erased values."""
        is_erased = self.attribute == attribute and self.value in values
        return structs.replace(self, value="(erased)") if is_erased else self


Doubt = Literal["sample_ratio_mismatch", "sigma_too_small", "segments_disagree"]
GuardrailState = Literal["cleared", "pending", "harmful"]


class MetricFindings(Strict, frozen=True, kw_only=True):
    arms: tuple[Figures, ...]
    # By arm; None for a metric that is no guardrail.
    guardrail: tuple[GuardrailState, ...] | None = None
    sample_ratio_mismatch: bool = False
    # The outcomes' standard deviation, where it is clearly above the declared `sigma`.
    excess_sigma: float | None = None
    # The early comparisons by arm, while outcomes are pending or if some were at the end.
    early: tuple[EarlyComparison | None, ...] | None = None
    # The arms that the provisional evidence shows to harm this guardrail.
    at_risk: tuple[int, ...] = ()
    # The share of the variance that covariates have removed, once they are in use.
    variance_reduction: float | None = None
    # Whether this is a guardrail whose event has never reached the installation.
    unheard: bool = False
    # The absurd values of a `numeric` metric.
    clipped: tuple[Clipped, ...] = ()
    # For a `numeric` metric, by arm: how much of the warm-up beside the control is done, up to 1.
    warm_up: tuple[float, ...] | None = None
    # Under `per_event`, by arm: the number of folded events.
    events: tuple[int, ...] | None = None


class Confidence(Strict, frozen=True, kw_only=True):
    status: Literal["confident", "within_tolerance", "collecting"]
    """`confident` once `reached` meets `target`, and otherwise `within_tolerance` or
    `collecting`."""
    reached: float
    """1 less the largest p-value among the leader's rivals. It is 0 until `stop.min_seconds` has
    passed, and when people or guardrails have taken out every rival."""
    target: float
    """1 less `delta`."""


class Forecast(Strict, frozen=True, kw_only=True):
    """How much longer the experiment will take.

    `decisions` is a rough range of further folded decisions, until the experiment concludes or,
    under a policy that never does, until it is confident. Where the arms look `tied`, setting
    `tolerance` would end the experiment soon.
    """

    outlook: Literal["too_early", "separating", "tied"]
    decisions: tuple[int, int] | None = None
    tolerance: float | None = None


Progress = dict[str, int | float | str | None]


class Margin(Strict, frozen=True, kw_only=True):
    """One arm less the rival that it is least sure to beat."""

    over: int
    difference: float
    interval: Interval
    # The lead in standard errors. Earlier releases stored none.
    standard_score: float | None = None


class ListedValue(Strict, frozen=True, kw_only=True):
    """A value of `stop.by_segment`, and how many of the folded decisions had it."""

    value: str
    folded: int


class Findings(Strict, frozen=True, kw_only=True):
    """Arms are given by their position in the experiment."""

    folded: int
    leader: int | None
    confidence: Confidence
    p_values: tuple[float | None, ...]
    # The reward first, then the further metrics.
    metrics: tuple[MetricFindings, ...]
    progress: Progress
    # The keys of the guardrails that an elimination or a conclusion is waiting for.
    waiting_for: tuple[str, ...] = ()
    # Whether eliminations and conclusions are still waiting for `stop.min_seconds`.
    before_min_seconds: bool = field(name="held", default=False)
    forecast: Forecast | None = None
    # An estimate of the reward gained (saved, under `minimize`) over an even split so far.
    gain: float | None = None
    # The leader by the provisional evidence, where there is any.
    early_leader: int | None = None
    # The early leader's least lead over a rival, in standard errors.
    early_standard_score: float | None = None
    # The leader's margin over the arms that were never eliminated.
    margin: Margin | None = None
    timeline: Timeline = Timeline()
    step: Step | None = None
    # Whether this is a safe release that may not ship until its last step has been tried.
    awaits_last_step: bool = False
    by_segment: tuple[ListedValue, ...] = ()
    # Why the arm that is proposed, or else the leader, may not ship by itself.
    doubts: tuple[Doubt, ...] = ()
    # The segments that do worse on that arm.
    disagreements: tuple[Disagreement, ...] = ()


class SegmentValue(Strict, frozen=True, kw_only=True):
    """The arms among the units that had one value of an attribute."""

    value: str | None
    decisions: int
    arms: tuple[Figures, ...]


class SegmentFindings(Strict, frozen=True, kw_only=True):
    """The commonest values, and `other`: the rest, with the units that had no value."""

    values: tuple[SegmentValue, ...]
    other: SegmentValue | None
