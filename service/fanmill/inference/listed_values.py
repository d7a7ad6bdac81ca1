"""The reward's evidence for every pair of arms, within each value that `stop.by_segment` lists.

A segment's evidence will not do: it compares arms only with the control, and may drop a rare value.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from fanmill.domain.metrics import Metric
from fanmill.inference.kinds import HoldsEvidence, evidence_for
from fanmill.inference.numeric_evidence import NumericEvidence
from fanmill.inference.segments import OTHER, fold_groups, log_needed
from fanmill.inference.totals import Integers, Sample

StoredListedValues = HoldsEvidence


class ListedValues:
    """Group 0 has the units with any other value, or none. The listed values follow in order."""

    def __init__(self, metric: Metric, values: Sequence[str], *, arms: int) -> None:
        self._groups = {value: group for group, value in enumerate(values, start=OTHER + 1)}
        self._evidence = evidence_for(metric, arms, all_pairs=True, groups=len(values) + 1)

    def restore(self, stored: StoredListedValues) -> None:
        self._evidence = stored.restored() or self._evidence

    def store(self) -> StoredListedValues:
        return StoredListedValues().holding(self._evidence)

    def grow(self, arms: int) -> None:
        self._evidence.grow(arms)

    def begin_again(self) -> None:
        """Drop the outcomes so far, which an absurd first value has spoiled."""
        if isinstance(self._evidence, NumericEvidence):
            self._evidence = self._evidence.begun_again()

    def fold(
        self,
        sample: Sample,
        *,
        values: Sequence[str | None],
        arms: Integers,
        epochs: Integers,
        allocations: Mapping[int, Sequence[float]],
        active: Sequence[int],
    ) -> None:
        places = np.array([self._groups.get(value or "", OTHER) for value in values], np.int64)
        fold_groups(
            self._evidence,
            sample,
            places=places,
            arms=arms,
            epochs=epochs,
            allocations=allocations,
            active=active,
        )

    @property
    def folded(self) -> dict[str, int]:
        decisions = self._evidence.totals.decisions.sum(axis=1)
        return {value: round(decisions[group]) for value, group in self._groups.items()}

    def better_than(self, winner: int, *, among: Sequence[int], delta: float) -> dict[str, int]:
        """The values that show one of these arms to beat the winner, each with the best such arm.

        All values and pairs share δ, so the winner may have been picked from the same data.
        """
        evidence = self._evidence
        rivals = np.array([arm for arm in among if arm != winner], dtype=np.int64)
        if not len(rivals):
            return {}
        needed = log_needed(values=len(self._groups), arms=evidence.arms, delta=delta)
        is_shown = evidence.log_e_value(rivals, winner) >= needed
        leads = np.where(
            is_shown, evidence.estimate(rivals, np.full_like(rivals, winner))[0], -np.inf
        )
        return {
            value: int(rivals[leads[group].argmax()])
            for value, group in self._groups.items()
            if is_shown[group].any()
        }
