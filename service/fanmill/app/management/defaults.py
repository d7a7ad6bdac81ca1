"""The installation's defaults: reading them, and replacing them."""

from typing import Annotated

import msgspec
from msgspec import Meta, field, structs
from sqlalchemy import Connection

from fanmill.app.call import Call
from fanmill.domain.audit import DefaultsChanged, FieldChange
from fanmill.domain.checks import check_distinct, wrong
from fanmill.domain.currencies import MAX_CURRENCIES, Currency, Rate, base_currency
from fanmill.domain.errors import Conflict
from fanmill.domain.values import Input
from fanmill.storage.state import defaults, experiments
from fanmill.storage.traffic import counts, currencies

RateTable = Annotated[dict[Currency, Rate], Meta(max_length=MAX_CURRENCIES)]


class Defaults(Input, frozen=True, kw_only=True):
    """What holds for the whole installation."""

    currencies: RateTable = field(default_factory=dict)
    """What one unit of each currency is worth, such as `{"EUR": 1, "USD": 0.92}`.

    One must have the rate 1, and experiments count in that one. An experiment that has already
    counted amounts keeps its currency, and others are converted to it.
    """

    def __post_init__(self) -> None:
        check_distinct(self.currencies, str.upper, "currencies", "{} is listed twice.")
        if self.currencies and base_currency(self.currencies) is None:
            raise wrong("currencies", "give the rate 1 to the currency that results are to be in.")


def read(call: Call) -> Defaults:
    return call.service.database.run(_stored)


def replace(call: Call, given: Defaults) -> Defaults:
    """What is left out goes back to its default."""
    wanted = normalised(given)

    def write(connection: Connection) -> None:
        # Raising the revision also makes two changes take turns.
        experiments.raise_revision(connection)
        if changed := changes(_stored(connection), wanted):
            _keep_currencies(connection)
            defaults.save(connection, msgspec.to_builtins(wanted))
            call.audit_trail(connection).add(None, DefaultsChanged(changed))

    call.service.database.write(write)
    call.service.announce_change()
    return wanted


def normalised(given: Defaults) -> Defaults:
    """The defaults as they are stored."""
    in_capitals = {currency.upper(): rate for currency, rate in given.currencies.items()}
    return structs.replace(given, currencies=in_capitals)


def changes(before: Defaults, after: Defaults) -> dict[str, FieldChange]:
    old, new = msgspec.to_builtins(before), msgspec.to_builtins(after)
    return {name: FieldChange(old[name], new[name]) for name in new if old[name] != new[name]}


def _stored(connection: Connection) -> Defaults:
    try:
        return msgspec.convert(defaults.read(connection), Defaults)
    except msgspec.ValidationError as error:
        raise Conflict(
            f"This release of Fanmill cannot read the defaults: {error}. A newer release probably"
            " wrote them, so upgrade this node."
        ) from error


def _keep_currencies(connection: Connection) -> None:
    """Keep each experiment's present currency for the amounts that it has already read.

    A reward that names its currency has fixed it. Covariates and plain amounts have not.
    """
    for experiment in experiments.with_ids(connection, experiments.revisions(connection)):
        live, definition = counts.live(connection, experiment.id), experiment.definition
        events: set[str] = set()
        for (number, _), counted in live.items():
            metric = definition.metric(number)
            if counted.rewards and metric.type != "binary":
                events.add(metric.event)
        if counts.decisions(live):
            events.update(*(one.past_events for one in definition.all_metrics))
        if kept := currencies.exchange(connection, experiment.id, events).counted_in:
            currencies.fix(connection, {(experiment.id, event): kept[event] for event in kept})
