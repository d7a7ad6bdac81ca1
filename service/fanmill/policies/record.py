"""All that is known of one experiment's course, and the format in which it is stored."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from msgspec import Struct, msgpack

from fanmill.domain.metrics import REWARD
from fanmill.domain.standing import ArmStanding, Standing
from fanmill.domain.values import Millis
from fanmill.inference.arrays import Floats, Packed, pack, padded, unpack
from fanmill.inference.ledger import Ledger, StoredLedger
from fanmill.inference.totals import Batch, Step
from fanmill.policies.design import Design
from fanmill.policies.guardrails import Guard
from fanmill.policies.policy import Phase, Situation


class Marks(Struct, kw_only=True):
    """The small, plain part of the record."""

    standing: Standing
    first_arms: int
    phase: Phase
    # The times of the earliest and the latest folded decision.
    span: tuple[Millis, Millis] | None = None
    # How many decisions came before the present epoch.
    epoch_began: int = 0
    # Whether the policy has made its first move.
    moved: bool = False
    # Why the allocation may be out of date: the policy has looked, or the arms have changed.
    due: Literal["look", "change"] | None = None
    # As they stood at the conclusion.
    leader: int | None = None
    within_tolerance: bool = False


class _Stored(Struct, frozen=True, kw_only=True):
    """MessagePack. A later release may add fields with defaults, or read a higher version too."""

    version: Literal[1]
    marks: Marks
    ledgers: list[StoredLedger]
    cleared: list[list[int]]
    peak: Packed
    surplus: Packed


class Record:
    def __init__(self, design: Design, marks: Marks) -> None:
        self.design = design
        self.marks = marks
        arms = marks.first_arms
        self.ledgers = [Ledger(design.reward, arms=arms, delta=design.delta, all_pairs=True)]
        self.guards: dict[int, Guard] = {}
        guardrails = sum(metric.guardrail is not None for metric in design.metrics)
        for number, metric in enumerate(design.metrics, start=1):
            delta = design.delta / guardrails if metric.guardrail else design.delta
            ledger = Ledger(metric, arms=arms, delta=delta, all_pairs=False)
            self.ledgers.append(ledger)
            if metric.guardrail:
                self.guards[number] = Guard(metric.key, metric.guardrail.margin, ledger)
        self.reward = self.ledgers[REWARD]
        # The largest ln E at any look, that arm j beats arm i, at [j, i].
        self.peak: Floats = np.zeros((arms, arms))
        # By arm: the outcomes that it was due beyond those of an even split.
        self.surplus: Floats = np.zeros(arms)
        self._proof: Floats | None = None
        self.stand(marks.standing)

    @classmethod
    def start(cls, design: Design, arm_keys: Sequence[str]) -> "Record":
        zeros = (0.0,) * len(arm_keys)
        arms = tuple(ArmStanding(key=key) for key in arm_keys)
        standing = Standing(arms=arms, epoch=1, allocation=zeros)
        marks = Marks(standing=standing, first_arms=len(arms), phase=Phase(1, zeros, zeros))
        return cls(design, marks)

    @classmethod
    def load(cls, design: Design, data: bytes) -> "Record":
        stored = msgpack.decode(data, type=_Stored)
        record = cls(design, stored.marks)
        for ledger, account in zip(record.ledgers, stored.ledgers, strict=True):
            ledger.restore(account)
        for guard, within in zip(record.guards.values(), stored.cleared, strict=True):
            guard.within = set(within)
        record.peak, record.surplus = unpack(stored.peak), unpack(stored.surplus)
        return record

    def dump(self) -> bytes:
        return msgpack.encode(
            _Stored(
                version=1,
                marks=self.marks,
                ledgers=[ledger.store() for ledger in self.ledgers],
                cleared=[sorted(guard.within) for guard in self.guards.values()],
                peak=pack(self.peak),
                surplus=pack(self.surplus),
            )
        )

    def stand(self, standing: Standing) -> None:
        """Take a new standing, and keep at hand what every look needs of it."""
        self.marks.standing = standing
        self.active = standing.active
        barred = np.full(len(standing.arms), -np.inf)
        barred[self.active] = 0
        self._barred = barred[:, None] + barred
        np.fill_diagonal(self._barred, -np.inf)
        self._proof = None

    def grow(self, arms: int) -> None:
        for ledger in self.ledgers:
            ledger.evidence.grow(arms)
        self.peak = padded(padded(self.peak, arms, axis=0), arms, axis=1)
        self.surplus = padded(self.surplus, arms, axis=0)

    def add(self, metric: int, batch: Batch) -> None:
        for step in batch.steps:
            self.ledgers[metric].add(step, self.active)
        if metric == REWARD:
            first, last = self.marks.span or (batch.first_at, batch.last_at)
            self.marks.span = min(first, batch.first_at), max(last, batch.last_at)
            for step in batch.steps:
                self._count_surplus(step)
            self._proof = None
        elif metric in self.guards:
            self.guards[metric].clear(self.active)

    def _count_surplus(self, step: Step) -> None:
        probability, arms = step.probability, self.marks.standing.arms
        if min(probability) == max(probability):
            return
        # An even split would have dropped what a person removed, but nothing else.
        kept = [arm for arm in range(len(probability)) if arms[arm].state != "removed"]
        if served := sum(probability[arm] for arm in kept):
            outcomes = sum(step.count)
            for arm in kept:
                self.surplus[arm] += outcomes * (probability[arm] / served - 1 / len(kept))

    @property
    def held(self) -> bool:
        least, span = self.design.stop.min_seconds, self.marks.span
        return least is not None and (span is None or span[1] - span[0] < least * 1000)

    def uncleared(self, active: Sequence[int]) -> frozenset[int]:
        if not self.guards:
            return frozenset()
        return frozenset(arm for guard in self.guards.values() for arm in guard.pending(active))

    def log_evidence(self) -> Floats:
        """ln E that arm j beats arm i, at [j, i]; −∞ unless they are two active arms."""
        if self._proof is None:
            evidence = self.reward.evidence
            self._proof = evidence.log_evidence_of_all().take(evidence.sides.slot) + self._barred
        return self._proof

    def situation(self) -> Situation:
        active = self.active
        return Situation(
            reward=self.reward,
            standing=self.marks.standing,
            active=active,
            uncleared=self.uncleared(active),
            proof=self.log_evidence() + self.reward.budgets,
            phase=self.marks.phase,
            stop=self.design.stop,
        )
