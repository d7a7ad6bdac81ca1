"""An experiment's course from its first batch to its verdict, live or in the lab."""

from collections.abc import Sequence
from math import isclose

import numpy as np
from msgspec.structs import replace

from fanmill.domain.errors import Conflict
from fanmill.domain.findings import Findings
from fanmill.domain.standing import (
    CONTROL,
    ArmStanding,
    ArmState,
    Basis,
    Conclusion,
    Elimination,
    Standing,
)
from fanmill.domain.values import MAX_ARMS, Millis
from fanmill.inference import ranking
from fanmill.inference.totals import Batch
from fanmill.policies import Policy
from fanmill.policies.design import Design
from fanmill.policies.guardrails import Guard, p_value
from fanmill.policies.policy import Phase
from fanmill.policies.record import Record
from fanmill.policies.report import confident, report
from fanmill.policies.tolerance import within_tolerance

EPOCH_DECISIONS_PER_ARM = 50
# No active arm's probability rounds to 0, which would read as not being served.
LEAST_WEIGHT = 1e-12


class Course:
    """Arms are given by position. Metric 0 is the reward, and `metrics[i]` is i + 1.

    No method changes the allocation but `publish`, which follows any run of the others.
    """

    def __init__(self, record: Record) -> None:
        self._record = record
        self._marks = record.marks
        self._policy: Policy = record.design.policy
        # Weights that outcomes do not move need another look only after a load, for a PATCH.
        self._weighed = False
        keys = [arm.key for arm in self.standing.arms]
        self._policy.check(keys, first_arms=self._marks.first_arms)

    @classmethod
    def start(cls, design: Design, arm_keys: Sequence[str]) -> "Course":
        course = cls(Record.start(design, arm_keys))
        course._marks.standing = replace(course.standing, allocation=course._wanted())
        return course

    @classmethod
    def load(cls, design: Design, data: bytes) -> "Course":
        """`design` may differ from the one that it started with in `stop` and fixed weights."""
        return cls(Record.load(design, data))

    def dump(self) -> bytes:
        return self._record.dump()

    @property
    def standing(self) -> Standing:
        return self._marks.standing

    @property
    def confident(self) -> bool:
        return confident(self._record)

    def folded(self, metric: int) -> int:
        return self._record.ledgers[metric].folded

    def findings(self, *, forecast: bool = True) -> Findings:
        return report(self._record, with_forecast=forecast)

    def fold(self, metric: int, batch: Batch, *, now: Millis, steer: bool = True) -> None:
        """Add a batch, and let the policy look unless `steer` is off. A conclusion freezes all."""
        if self.standing.conclusion:
            return
        self._record.add(metric, batch)
        if steer:
            self.look(now=now)
            return
        self._note_peak()
        if self._marks.due == "look":
            self._marks.due = None

    def look(self, *, now: Millis) -> None:
        """Apply the guardrails, then the policy, then the stop rules."""
        if self.standing.conclusion:
            return
        record = self._record
        if self._policy.adaptive or not self._weighed:
            self._marks.due = self._marks.due or "look"
        self._note_peak()
        for guard in record.guards.values():
            for arm, proof in guard.harmful(self._record.active):
                self._eliminate(arm, by=CONTROL, proof=proof, guard=guard, now=now)
        ending = None
        if len(self._record.active) > 1 and not record.held:
            ending = self._judge(now) or self._tie()
        active = self._record.active
        most = record.design.stop.max_decisions
        if len(active) == 1:
            self._conclude(active[0], "last_arm", now)
        elif ending:
            self._conclude(*ending, now)
        elif most is not None and record.reward.folded >= most:
            self.expire(now=now)

    def expire(self, *, now: Millis) -> None:
        """The budget is spent: end on the leader among the cleared arms, or else the first."""
        if self.standing.conclusion:
            return
        active = self._record.active
        uncleared = self._record.uncleared(active)
        cleared = [arm for arm in active if arm not in uncleared]
        leader = ranking.leader(self._record.reward.evidence, cleared)
        self._conclude(cleared[0] if leader is None else leader, "budget", now)

    def publish(self, *, decisions: int) -> None:
        """Start a new epoch if one is wanted, given how many decisions have been made in all."""
        marks, standing = self._marks, self.standing
        if marks.due is None:
            return
        if marks.due == "look" and self._policy.adaptive and marks.moved:
            # Tiny epochs starve the estimates, which compare arms within each.
            enough = min(marks.epoch_began / 10, EPOCH_DECISIONS_PER_ARM * len(standing.active))
            if decisions - marks.epoch_began < enough:
                return
        wanted = self._wanted()
        if not all(map(isclose, wanted, standing.allocation)):
            marks.standing = replace(standing, epoch=standing.epoch + 1, allocation=wanted)
            marks.epoch_began = decisions
            marks.moved = marks.moved or marks.due == "look"
        marks.due, self._weighed = None, True

    def add_arm(self, key: str, *, now: Millis) -> None:
        self._require_open("added")
        standing = self.standing
        if any(arm.key == key for arm in standing.arms):
            raise Conflict(
                f"this experiment has had an arm {key!r}, and a key is never reused: pick another",
                code="arm_exists",
            )
        if reason := self._policy.closed_because:
            raise Conflict(
                f"no arm can be added, because {reason}: start a new experiment",
                code="policy_takes_no_arms",
            )
        if len(standing.arms) >= MAX_ARMS:
            raise Conflict(
                f"an experiment has {MAX_ARMS} arms at most, counting those that are out",
                code="too_many_arms",
            )
        if self._record.guards and CONTROL not in standing.active:
            raise Conflict(
                "the control is out, so no guardrail could clear a new arm: start a new experiment",
                code="guardrail_needs_control",
            )
        arms = (*standing.arms, ArmStanding(key=key, first_epoch=standing.epoch + 1))
        self._record.grow(len(arms))
        self._change(replace(standing, arms=arms, allocation=(*standing.allocation, 0.0)))

    def remove_arm(self, arm: int, *, now: Millis) -> None:
        if self.standing.arms[arm].state == "removed":
            return
        self._require_open("removed")
        if arm == CONTROL and (uncleared := self._record.uncleared(self._record.active)):
            keys = ", ".join(repr(self.standing.arms[other].key) for other in sorted(uncleared))
            raise Conflict(
                f"the guardrails still compare {keys} with the control: wait until they are "
                "cleared, remove them first, or conclude the experiment",
                code="guardrail_needs_control",
            )
        self._take_out(arm, replace(self.standing.arms[arm], state="removed"))
        if len(active := self._record.active) == 1:
            self._conclude(active[0], "manual", now)

    def conclude(self, arm: int, *, now: Millis) -> None:
        """A person's verdict. It may overrule an earlier one, and may pick an eliminated arm."""
        chosen = self.standing.arms[arm]
        if chosen.state == "removed":
            raise Conflict(
                f"the arm {chosen.key!r} was removed, so it cannot win: pick another",
                code="arm_removed",
            )
        if arm != self.standing.winner:
            self._conclude(arm, "manual", now)

    def _require_open(self, change: str) -> None:
        if self.standing.conclusion:
            raise Conflict(
                f"the experiment has concluded, so no arm can be {change}",
                code="experiment_concluded",
            )

    def _note_peak(self) -> None:
        record = self._record
        if not record.held:
            np.maximum(record.peak, record.log_evidence(), out=record.peak)

    def _judge(self, now: Millis) -> tuple[int, Basis] | None:
        record = self._record
        situation = record.situation()
        verdict = self._policy.judge(situation)
        for arm, by in verdict.drops:
            # A policy's own guarantee counts as evidence that has just reached its threshold.
            record.peak[by, arm] = max(record.peak[by, arm], -record.reward.budgets[by, arm])
            self._eliminate(arm, by=by, proof=max(float(situation.proof[by, arm]), 0), now=now)
        if verdict.next_phase:
            count, total = record.reward.evidence.totals[1:3].tolist()
            self._marks.phase = Phase(situation.phase.number + 1, tuple(count), tuple(total))
        return verdict.winner

    def _tie(self) -> tuple[int, Basis] | None:
        record, stop = self._record, self._record.design.stop
        if stop.tolerance and self._policy.own_tolerance:
            stop = replace(stop, tolerance=None)
        if not (stop.tolerance or stop.relative_tolerance):
            return None
        active = self._record.active
        leader = ranking.leader(record.reward.evidence, active)
        if leader is None or leader in record.uncleared(active):
            return None
        close = within_tolerance(record.reward, stop, leader, active)
        return (leader, "tolerance") if close else None

    def _eliminate(
        self, arm: int, *, by: int, proof: float, now: Millis, guard: Guard | None = None
    ) -> None:
        record = self._record
        ledger = guard.ledger if guard else record.reward
        elimination = Elimination(
            at=now,
            by=by,
            decisions=ledger.folded,
            metric=guard.key if guard else None,
            p_value=p_value(proof, delta=record.design.delta),
            comparison=ledger.compare(arm, by),
        )
        dropped = replace(self.standing.arms[arm], state="eliminated", elimination=elimination)
        self._take_out(arm, dropped)

    def _take_out(self, arm: int, out: ArmStanding) -> None:
        arms = self.standing.arms
        self._change(replace(self.standing, arms=(*arms[:arm], out, *arms[arm + 1 :])))
        self._record.reward.evidence.forget(arm)

    def _change(self, standing: Standing) -> None:
        self._record.stand(standing)
        self._marks.due = "change"

    def _conclude(self, winner: int, basis: Basis, now: Millis) -> None:
        record, marks, standing = self._record, self._marks, self.standing
        if standing.conclusion is None:
            marks.leader = ranking.leader(record.reward.evidence, standing.active)
            marks.within_tolerance = basis == "tolerance" or (
                marks.leader is not None
                and len(standing.active) > 1
                and not record.held
                and within_tolerance(
                    record.reward, record.design.stop, marks.leader, standing.active
                )
            )

        def state(position: int, arm: ArmStanding) -> ArmState:
            if position == winner:
                return "active"
            if arm.state != "active":
                return arm.state
            return "eliminated" if arm.elimination else "retired"

        arms = tuple(replace(arm, state=state(i, arm)) for i, arm in enumerate(standing.arms))
        conclusion = Conclusion(basis=basis, at=now, decisions=record.reward.folded)
        self._change(replace(standing, arms=arms, winner=winner, conclusion=conclusion))

    def _wanted(self) -> tuple[float, ...]:
        active = self._record.active
        weights: Sequence[float] = [1.0] * len(active)
        # Favouring one arm would starve the comparisons that a guardrail is waiting for.
        if len(active) > 1 and not (self._policy.adaptive and self._record.uncleared(active)):
            weights = self._policy.weigh(self._record.situation())
        most = max(weights)
        weights = [max(weight / most, LEAST_WEIGHT) for weight in weights]
        total = sum(weights)
        allocation = [0.0] * len(self.standing.arms)
        for arm, weight in zip(active, weights, strict=True):
            allocation[arm] = weight / total
        return tuple(allocation)
