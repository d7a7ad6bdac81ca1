"""The installation's defaults: reading them, and replacing them."""

from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from msgspec import UNSET, Meta, field, structs
from sqlalchemy import Connection

from fanmill.app.call import Call
from fanmill.app.management.copies import Shared
from fanmill.app.management.plan import plan
from fanmill.app.management.shared import holds_out
from fanmill.app.management.specs import (
    FIELDS,
    OPTIONAL_FIELDS,
    ExperimentSpec,
    body_type,
    plain,
)
from fanmill.app.parsing import convert
from fanmill.domain.audit import DefaultsChanged, FieldChange
from fanmill.domain.checks import check_all, check_distinct, wrong
from fanmill.domain.currencies import MAX_CURRENCIES, Currency, Rate, base_currency
from fanmill.domain.errors import Conflict, Invalid
from fanmill.domain.values import Input, Key
from fanmill.engine.design import check_history
from fanmill.engine.experiment import Definition, Spec
from fanmill.engine.holdouts import HOLDOUT_TAG
from fanmill.engine.marks import Table
from fanmill.storage.state import defaults, experiments, shared_metrics
from fanmill.storage.traffic import counts, currencies

RateTable = Annotated[dict[Currency, Rate], Meta(max_length=MAX_CURRENCIES)]

# The fields that belong to one experiment, and so can have no default.
_OWN = ("key", "arms", "overrides", "start_at", "layer", "ramp", "learning")
_SAMPLE = {"key": "sample", "arms": ["control", "variant"]}


class _Currencies(Input, frozen=True, kw_only=True):
    currencies: RateTable = field(default_factory=dict)
    """What one unit of each currency is worth, such as `{"EUR": 1, "USD": 0.92}`.

    One must have the rate 1, and experiments count in that one. An experiment that has already
    counted amounts keeps its currency, and others are converted to it. Left out, the rates stay.
    """

    def __post_init__(self) -> None:
        check_distinct(self.currencies, str.upper, "currencies", "{} is listed twice.")
        if self.currencies and base_currency(self.currencies) is None:
            raise wrong("currencies", "give the rate 1 to the currency that results are to be in.")


if TYPE_CHECKING:
    Defaults = _Currencies
else:
    Defaults = body_type(
        "Defaults",
        "The currencies' rates, and the fields that a new experiment gets where it is silent. The"
        " `metrics` are added to its own, unless it has `[]`. A holdout takes none of the fields.",
        {name: OPTIONAL_FIELDS[name] for name in FIELDS if name not in _OWN}
        # These stay as they were written, so that what they leave out is no default.
        | {"stop": (dict[str, Any], UNSET), "metrics": (tuple[dict[str, Any] | Key, ...], UNSET)},
        base=_Currencies,
    )


def read(call: Call) -> Defaults:
    return call.service.database.run(_stored)


def replace(call: Call, written: Spec) -> Defaults:
    """`written` has been checked against `Defaults`."""

    def write(connection: Connection) -> Defaults:
        # Raising the revision also makes two changes take turns.
        experiments.raise_revision(connection)
        stored = _stored(connection)
        wanted = replaced(stored, written)
        changed = changes(stored, wanted)
        if changed.keys() - {"currencies"}:
            sample = check(wanted, shared_metrics.read(connection))
            check_history(sample, kept_days=call.service.settings.event_days)
            holdout = sample.holdout if "holdout" in changed else None
            if holdout and not holds_out(connection, holdout):
                words = f"`{holdout}` is no running holdout (with the tag `{HOLDOUT_TAG}`)."
                raise Invalid.at("holdout", words)
        if "currencies" in changed:
            _keep_currencies(connection)
        if changed:
            defaults.save(connection, plain(wanted))
            call.audit_trail(connection).add(None, DefaultsChanged(changed))
        return wanted

    saved = call.service.database.write(write)
    call.service.announce_change()
    return saved


def replaced(stored: Defaults, written: Spec) -> Defaults:
    """What is left out goes, except the rates: without them, running tests would lose amounts."""
    given = convert({"currencies": stored.currencies} | written, Defaults)
    in_capitals = {currency.upper(): rate for currency, rate in given.currencies.items()}
    return structs.replace(given, currencies=in_capitals)


def changes(before: Defaults, after: Defaults) -> dict[str, FieldChange]:
    old, new = plain(before), plain(after)
    pairs = {name: (old.get(name), new.get(name)) for name in old | new}
    return {name: FieldChange(*pair) for name, pair in pairs.items() if pair[0] != pair[1]}


def partial_experiment(given: Defaults) -> Spec:
    return {name: value for name, value in plain(given).items() if name in FIELDS}


def check(given: Defaults, metrics: dict[str, Table]) -> Definition:
    """The defaults must make a sound experiment by themselves, which is returned."""
    usual = partial_experiment(given)

    def check_no_arm(table: str, name: str) -> None:
        if usual.get(table, {}).get(name) is not None:
            raise wrong(
                f"{table}.{name}", "a default cannot name an arm, as each test has its own."
            )

    check_all(
        lambda: check_no_arm("stop", "default_arm"),
        lambda: check_no_arm("policy", "weights"),
        lambda: convert(_SAMPLE | usual, ExperimentSpec),
    )
    if HOLDOUT_TAG in usual.get("tags", ()):
        words = "this would mark every test as a holdout. Name the one to be under in `holdout`."
        raise wrong("tags", words)
    return plan(_SAMPLE | usual, shared=Shared(metrics)).definition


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
