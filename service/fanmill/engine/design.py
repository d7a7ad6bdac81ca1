"""All that the statistics need to know of an experiment, apart from its arms."""

from functools import partial
from math import floor
from typing import Annotated

from msgspec import UNSET, Meta

from fanmill.domain.checks import check_all, wrong
from fanmill.domain.declarations import FixedBecause, Sticky, Written
from fanmill.domain.errors import Invalid
from fanmill.domain.metrics import REWARD, ExtraMetric, ExtraMetricSpec, Metric, MetricSpec
from fanmill.domain.ramp import Ramp
from fanmill.domain.stop import StopRules
from fanmill.domain.values import DAY_MILLIS, Strict
from fanmill.policies import DEFAULT_POLICY, AnyPolicy

MAX_METRICS = 10

Metrics = Annotated[tuple[ExtraMetricSpec, ...], Meta(max_length=MAX_METRICS)]
Delta = Annotated[float, Meta(ge=1e-12, le=0.5)]


def why_not_steer_early(policy: AnyPolicy, reward: Metric) -> str | None:
    if reward.type == "sub_gaussian":
        return (
            "a sub_gaussian reward's guarantee fails if traffic moves on outcomes that are pending"
        )
    return policy.waits_because


def check_numeric_policy(policy: AnyPolicy) -> None:
    if setting := policy.needs_sigma_for:
        raise wrong(
            f"policy.{setting}",
            "this needs a reward with a range (a numeric reward has no σ)."
            " Change it, or the reward's type.",
        )


def check_clock(policy: AnyPolicy, stop: StopRules) -> None:
    if policy.own_schedule and stop.has_clock:
        rule = "duration_seconds" if stop.duration_seconds else "whole_weeks"
        raise wrong(f"stop.{rule}", "this policy has a schedule of its own. Leave this out.")


def check_design(design: "Design") -> None:
    """Also for a design as it was written, which has the same fields."""

    def check_policy() -> None:
        if design.reward.type == "numeric":
            check_numeric_policy(design.policy)

    def check_steering() -> None:
        if design.steer_early and (reason := why_not_steer_early(design.policy, design.reward)):
            raise Invalid.at("steer_early", f"cannot be set, because {reason}. Leave it out.")

    check_all(check_policy, check_steering, lambda: check_clock(design.policy, design.stop))


def metrics_by_path(design: "Design") -> dict[str, Metric]:
    return {"reward": design.reward} | {f"metrics[{n}]": m for n, m in enumerate(design.metrics)}


def check_history(design: "Design", *, kept_days: float) -> None:
    """An event covariate is read when its outcome settles, so the log must last until then."""

    def check(path: str, metric: Metric, days: float | None) -> None:
        most = max(kept_days - metric.wait_millis / DAY_MILLIS, 0)
        if days and days > most:
            raise Invalid.at(
                path,
                f"expected at most {floor(10 * most) / 10:g}, as the event log keeps"
                f" {kept_days:g} days.",
            )

    check_all(
        *(
            partial(check, f"{name}.covariates[{n}].days", metric, one.days)
            for name, metric in metrics_by_path(design).items()
            for n, one in enumerate(metric.covariates)
        )
    )


class Design(Strict, frozen=True, kw_only=True):
    policy: Annotated[
        AnyPolicy,
        Written(default=DEFAULT_POLICY),
        FixedBecause("the guarantee holds only for a policy chosen before any data is seen"),
    ]
    """How traffic is split among the arms. A `fixed` policy's `weights` may change."""
    reward: Annotated[
        Metric,
        Written(MetricSpec, default=MetricSpec()),
        FixedBecause("the evidence so far measures the present definition"),
    ]
    """The metric that decides the experiment."""
    metrics: Annotated[
        tuple[ExtraMetric, ...],
        Written(Metrics),
        FixedBecause("they share the error rate, and earlier decisions have no outcome on them"),
    ] = ()
    """Further metrics, which are reported beside the reward and may be guardrails."""
    delta: Annotated[
        float,
        Written(Delta),
        FixedBecause("the error rate holds only if it is set before any data is seen"),
    ] = 0.05
    """The error rate that you accept: 0.05 for 95% confidence."""
    stop: StopRules = StopRules()
    """The rules that end the experiment, or delay its end."""
    ramp: Ramp | None = None
    """Raises `traffic` by itself while no guardrail objects. Setting `traffic` ends the ramp."""
    steer_early: Annotated[bool, Written(default=UNSET), Sticky()] = False
    """Whether to hold back an arm that looks worse while windows are still open. It is on unless
    the policy or the reward rules it out."""

    def __post_init__(self) -> None:
        check_design(self)

    @property
    def all_metrics(self) -> tuple[Metric, ...]:
        """The reward and the further metrics, in the order of their numbers."""
        return (self.reward, *self.metrics)

    def metric(self, number: int) -> Metric:
        return self.reward if number == REWARD else self.metrics[number - 1]

    def metric_key(self, number: int) -> str | None:
        return None if number == REWARD else self.metrics[number - 1].key
