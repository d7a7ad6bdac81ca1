"""Keeping the attribute values of units that are erased meanwhile out of a re-analysis's result.

For each value that a breakdown may name, one decision that had it is remembered as its witness. So
long as that decision has not been erased, the value is still some other unit's. Only an erased
witness makes the re-analysis begin again, so a steady flow of erasures lets it finish.
"""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection

from fanmill.app.reanalysis.questions import Breakdowns
from fanmill.domain.metrics import REWARD
from fanmill.domain.segments import label
from fanmill.inference.segments import SegmentEvidence
from fanmill.storage.traffic import records, rewards, units


class Witnesses:
    def __init__(self) -> None:
        # A decision's id, by attribute and value.
        self._found: dict[str, dict[str | None, int]] = {}

    def note(
        self, segments: Mapping[str, SegmentEvidence], attributes: Mapping[int, Mapping[str, Any]]
    ) -> None:
        """Call this after folding the decisions that have these `attributes`."""
        for name, evidence in segments.items():
            known = self._found.get(name, {})
            known |= {label(own.get(name)): number for number, own in attributes.items()}
            self._found[name] = {value: known[value] for value in evidence.tracked}

    def confirm(self, connection: Connection, experiment_id: int, shown: Breakdowns) -> bool:
        """Whether each value still has its witness. No witness can be erased before the commit."""
        made = {self._found[one.attribute][r.value] for one in shown.segments for r in one.values}
        rewards.lock_outcomes(connection, [(REWARD, number) for number in made])
        return records.are_whole(connection, experiment_id) and not units.erased(connection, made)
