"""The values that callers give to a client and get from it."""

from collections.abc import Collection, Mapping
from typing import Any
from uuid import UUID

from msgspec import Struct

Unit = str | int | UUID
_Scalar = str | float | bool | None
Attributes = Mapping[str, _Scalar | Collection[_Scalar]]


class Choice(Struct, frozen=True, kw_only=True):
    """The arm to show a unit.

    `reason` is the service's, such as `assigned`, `sticky` or `winner`, or else `fallback`: the
    service gave no answer, and the arm is the unit's last or the caller's default.

    `why` says what kept out a unit that is `not_enrolled`. A preview that would store a decision
    has a `ticket`, with which a later `choose` stores it.
    """

    experiment: str
    unit: str
    arm: str
    reason: str
    payload: Any = None
    probability: float | None = None
    epoch: int | None = None
    why: str | None = None
    ticket: str | None = None
    revision: str | None = None


class ChoiceRequest(Struct, frozen=True):
    """One item for `choose_many`. Its fields are the arguments of `choose`."""

    experiment: str
    unit: Unit | None
    default: str
    default_payload: Any = None
    attributes: Attributes | None = None
    force: str | None = None
    preview: bool = False
    ticket: str | None = None


class Stats(Struct, frozen=True, kw_only=True):
    """A client's counts in this process.

    `fallbacks` and `cached` count choices. The other fields count rewards and aliases.
    """

    fallbacks: int
    cached: int = 0
    pending: int
    delivered: int
    refused: int
    dropped: int
