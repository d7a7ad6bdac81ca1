"""All that the statistics need to know of an experiment, apart from its arms."""

from msgspec import Struct

from fanmill.domain.metrics import ExtraMetric, Metric
from fanmill.domain.stop import StopRules
from fanmill.policies import AnyPolicy


class Design(Struct, frozen=True, kw_only=True):
    policy: AnyPolicy
    reward: Metric
    metrics: tuple[ExtraMetric, ...] = ()
    delta: float = 0.05
    stop: StopRules = StopRules()
