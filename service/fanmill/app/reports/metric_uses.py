"""The experiments that use the shared metrics."""

from collections import Counter

from msgspec import Struct
from sqlalchemy import Connection

from fanmill.app.call import Call
from fanmill.app.reports.effects import MeasuredEffect, effects
from fanmill.domain.metrics import REWARD
from fanmill.engine.experiment import Experiment
from fanmill.engine.marks import shared_in, shared_reward


class EffectList(Struct, frozen=True, kw_only=True):
    effects: list[MeasuredEffect]
    """The effect on the metric of each experiment that has a copy of it, the newest first."""
    next_cursor: None = None
    """Always null: there is only one page."""


def counts(call: Call) -> Counter[str]:
    """How many of the caller's experiments use each shared metric."""
    readable = call.readable(call.service.catalog.refresh())
    return Counter(name for one in readable for name in shared_in(one.spec))


def list_effects(call: Call, name: str) -> EffectList:
    def pick(test: Experiment) -> tuple[int, str]:
        if shared_reward(test.spec) == name:
            return REWARD, name
        return 1 + [metric.key for metric in test.definition.metrics].index(name), name

    def read(connection: Connection) -> EffectList:
        # Read with the findings, since a draft's metrics may change at any time.
        newest = call.readable(call.service.catalog.sync(connection))[::-1]
        tests = [one for one in newest if name in shared_in(one.spec)]
        return EffectList(effects=effects(connection, tests, pick))

    return call.service.database.read(read)
