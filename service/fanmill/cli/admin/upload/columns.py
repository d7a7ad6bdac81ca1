"""Finding which column of an upload holds each field of a reward."""

from collections.abc import Collection, Mapping

from fanmill.cli.admin.upload.money import named_in
from fanmill.domain.errors import Invalid
from fanmill.files.sheet import Header, loose, position, quoted

# The flag that names each field's column. Without it, the column is called as the field is.
FLAGS = {
    "unit": "--unit",
    "event": "--event-column",
    "experiment": "--experiment-column",
    "value": "--value",
    "currency": "--currency",
    "at": "--time",
    "idempotency_key": "--idempotency-key",
}
_WITHOUT = {"value": "send no values", "at": "count every row as happening when it is first sent"}


def find_columns(
    header: Header, named: Mapping[str, str], fixed: Mapping[str, str], filters: Collection[str]
) -> dict[str, int]:
    """Each field's position, given the columns that flags have `named`. An empty name means none.

    `fixed` has the event or the experiment of the whole file. A reward cannot be taken back, so
    a column that seems to have been overlooked stops the import.
    """
    present = set(map(loose, header.names))
    wanted = {field: field for field in FLAGS if loose(field) in present} | dict(named)
    if targets := [field for field in ("event", "experiment") if named.get(field)] or list(fixed):
        for other in {"event", "experiment"}.difference(targets):
            wanted.pop(other, None)
    found = {field: position(header, name) for field, name in wanted.items() if name}
    used = {*found.values(), *(position(header, name) for name in filters)}
    spare = [name for number, name in enumerate(header.names) if name and number not in used]
    if not (fixed or "event" in found or "experiment" in found):
        raise Invalid(
            "has no column 'event' or 'experiment'. Give --event or --experiment for the whole "
            "file, or name a column with --event-column or --experiment-column."
        )
    for field, name in fixed.items():
        if field not in wanted and loose(name) in map(loose, spare):
            raise Invalid(
                f"has a column {quoted(name)}, but --{field} gives the {field} of the whole file. "
                f"Give {FLAGS[field]} in its place, or add {FLAGS[field]} '' if that was meant."
            )
    if spare and (lacking := [field for field in _WITHOUT if field not in wanted]):
        cures = (f"Give {FLAGS[f]} COLUMN, or {FLAGS[f]} '' to {_WITHOUT[f]}." for f in lacking)
        raise Invalid(
            f"has no column {' or '.join(map(quoted, lacking))}, and nothing reads "
            f"{', '.join(map(quoted, spare[:40]))}. {' '.join(cures)}"
        )
    if "currency" in found and "value" in found and "currency" not in named:
        amounts = header.names[found["value"]]
        if code := named_in(amounts):
            raise Invalid(
                f"has a column {quoted(header.names[found['currency']])}, but {quoted(amounts)} "
                f"seems to be in {code}. Give --currency {code}, or else that column's name."
            )
    return found
