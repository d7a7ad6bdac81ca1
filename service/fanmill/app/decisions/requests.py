"""What applications send: a request for an arm, a reward, an alias."""

from typing import Annotated

from msgspec import Meta

from fanmill.domain.arms import ArmKey
from fanmill.domain.errors import Invalid
from fanmill.domain.values import NO_NUL_PATTERN, Identifier, Input, Key, Moment, Number

MAX_BATCH_ITEMS = 1000
MAX_ATTRIBUTES = 50

Unit = Identifier | int
AttributeName = Annotated[str, Meta(min_length=1, max_length=100, pattern=NO_NUL_PATTERN)]
AttributeText = Annotated[str, Meta(max_length=256, pattern=NO_NUL_PATTERN)]
Attribute = AttributeText | bool | int | float | None
Attributes = Annotated[dict[AttributeName, Attribute], Meta(max_length=MAX_ATTRIBUTES)]

_TOO_LONG = 10**255


def _check_length(field: str, value: object) -> None:
    if isinstance(value, int) and abs(value) >= _TOO_LONG:
        raise Invalid(f"`{field}` is too long: the limit is 255 digits")


class ChooseRequest(Input, frozen=True, kw_only=True):
    """Without a `unit`, the service makes one up. A `ticket` stores what its preview showed."""

    experiment: Key
    unit: Unit | None = None
    force: ArmKey | None = None
    preview: bool = False
    attributes: Attributes | None = None
    ticket: str | None = None

    def __post_init__(self) -> None:
        if self.ticket is not None and (self.preview or self.force is not None):
            raise Invalid("a `ticket` stores a decision, so it cannot go with `preview` or `force`")
        _check_length("unit", self.unit)
        if self.attributes:
            for name, value in self.attributes.items():
                _check_length(name, value)


class RewardRequest(Input, frozen=True, kw_only=True):
    """For one `experiment`, or by `event` for every experiment and metric that listens to it.

    `at` is when it happened. With `sent_at`, the time of sending by the same clock, that clock's
    error is taken out.
    """

    unit: Unit
    experiment: Key | None = None
    event: Key | None = None
    value: Number | bool | None = None
    idempotency_key: Identifier | int | None = None
    at: Moment | None = None
    sent_at: Moment | None = None

    def __post_init__(self) -> None:
        if (self.experiment is None) == (self.event is None):
            raise Invalid("a reward needs either `experiment` or `event`, and not both")
        if self.at is None and self.sent_at is not None:
            raise Invalid("`sent_at` only corrects `at`: send both, or neither")
        _check_length("unit", self.unit)
        _check_length("idempotency_key", self.idempotency_key)


class AliasRequest(Input, frozen=True, kw_only=True):
    """`unit` is the id that the visitor had so far, and `alias` the one that they gain."""

    unit: Unit
    alias: Unit

    def __post_init__(self) -> None:
        _check_length("unit", self.unit)
        _check_length("alias", self.alias)
