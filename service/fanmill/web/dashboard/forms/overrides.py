"""Overrides as rows, each of an arm and the units that are pinned to it."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from fanmill.app.wording import listed, named
from fanmill.web.dashboard.forms import fields, lists
from fanmill.web.dashboard.forms.submission import Compound, Entry


class Pin(Struct, frozen=True, kw_only=True):
    units: str = ""
    arm: str = ""


def rows_of(overrides: Mapping[str, str]) -> list[Pin]:
    return [Pin(units=lists.typed(units), arm=arm) for arm, units in _by_arm(overrides).items()]


def overrides_of(rows: Sequence[Pin], arms: Sequence[str]) -> Compound:
    pins: dict[str, Entry] = {}
    faults = {}
    for number, row in enumerate(rows):
        at_units, units = f"overrides[{number}].units", lists.texts(row.units)
        arm = fields.required(fields.text(row.arm), f"expected one of the arms: {listed(arms)}.")
        arm = (Entry(row.arm) if row.arm in arms else arm).at(f"overrides[{number}].arm", at_units)
        if units.fault or not units.value:
            faults[at_units] = units.fault or "expected the id of at least one unit."
            continue
        for unit in units.value:
            if (earlier := pins.setdefault(unit, arm).value) != arm.value:
                faults[at_units] = f"{named(unit)} is pinned to {named(earlier)} already."
    return Compound(pins, faults)


def sentence(overrides: Mapping[str, str]) -> str:
    pins = (f"{listed(units)} on {named(arm)}" for arm, units in _by_arm(overrides).items())
    return "; ".join(pins) or "none"


def changes(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """Only the differences, since there may be a thousand that stay."""
    pinned = {unit: arm for unit, arm in after.items() if before.get(unit) != arm}
    freed = [unit for unit in before if unit not in after]
    said = {f"Pinned {sentence(pinned)}.": pinned, f"Unpinned {listed(freed)}.": freed}
    return [words for words, some in said.items() if some]


def _by_arm(overrides: Mapping[str, str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for unit, arm in overrides.items():
        found.setdefault(arm, []).append(unit)
    return found
