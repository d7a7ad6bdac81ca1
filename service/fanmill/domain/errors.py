"""The ways in which Fanmill says no."""

from collections.abc import Iterable
from typing import Self

from msgspec import Struct


class FieldError(Struct, frozen=True):
    """What is wrong with the field at `path`, such as `arms[1].key`."""

    path: str
    message: str


class Refusal(Exception):
    """A stable `code`, and a `detail` that names what was wrong and what would be right.

    `errors` lists the fields at fault, where the refusal is about fields.
    """

    status = 400
    code = "bad_request"
    errors: tuple[FieldError, ...] = ()

    def __init__(self, detail: str, *, code: str | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        if code is not None:
            self.code = code

    @classmethod
    def at(cls, path: str, message: str, *, code: str | None = None) -> Self:
        return cls.of([FieldError(path, message)], code=code)

    @classmethod
    def of(cls, errors: Iterable[FieldError], *, code: str | None = None) -> Self:
        errors = tuple(errors)
        refusal = cls(" ".join(f"`{one.path}`: {one.message}" for one in errors), code=code)
        refusal.errors = errors
        return refusal


class Unauthorized(Refusal):
    status = 401
    code = "unauthorized"


class Forbidden(Refusal):
    status = 403
    code = "forbidden"


class NotFound(Refusal):
    status = 404
    code = "not_found"


class Conflict(Refusal):
    status = 409
    code = "conflict"


class Unreadable(Conflict):
    """Something stored that this release cannot read, and so must not change."""

    code = "unreadable_experiment"

    def __init__(self, cause: str) -> None:
        self.cause = cause
        super().__init__(
            f"This release of Fanmill cannot read the experiment: {cause}. A newer release"
            " probably wrote it, so upgrade this node. Nothing was changed."
        )


class Stale(Refusal):
    """What the caller meant to change is no longer as they saw it."""

    status = 412
    code = "stale"


class Invalid(Refusal, ValueError):
    """A wrong value. Being a ValueError, it gains its path when raised while decoding."""

    status = 422
    code = "invalid_value"


class TooMany(Refusal):
    """The caller's address has used up its share for so many more `seconds`."""

    status = 429

    def __init__(self, detail: str, *, code: str, seconds: int) -> None:
        super().__init__(detail, code=code)
        self.seconds = seconds


class Unavailable(Refusal):
    """The database cannot be reached, or cannot be written to."""

    status = 503
    code = "unavailable"


class Overloaded(Refusal):
    status = 503
    code = "overloaded"
