"""Settling which currency each experiment counts in, as rewards arrive."""

from collections.abc import Iterable, Mapping

from msgspec import Struct
from sqlalchemy import Connection

from fanmill.domain.currencies import Exchange, Rates, base_currency
from fanmill.storage.sql.database import Database
from fanmill.storage.sql.dialect import transaction
from fanmill.storage.traffic import currencies
from fanmill.storage.traffic.currencies import Account
from fanmill.storage.traffic.event_log import BY_EVENT

# Clients choose events' names, so the memory needs a limit.
MAX_REMEMBERED = 10_000


class RatedCurrencies(Struct, frozen=True):
    currencies: list[str]
    """The currencies that have a rate in the installation's defaults."""
    in_use: list[str]
    """The first currency that each event was sent in."""


class Exchanges:
    """A process's memory of the stored currencies, which never change.

    So only the first amount of each event and experiment costs a statement.
    """

    def __init__(self) -> None:
        self._fixed: dict[Account, str] = {}

    def settle(
        self,
        connection: Connection,
        rates: Rates,
        *,
        sent: Iterable[tuple[str, str]],
        claimed: Iterable[tuple[Account, str]],
    ) -> dict[Account, Exchange]:
        """How each account converts its amounts. Call this outside a transaction.

        `sent` has the event and currency of each amount, in order. `claimed` has the account and
        currency of each amount that is about to be counted.
        """
        if len(self._fixed) > MAX_REMEMBERED:
            self._fixed = {}
        fixed, base = self._fixed, base_currency(rates)
        _fix(connection, fixed, {(BY_EVENT, e): first for e, first in reversed(list(sent))})
        found: dict[Account, Exchange] = {}
        for account, currency in claimed:
            event = account[1]
            if account not in fixed:
                usual = base or fixed[BY_EVENT, event]
                # An amount that cannot be counted commits the experiment to nothing.
                if currency == usual or currency in rates:
                    _fix(connection, fixed, {account: usual})
                elif account not in found:
                    fixed |= currencies.of(connection, [account])
            found[account] = Exchange(rates, {event: fixed[account]} if account in fixed else {})
        return found


def in_use(database: Database) -> list[str]:
    return database.run(currencies.first_sent)


def _fix(connection: Connection, fixed: dict[Account, str], wanted: Mapping[Account, str]) -> None:
    if new := {account: currency for account, currency in wanted.items() if account not in fixed}:
        with transaction(connection):
            stored = currencies.fix(connection, new)
        fixed |= stored
