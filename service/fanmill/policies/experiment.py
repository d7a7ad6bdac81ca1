"""An experiment as a whole: its definition, and where it stands."""

from msgspec import Struct

from fanmill.domain.arms import Arm
from fanmill.domain.metrics import REWARD, Metric
from fanmill.domain.standing import Standing, State
from fanmill.domain.values import Millis
from fanmill.policies.design import Design


class Definition(Design, frozen=True, kw_only=True):
    """What its owners decided, with every default filled in. `arms` holds all ever entered."""

    key: str
    description: str
    arms: tuple[Arm, ...]
    segments: tuple[str, ...]
    traffic: float

    def metric(self, number: int) -> Metric:
        return self.reward if number == REWARD else self.metrics[number - 1]

    def metric_key(self, number: int) -> str | None:
        return None if number == REWARD else self.metrics[number - 1].key

    def position(self, arm_key: str) -> int | None:
        return next((index for index, arm in enumerate(self.arms) if arm.key == arm_key), None)


class Experiment(Struct, frozen=True, kw_only=True):
    """All that a worker needs in order to serve it."""

    id: int
    salt: str
    state: State
    created_at: Millis
    definition: Definition
    standing: Standing

    @property
    def key(self) -> str:
        return self.definition.key

    @property
    def ended(self) -> bool:
        return self.state in ("concluded", "archived")

    def arm_key(self, arm: int | None) -> str | None:
        return None if arm is None else self.definition.arms[arm].key
