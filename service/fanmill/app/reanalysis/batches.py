"""Cutting one metric's decisions into batches again, as they stream past in the order made."""

from collections.abc import Iterator, Sequence
from math import inf

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from fanmill.domain.allocation import AllocationState
from fanmill.domain.batches import Rows, cut_batch
from fanmill.domain.metrics import Metric
from fanmill.domain.values import Millis
from fanmill.inference.totals import Batch
from fanmill.storage.sql.tables import LEFT_OUT

# Each batch's rows, and the arms that were in.
Batches = Iterator[tuple[Rows, Sequence[int]]]


class LiveBatch(Struct, frozen=True):
    decisions: int
    active: Sequence[int] | None
    served: frozenset[int]

    @classmethod
    def of(cls, batch: Batch, active: Sequence[int] | None) -> "LiveBatch":
        served = (arm for step in batch.steps for arm, n in enumerate(step.decisions) if n)
        return cls(batch.decisions, active, frozenset(served if active is None else ()))


class LiveBatches:
    """The batches that the analyser made of one of the experiment's metrics, named `key`."""

    def __init__(
        self, batches: Sequence[LiveBatch], allocation: AllocationState, key: str | None
    ) -> None:
        self._batches, self._allocation, self._key = batches, allocation, key
        self._last_served = {arm: n for n, one in enumerate(batches) for arm in one.served}
        self._done = self._folded = 0
        self._rows: dict[int, Rows] = {}

    def is_folded(self, numbers: NDArray[np.int64]) -> NDArray[np.bool_]:
        return (numbers > LEFT_OUT) & (numbers <= len(self._batches))

    def add(self, rows: Rows, numbers: NDArray[np.int64]) -> Batches:
        """Take folded rows with the numbers of their batches, and give those now complete."""
        for number in np.unique(numbers).tolist():
            own, earlier = rows[numbers == number], self._rows.get(number)
            self._rows[number] = earlier + own if earlier else own
        while (ready := self._rows.get(self._done + 1)) is not None:
            batch = self._batches[self._done]
            if len(ready) < batch.decisions:
                return
            yield self._rows.pop(self._done + 1), batch.active or self._inferred()
            self._done, self._folded = self._done + 1, self._folded + batch.decisions

    def _inferred(self) -> list[int]:
        """Infer the active arms of a batch stored by 0.1.0, from eliminations and batches."""
        active = []
        for position, arm in enumerate(self._allocation.arms):
            if (why := arm.elimination) and why.metric == self._key:
                is_in = self._folded < why.decisions
            elif why or arm.state == "removed":
                is_in = self._done <= self._last_served.get(position, -1)
            else:
                is_in = True
            active += [position] if is_in else []
        return active


class NewBatches:
    """Batches by the analyser's own rule, which goes by counts and times alone.

    An arm takes part in the decisions made before its cut-off, and in no later one.
    """

    def __init__(self, metric: Metric, cutoffs: Sequence[float]) -> None:
        self._metric = metric
        self._cutoffs = np.array(cutoffs)
        self._rows, self._folded = Rows.of([]), 0

    def is_before_cutoff(self, rows: Rows) -> NDArray[np.bool_]:
        return rows.at < self._cutoffs[rows.arm]

    def add(self, rows: Rows, *, last: bool = False) -> Batches:
        self._rows += rows
        while waiting := self._rows:
            arms = int((self._cutoffs > waiting.at[0]).sum())
            size = cut_batch(self._metric, waiting.at, folded=self._folded, active_arms=arms, now=0)
            if not (size := size or last * len(waiting)):
                return
            batch, self._rows, self._folded = waiting[:size], waiting[size:], self._folded + size
            left = (self._cutoffs > batch.at[:, None]).sum(axis=1)
            for count in sorted(set(left.tolist()), reverse=True):
                part = batch[left == count]
                yield part, np.flatnonzero(self._cutoffs > part.at[0]).tolist()


def exits(
    allocation: AllocationState,
    epochs: Sequence[tuple[Millis, Sequence[float]]],
    *,
    ended_at: Millis | None,
) -> list[float]:
    """When each arm stopped being served, or the experiment ended. Infinite if it goes on."""
    end = inf if ended_at is None else ended_at
    left = [end] * len(allocation.arms)
    for at, shares in epochs:
        for arm, share in enumerate(shares if at < end else ()):
            left[arm] = end if share else min(left[arm], at)
    arms = zip(left, allocation.arms, strict=True)
    return [min(at, arm.elimination.at) if arm.elimination else at for at, arm in arms]
