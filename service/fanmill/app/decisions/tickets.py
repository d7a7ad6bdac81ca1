"""Tickets: what a preview showed, sealed so that a later /choose can store just that.

A ticket passes through the page, and may hold attributes that only the server knew, so it is
encrypted. AES-SIV gives the same ticket for the same contents, which keeps OFREP's ETag still.
"""

import base64
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from msgspec import Struct
from sqlalchemy import Connection

from fanmill.app.catalog import View
from fanmill.domain.errors import Invalid
from fanmill.domain.values import Millis
from fanmill.engine.experiment import Experiment
from fanmill.engine.participation import Previewed
from fanmill.storage.state import erasures

GOOD_MILLIS = 1_800_000
# The expiry is rounded up to a multiple of this, so that repeated previews give the same ticket.
STEP_MILLIS = 300_000

_cipher: Callable[[bytes], AESSIV] = lru_cache(maxsize=4)(AESSIV)


class Ticket(Struct, frozen=True, array_like=True):
    expires_at: Millis
    # The decisions to store: in the experiment, in its holdout, or in both.
    decisions: tuple[Previewed, ...]
    attributes: dict[str, Any]
    # The view's `latest_erasure` when the ticket was issued. A time would change at every preview.
    latest_erasure: int = 0


def issue(
    view: View,
    experiment: Experiment,
    unit: str,
    decisions: tuple[Previewed, ...],
    attributes: dict[str, Any],
    *,
    now: Millis,
) -> str:
    expires_at = -(-(now + GOOD_MILLIS) // STEP_MILLIS) * STEP_MILLIS
    ticket = Ticket(expires_at, decisions, attributes, view.latest_erasure)
    contents = msgspec.json.encode(ticket, order="sorted")
    sealed = _cipher(view.ticket_secret).encrypt(contents, _bound_to(experiment, unit))
    return base64.urlsafe_b64encode(sealed).rstrip(b"=").decode()


def read(secret: bytes, experiment: Experiment, unit: str, text: str, *, now: Millis) -> Ticket:
    try:
        sealed = base64.b64decode(text + "=" * (-len(text) % 4), b"-_", validate=True)
        contents = _cipher(secret).decrypt(sealed, _bound_to(experiment, unit))
    except (InvalidTag, ValueError):
        raise Invalid(
            "`ticket` is not one for this `unit` in this run of the experiment. Send it unchanged,"
            " with the unit of its preview. Nothing was stored.",
            code="wrong_ticket",
            path="ticket",
        ) from None
    ticket = msgspec.json.decode(contents, type=Ticket)
    if now >= ticket.expires_at:
        detail = "`ticket` has expired: it is good for 30 minutes. Preview again for a new one."
        raise Invalid(detail, code="stale_ticket", path="ticket")
    return ticket


def void(connection: Connection, view: View, held: Mapping[int, tuple[str, Ticket]]) -> list[int]:
    """Which of these numbered (unit, ticket) pairs date from before their unit was erased."""
    found = erasures.tombstones_of(connection, view.ticket_secret, {u for u, _ in held.values()})
    return [
        number
        for number, (unit, ticket) in held.items()
        if unit in found and found[unit].revision > ticket.latest_erasure
    ]


def _bound_to(experiment: Experiment, unit: str) -> list[bytes]:
    return [f"{experiment.id} {experiment.salt}".encode(), unit.encode()]
