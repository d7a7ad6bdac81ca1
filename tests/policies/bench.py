"""Courses fed with hand-made batches."""

import numpy as np

from fanmill.domain.metrics import ExtraMetric, Guardrail, Metric
from fanmill.domain.stop import StopRules
from fanmill.inference.totals import Batch, Step, total_batch
from fanmill.policies import DEFAULT_POLICY
from fanmill.policies.course import Course
from fanmill.policies.design import Design

BINARY = Metric()


def guardrail(key="errors", margin=0.01):
    return ExtraMetric(key=key, goal="minimize", guardrail=Guardrail(margin=margin))


def design(policy=DEFAULT_POLICY, reward=BINARY, metrics=(), delta=0.05, **stop):
    rules = StopRules(**stop)
    return Design(policy=policy, reward=reward, metrics=tuple(metrics), delta=delta, stop=rules)


class Bench:
    """Stores and reloads the course after every change, as the analyser does."""

    def __init__(self, arms=2, **settings):
        self.settings = settings
        self.design = design(**settings)
        self.course = Course.start(self.design, "abcdefghij"[:arms])
        self.allocations = {1: self.standing.allocation}
        self.decisions = 0

    @property
    def standing(self):
        return self.course.standing

    @property
    def findings(self):
        return self.course.findings()

    @property
    def states(self):
        return [arm.state for arm in self.standing.arms]

    @property
    def verdict(self):
        return self.standing.conclusion and (self.standing.winner, self.standing.conclusion.basis)

    def feed(self, means, each=1000, *, metric=0, epoch=None, at=0, steer=True, publish=True):
        """`each` outcomes an arm with exactly these means, at the ends of any range."""
        definition = [self.design.reward, *self.design.metrics][metric]
        counts = np.broadcast_to(each, len(means))
        outcomes = [_outcomes(definition, *arm) for arm in zip(means, counts, strict=True)]
        size = int(counts.sum())
        batch = total_batch(
            definition,
            arms=np.repeat(np.arange(len(means)), counts),
            epochs=np.full(size, epoch or self.standing.epoch),
            times=np.full(size, at),
            outcomes=np.concatenate(outcomes),
            allocations=self.allocations,
        )
        self.course.fold(metric, batch, now=at, steer=steer)
        self.decisions += size * (metric == 0)
        return self.publish() if publish else self

    def do(self, action, *arguments):
        getattr(self.course, action)(*arguments, now=0)
        return self.publish()

    def patch(self, **settings):
        self.settings |= settings
        self.design = design(**self.settings)
        self.course = Course.load(self.design, self.course.dump())
        return self.do("look")

    def publish(self):
        self.course.publish(decisions=self.decisions)
        self.allocations.setdefault(self.standing.epoch, self.standing.allocation)
        self.course = Course.load(self.design, self.course.dump())
        return self


def _outcomes(metric, mean, count):
    if metric.type == "sub_gaussian":
        return np.full(count, float(mean))
    low, high = metric.bounds
    return np.where(np.arange(count) < round(count * (mean - low) / (high - low)), high, low) * 1.0


def batch_of(standing, pulls, outcomes):
    """A batch of the present epoch, from a source's totals."""
    _, total, squares = outcomes.tolist()
    step = Step(
        epoch=standing.epoch,
        probability=list(standing.allocation),
        decisions=pulls.tolist(),
        count=pulls.tolist(),
        total=total,
        squares=squares,
    )
    return Batch(decisions=int(pulls.sum()), first_at=0, last_at=0, steps=[step])
