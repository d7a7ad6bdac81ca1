"""The warning that an audience admits nobody, with the conditions that are to blame."""

from collections.abc import Iterator

from msgspec import json

from fanmill.app.wording import listed
from fanmill.engine.audience import Audience, Condition
from fanmill.engine.experiment import Experiment
from fanmill.storage.traffic.turned_away import Calls

# An audience of 5% of the calls refuses so many in a row with a chance under 1%.
REFUSED_CALLS = 100
# The same for an audience of 0.5%. A page's warning goes by itself, but a notification cannot be
# taken back, so it waits for more calls.
ANNOUNCED_CALLS = 1000
_LONGEST_CONDITION = 160


def warning(experiment: Experiment, calls: Calls) -> str | None:
    audience = experiment.definition.audience_tests
    if not audience or experiment.ended or calls.has_admitted or calls.refused < REFUSED_CALLS:
        return None
    blamed = {number: audience.conditions[number] for number in _most_failed(audience, calls)}
    conditions = dict.fromkeys(f"`{_as_written(one)}`" for one in blamed.values())
    unsent = dict.fromkeys(
        f"`{one.attribute}`" for n, one in blamed.items() if not calls.failed_with_value[n]
    )
    cure = (
        f"The calls that were checked had no {listed(list(unsent))} among their `attributes`."
        if unsent
        else "Compare that with the `attributes` that your app sends. Capitals count."
    )
    return (
        f"None of {calls.refused:,} calls has passed the audience, so they all got the control."
        f" They fail {listed(list(conditions))}. {cure} If the audience is only rare, this warning"
        " goes with its first visitor."
    )


def _most_failed(audience: Audience, calls: Calls) -> Iterator[int]:
    """The positions of the conditions that failed most often in each group."""
    first = 0
    for group in audience.groups:
        numbers = range(first, first + len(group))
        most = max(calls.failed[number] for number in numbers)
        yield from (number for number in numbers if calls.failed[number] == most)
        first += len(group)


def _as_written(condition: Condition) -> str:
    operator, operand = condition.operator, condition.operand
    rule = {condition.attribute: operand if operator == "is" else {operator: operand}}
    text = json.format(json.encode(rule), indent=0).decode()
    return text if len(text) <= _LONGEST_CONDITION else f"{text[:_LONGEST_CONDITION]}…"
