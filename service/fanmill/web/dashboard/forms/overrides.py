"""Overrides as rows, each of an arm and the units that are pinned to it."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from fanmill.app.wording import listed, named
from fanmill.web.dashboard.forms import lists
from fanmill.web.dashboard.forms.validation import Check

MOST = 1000


class Pin(Struct, frozen=True, kw_only=True):
    units: str = ""
    arm: str = ""


def rows_of(overrides: Mapping[str, str]) -> list[Pin]:
    return [Pin(units=lists.typed(units), arm=arm) for arm, units in _by_arm(overrides).items()]


def overrides_of(rows: Sequence[Pin], arms: Sequence[str]) -> dict[str, str]:
    check = Check()
    found: dict[str, str] = {}
    for number, row in enumerate(rows):
        field, arm = f"overrides[{number}].units", row.arm if row.arm in arms else row.arm.strip()
        if not arm or arm not in arms:
            check.fail(f"overrides[{number}].arm", f"expected one of the arms: {listed(arms)}.")
        if not (units := check(lists.texts, row.units, field)):
            check.fail(field, "expected the id of at least one unit.")
        for unit in units or ():
            if found.setdefault(unit, arm) != arm:
                check.fail(field, f"{named(unit)} is pinned to {named(found[unit])} already.")
        if len(found) > MOST:
            check.fail(field, f"an experiment has {MOST:,} overrides at most.")
    return check.done(found)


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
