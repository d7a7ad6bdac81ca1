"""All that the statistics need to know of an experiment, apart from its arms."""

from fanmill.domain.metrics import REWARD, ExtraMetric, Metric
from fanmill.domain.stop import StopRules
from fanmill.domain.values import Strict
from fanmill.policies import AnyPolicy


class Design(Strict, frozen=True, kw_only=True):
    policy: AnyPolicy
    reward: Metric
    metrics: tuple[ExtraMetric, ...] = ()
    delta: float = 0.05
    stop: StopRules = StopRules()

    def metric(self, number: int) -> Metric:
        return self.reward if number == REWARD else self.metrics[number - 1]

    def metric_key(self, number: int) -> str | None:
        return None if number == REWARD else self.metrics[number - 1].key
